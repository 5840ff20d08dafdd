import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.endpoints import ScriptedEndpoint
from tests.support.labs import TestLab, free_port

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything has been installed, a skip would hide a test."""
    report = yield
    if report.skipped and os.environ.get("LABTIDE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, which isn't allowed here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("LABTIDE_", "OPENAI_")) and not name.startswith("LABTIDE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("LABTIDE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "direct_arylation.csv").exists():
        pytest.skip("the published tables are missing; set LABTIDE_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory):
    import redis

    if not shutil.which("redis-server"):
        pytest.skip("redis-server isn't installed")
    port, folder = free_port(), tmp_path_factory.mktemp("redis")
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always".split()
    with subprocess.Popen(["redis-server", *options], cwd=folder, stdout=subprocess.DEVNULL) as server:
        for _ in range(100):
            try:
                redis.Redis.from_url(f"redis://127.0.0.1:{port}").ping()
                break
            except redis.ConnectionError:
                time.sleep(0.1)
        yield port
        server.terminate()


@pytest.fixture
def redis_url(redis_port):
    import redis

    url = f"redis://127.0.0.1:{redis_port}/0"
    with redis.Redis.from_url(url) as connection:
        connection.flushall()
    return url


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else None


@pytest.fixture
def lab(tmp_path):
    """A scheduler with real gRPC and SQLite, whose workers are in this process."""
    with TestLab(tmp_path / ".labtide") as running:
        yield running


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as server:
        yield server


@pytest.fixture
def advised(tmp_path, endpoint):
    """Like `lab`, with the scripted endpoint as its LLM."""
    with TestLab(tmp_path / ".labtide", endpoint=endpoint.endpoint) as running:
        yield running
