"""Runs the examples in the docs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from labtide import Campaign, Optimizer
from labtide.cli import main
from tests.support.campaigns import scheduled
from tests.support.labs import BIN, EXAMPLES, Bench, Program, labtide

ROOT = EXAMPLES.parent


def block(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[number]


def test_grpcurl_alone_plays_an_instrument(lab):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl isn't installed")
    lab.client.submit(scheduled(instrument="reactor", objectives={"yield": "maximize"}, budget=2))
    for _ in range(2):
        script = ["sh", "-e", "-c", block("docs/instruments.md", "sh")]
        output = subprocess.check_output(script, env=os.environ | {"LABTIDE_SCHEDULER": lab.host.address}, text=True)
        assert "SERVING" in output
    assert [(e.instrument, e.results) for e in lab.finish()] == [("by-hand", {"yield": 71})] * 2


def test_the_example_driver_runs_a_campaign(lab):
    Path("reactor.py").write_text(block("docs/instruments.md", "python"))
    parameters = {"temperature": {"levels": [60, 140], "unit": "°C"}, "minutes": {"levels": [30]}}
    lab.client.submit(scheduled(parameters=parameters, objectives={"yield": "maximize"}, instrument="reactor"))
    with Program("reactor:Reactor", program="labtide-instrument"):
        assert {e.state: e.results for e in lab.finish()} == {"completed": {"yield": 30}, "infeasible": {}}


def test_the_python_example_finds_its_best_point():
    exec(block("docs/python.md", "python"), {})
    assert Optimizer.load("campaign.labtide").best().parameters == {"ligand": "XPhos", "temperature": 95}


@pytest.mark.parametrize("page", ["README.md", "docs/campaign-file.md"])
def test_the_example_campaign_can_be_planned(page):
    Path("campaign.yaml").write_text(block(page, "yaml"))
    assert Optimizer(Campaign.load("campaign.yaml")).ask()[0].origin == "advice"


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^)]+)\)", page.read_text())]
    for page, link in links:
        file, _, anchor = link.partition("#")
        assert (target := page.parent / file if file else page).exists(), link
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace("'", ""), link
    assert len(links) > 20


def shell(script):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["bash", "-e", "-c", script], env=env, check=True, capture_output=True, text=True).stdout


def test_the_readmes_first_campaign_runs_as_written():
    Path("snar.yaml").write_text(block("README.md", "yaml"))
    shell(block("README.md", "sh", 1).replace(". .venv/bin/activate", "trap 'kill $!' ERR"))
    assert (Path("out.csv").read_text().count("completed"), Path("snar.html").exists()) == (20, True)


def test_the_worksheet_example_runs_as_written_and_a_slip_overwrites_nothing():
    Path("coating.yaml").write_text(block("docs/workflows.md", "yaml", 2))
    fill = "sed -i '2,3s/,,,,/,118,,,/' monday.csv"
    assert "thickness 118" in shell(re.sub("# fill in.*", fill, block("docs/workflows.md", "sh")))
    assert len(Path("tuesday.csv").read_text().splitlines()) == 5
    assert "4 skipped" in labtide("hand-in", "coating.yaml", "monday.csv").stdout
    assert "must end in .html" in labtide("report", "coating", "monday.csv", code=2).stderr


def test_the_examples_of_access_and_of_the_client_run_as_written(lab):
    assert "revoked the token of ada" in shell(block("docs/access.md", "sh"))
    Path("campaign.yaml").write_text(json.dumps(scheduled("campaign").document()))
    lab.connect(Bench())
    exec(block("docs/python.md", "python", 1), {})
    assert Path("out.csv").read_text().count("completed") == 6


@pytest.mark.parametrize(("page", "number"), [("workflows", 0), ("workflows", 1), ("knowledge", 0)])
def test_each_part_of_a_campaign_file_fits_into_a_whole_one(page, number):
    part = yaml.safe_load(block(f"docs/{page}.md", "yaml", number))
    Path("whole.yaml").write_text(yaml.safe_dump(yaml.safe_load((EXAMPLES / "workflow.yaml").read_text()) | part))
    assert "valid" in labtide("check", "whole.yaml").stdout


def test_every_command_and_option_that_the_docs_name_exists_and_every_command_is_named():
    text = "\n".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    for words in re.findall(r"(?:^|`|scheduler )labtide ([a-z][^`#\n]*)", text, re.MULTILINE):
        command, names = main, words.split()
        while isinstance(command, click.Group) and names:
            command = command.commands[names.pop(0)]
        assert set(re.findall(r"--[\w-]+", words)) <= {name for p in command.params for name in p.opts}, words
    assert [name for name in main.commands if f"`{name}" not in (ROOT / "docs/operating.md").read_text()] == []
