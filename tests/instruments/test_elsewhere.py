"""Controllers that have nothing of the scheduler's installation: the slim wheel, and one in Node.js."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.devices import assert_all_reacted, documented, reactions
from tests.support.labs import EXAMPLES

ROOT = EXAMPLES.parent
WHOLE, SLIM = (tomllib.loads((ROOT / f / "pyproject.toml").read_text())["project"] for f in (".", "instruments"))


@contextmanager
def running(*command):
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"]}) as process:
        try:
            yield
        finally:
            process.kill()


def copy_in(requirements, folder):
    """Stands for a download: links these distributions, and those that they require, from this environment."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            found = importlib.metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (folder / top).exists():
                    (folder / top).symlink_to(found.locate_file(top))
            copy_in(found.requires or [], folder)


def test_the_slim_wheel_asks_for_the_same_versions_as_the_whole():
    assert SLIM["version"] == WHOLE["version"]
    assert set(SLIM["dependencies"]) < set(WHOLE["dependencies"])
    assert SLIM["optional-dependencies"].items() < WHOLE["optional-dependencies"].items()


def test_the_slim_wheel_alone_runs_a_campaign_over_tls(lab, tmp_path):
    python, own = tmp_path / "empty/bin/python", [sys.executable, "-I", "-m"]
    subprocess.check_call([*own, "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT / "instruments")
    venv.create(tmp_path / "empty", symlinks=True)
    copy_in(SLIM["dependencies"], Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "empty"})))
    subprocess.check_call([*own, "pip", "--python", python, "install", "-q", "--no-index", *tmp_path.glob("*.whl")])
    absent = "import importlib.util as u; assert not any(map(u.find_spec, ['torch', 'ray', 'labtide', 'scipy']))"
    subprocess.check_call([python, "-I", "-c", absent])

    lab.client.submit(reactions())
    file = documented("command.yaml", run=[str(python), documented("react.py")])
    with running(python.with_name("labtide-instrument"), file, "--home", "own", "--credentials", lab.credentials):
        assert_all_reacted(lab.finish())


def test_a_controller_in_node_runs_a_campaign_from_the_proto_files_alone(lab):
    if not (shutil.which("node") and (EXAMPLES / "node/node_modules").exists()):
        pytest.skip("it needs Node.js and `make node-example`")
    lab.client.submit(reactions())
    with running("node", EXAMPLES / "node/controller.js", lab.credentials):
        assert_all_reacted(lab.finish())
