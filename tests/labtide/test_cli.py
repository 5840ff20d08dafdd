import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.campaigns import SQUARE, scheduled
from tests.support.labs import EXAMPLES, Bench, labtide


def write(**keys):
    parameters = SQUARE | {"s": {"choices": ["1,4-dioxane", "C=O", "THF"]}}
    Path("bowl.yaml").write_text(json.dumps(scheduled(parameters=parameters, **keys).document()))


def test_importing_and_help_load_neither_torch_nor_ray():
    code = (
        "import sys, labtide, labtide.cli, labtide_instruments; labtide.Client, labtide.Campaign; print(*sys.modules)"
    )
    assert {"torch", "ray", "scipy"}.isdisjoint(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_a_campaigns_life_on_the_command_line(lab):
    write()
    submitted = labtide("submit", "bowl.yaml")
    assert (str(lab.home) in submitted.stderr, submitted.stdout.startswith("bowl: running, 0/6")) == (True, True)
    assert json.loads(labtide("pause", "bowl", "--json").stdout)["status"] == "paused"
    labtide("advise", "bowl", "s=1,4-dioxane", "x=0.2..0.4", "y=0.7", "--confidence", 0.8)
    labtide("advise", "bowl", "s=C=O,THF", "--by", "lab head")
    Path("old.csv").write_text("X;Y;S;Result\n0,5;0,5;thf;-0,08\n")
    assert labtide("import", "bowl", "old.csv").stdout == "1 imported\n"
    labtide("resume", "bowl")
    lab.connect(Bench())
    watched = labtide("watch", "bowl").stdout
    assert "the budget of 6 is spent" in watched
    assert re.search(r"from expert, confidence 0.8, trust [01]\.\d\d: s 1,4-dioxane, x 0.2 to 0.4, y 0.7", watched)

    last = json.loads(labtide("export", "bowl", "--json").stdout)[-1]["id"]
    assert "result 9" in labtide("correct", last, "result=9").stdout
    assert "retracted" in labtide("retract", last).stdout
    assert "95% interval" in labtide("predict", "bowl", "x=0.3", "y=0.7", "s=C=O").stdout
    assert "R²" in labtide("explain", "bowl").stdout
    write(budget=600)
    assert "with other budget" in labtide("submit", "bowl.yaml", code=1).stderr
    assert "running" in labtide("update", "bowl.yaml").stdout
    assert "cancelled" in labtide("cancel", "bowl").stdout


def test_results_can_be_read_when_no_scheduler_is_running(lab):
    lab.client.submit(scheduled())
    lab.connect(Bench())
    lab.finish()
    lab.close()
    status = labtide("status")
    assert ("6/6" in status.stdout, "isn't running" in status.stderr) == (True, True)
    assert re.search("bench +silent", status.stdout)
    labtide("export", "bowl", "out.csv")
    assert Path("out.csv").read_text().startswith("campaign,experiment,state,x,y,result,chosen_by")
    assert "R²" in labtide("explain", "bowl").stdout


def test_text_from_elsewhere_is_never_markup_or_terminal_codes(lab):
    lab.client.submit(scheduled("[/bold]<b>", advice=[{"where": {"x": 0.5}, "reason": "\x1b[2J[red]"}]))
    shown = labtide("status", "[/bold]<b>").stdout
    assert (shown.count("[/bold]<b>"), "[2J[red]" in shown, "\x1b" in shown) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["status"], 1, "no scheduler is running"),
        (["run", "missing.yaml"], 2, "missing.yaml: No such file"),
        (["run", "bowl.yaml", "--replay", "bowl.yaml"], 2, "there is no column"),
        (["run", "bowl.yaml", "--export", "bowl.yaml"], 2, "would overwrite an input"),
        (["run", "bowl.yaml", "--export", "no/out.csv"], 2, "there is no folder no"),
        (["run", "bowl.yaml", "--llm-url", "http://127.0.0.1"], 2, "needs --llm-model"),
        (["run", "bowl.yaml", "--store", "postgres://"], 2, "--store takes a URL"),
    ],
)
def test_a_mistake_gets_a_message_and_its_exit_code(arguments, code, message):
    write()
    assert message in labtide(*arguments, code=code).stderr


def test_check_describes_good_files_and_refuses_an_impossible_one():
    assert "valid; maximize yield; 1,728 possible experiments" in labtide("check", *EXAMPLES.glob("*.yaml")).stdout
    write(constraints=["x + y >= 3"])
    assert "bowl.yaml: the space is infeasible" in labtide("check", "bowl.yaml", code=2).stderr


def test_status_names_the_best_result_that_meets_the_limits(lab):
    lab.client.submit(
        scheduled(objectives={"yield": "maximize"}, measurements=["impurity"], constraints=["impurity <= 2"])
    )
    lab.client.import_results("bowl", [{"x": 0.1, "y": 0.1, "yield": 95, "impurity": 8}])
    assert "no feasible result" in labtide("status").stdout
    lab.client.import_results("bowl", [{"x": 0.2, "y": 0.2, "yield": 70, "impurity": 1}])
    assert labtide("status", "bowl").stdout.count("yield 70") == 2
    assert json.loads(labtide("status", "--json").stdout)["campaigns"][0]["front"][0]["results"]["yield"] == 70
