"""Runs the examples in the docs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from labtide import Campaign, Optimizer
from tests.support.campaigns import scheduled
from tests.support.labs import EXAMPLES, Program

ROOT = EXAMPLES.parent


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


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
        text = (page.parent / file if file else page).read_text()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text.lower(), link
    assert len(links) > 20
