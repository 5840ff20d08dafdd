"""The report and what a notebook shows."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labtide import Campaign, Optimizer
from labtide_scheduler.pages.svg import Plot, Scale
from tests.support.browser import text_of
from tests.support.campaigns import campaign, drive, warmed
from tests.support.labs import EXAMPLES


def test_a_notebook_gets_plots_a_summary_and_a_data_frame():
    optimizer = warmed(8)
    plots, frame = optimizer.plots(), optimizer.dataframe()
    assert set(plots) == {
        "Best result so far",
        "What matters for result",
        "Fit of result",
        "result along x",
        "result along y",
    }
    assert {ElementTree.fromstring(plot._repr_svg_()).tag for plot in plots.values()} == {
        "{http://www.w3.org/2000/svg}svg"
    }
    assert (len(frame), frame["result"].max()) == (8, optimizer.best().results["result"])
    assert optimizer.best().id in optimizer._repr_html_()
    assert "No result yet" in Optimizer(campaign())._repr_html_()


def test_the_best_so_far_follows_the_rule_for_the_best_result():
    optimizer = Optimizer(campaign(objectives={"cost": "minimize"}, measurements=["m"], constraints=["m <= 2"]))
    for x, cost, m in ((0.1, 9, 0), (0.2, 1, 5), (7, 1, 0), (0.3, 2, 0), (0.4, 7, 0), (0.3, 8, 0), (0.5, 6, 0)):
        optimizer.add({"x": x, "y": 0}, {"cost": cost, "m": m})
    milestones = optimizer._shown()[0].milestones["cost"]
    assert [(m.number, m.experiment.results["cost"]) for m in milestones] == [(1, 9), (5, 7), (6, 5)]
    assert milestones[-1].experiment.id == optimizer.best().id


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.name)
def test_each_example_has_a_report_before_and_after_its_results(file):
    optimizer = Optimizer(Campaign.load(file))
    numbers = iter(range(10**6))
    for _ in range(2):
        optimizer.report("report.html")
        drive(optimizer, lambda _: {name: next(numbers) % 7 / 7 for name in optimizer.campaign.goals.names}, 2, 3)
    text = text_of(Path("report.html").read_text())
    assert "Each result, predicted from the others" in text
    assert optimizer.experiments[0].id in text


@settings(derandomize=True, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=3))
def test_any_numbers_can_be_plotted(values):
    scale = Scale.around("", values)
    (plot := Plot(scale, scale)).dots(list(zip(values, values, strict=True)))
    assert "nan" not in plot.done("").replace("dominant", "")
    assert len(scale.ticks()) < 10


def test_early_results_are_predicted_truly_after_a_campaign_has_closed_in_on_its_best():
    optimizer = warmed(40)
    worst = min(optimizer.experiments, key=lambda e: e.results["result"])
    assert optimizer.predict([worst.parameters])[0].results["result"].mean == pytest.approx(
        worst.results["result"], rel=0.1
    )
    assert min(optimizer.explain()["result"].measured) == pytest.approx(worst.results["result"])
