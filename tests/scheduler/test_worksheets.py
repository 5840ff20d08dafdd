"""A person as an instrument."""

import csv
from pathlib import Path

import openpyxl
import pytest

from labtide import InvalidInput, Refused
from labtide_campaign.equipment import Equipment
from labtide_campaign.sheets import EXPERIMENT
from labtide_campaign.worksheet import NOTE, OUTCOME, RUN
from labtide_scheduler.core import campaigns, operating, records, recovery, runs, worksheets
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, TestLab, labtide
from tests.support.world import World


def by_hand(**keys):
    return scheduled(**{"instrument": "person", "max_running": 4, "measurements": ["purity"]} | keys)


class Desk(World):
    def sheet(self):
        self.plan()
        while self.do(worksheets.hand_out, "bowl", rng=True):
            pass
        return [{EXPERIMENT: e.id, RUN: e.run, **e.parameters} for e in worksheets.outstanding(self.lab, "bowl")]

    def hand_in(self, rows, dry_run=False):
        events, verdicts = worksheets.hand_in(self.lab, "bowl", rows, dry_run, self.now)
        self.do(lambda *_: events)
        return [f"{verdict.outcome} {verdict.detail}".strip() for verdict in verdicts]


def test_rows_come_back_in_parts_in_any_order_and_twice_changes_nothing():
    desk = Desk(by_hand())
    rows = desk.sheet()
    assert (desk.sheet(), desk.view().reason) == (rows, "4 on a worksheet; see `labtide hand-in`")
    rows[2] |= {"result": 3.0, NOTE: "cloudy"}
    rows[3] |= {"purity": 99.0}
    assert desk.hand_in(rows, dry_run=True)[2] == "would be imported"
    assert desk.hand_in(rows[::-1]) == ["skipped result is still blank", "imported", "skipped", "skipped"]
    rows[0] |= {OUTCOME: "Infeasible", NOTE: "no solution"}
    rows[1] |= {OUTCOME: "faulted"}
    rows[2] |= {"purity": 98.0}
    rows[3] |= {"result": 0.0}
    assert desk.hand_in([*rows, rows[0].copy()]) == ["imported"] * 4 + ["skipped it repeats an earlier row"]
    done = [desk.lab.experiments[row[EXPERIMENT]] for row in rows]
    assert [(e.state, e.results, e.notes or e.detail) for e in done] == [
        ("infeasible", {}, "no solution"),
        ("faulted", {}, ""),
        ("completed", {"result": 3, "purity": 98}, {"note": "cloudy"}),
        ("completed", {"result": 0, "purity": 99}, ""),
    ]
    desk.do(records.correct, done[2].id, {"result": 4, "purity": 90}, "")
    desk.do(records.retract, done[3].id, "")
    desk.do(operating.retry, done[1].id, "")
    assert desk.sheet()[0][EXPERIMENT] == done[1].id
    assert worksheets.hand_in(desk.lab, "bowl", rows, False, 0)[0] == []
    assert all(verdict.startswith("skipped") for verdict in desk.hand_in(rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": 7.0}, "it is for x 7.0, not 0."),
        ({RUN: "OTHER"}, "never handed out"),
        ({EXPERIMENT: "OTHER"}, "never handed out"),
        ({RUN: ""}, "it has no run"),
        ({OUTCOME: "infeasable"}, "did you mean 'infeasible'"),
        ({"result": 2.0}, "handed in before with result 1.0; see `labtide correct"),
        ({OUTCOME: "faulted"}, "with another outcome"),
    ],
)
def test_a_wrong_row_is_named_and_nothing_is_taken(change, message):
    desk = Desk(by_hand())
    first, second, *_ = (row | {"result": 1.0} for row in desk.sheet())
    desk.hand_in([first])
    verdicts = desk.hand_in([first | change, second])
    assert (verdicts[0].startswith("refused"), message in verdicts[0]) == (True, True), verdicts
    assert desk.view().counts["completed"] == 1


def test_two_steps_by_hand_are_told_apart():
    desk = Desk(by_hand(instrument=None, workflow=["person", {"kind": "person", "name": "analyst"}], budget=1))
    (made,) = desk.sheet()
    assert desk.hand_in([made | {"purity": 9.0}]) == ["skipped it isn't marked done yet"]
    made |= {"purity": 9.0, OUTCOME: "done"}
    desk.hand_in([made])
    (measured,) = desk.sheet()
    assert desk.hand_in([made]) == ["skipped"]
    assert desk.hand_in([measured | {OUTCOME: "done"}]) == ["refused it is marked done, and result is blank"]
    desk.hand_in([made, measured | {"result": 1.0}])
    assert (desk.view().best.results, desk.view().best.instrument) == ({"purity": 9, "result": 1}, "analyst")


def test_a_restored_lab_takes_rows_from_before_and_after_its_backup():
    desk = Desk(by_hand(max_running=1))
    (early,), backup = desk.sheet(), list(desk.journal)
    desk.hand_in([early | {"result": 1.0}])
    rows = [row | {"result": 1.0} for row in (early, *desk.sheet())]
    desk.journal = backup
    desk.restart()
    desk.do(recovery.restored)
    assert desk.hand_in(rows) == ["imported"] * 2
    assert not any(verdict.startswith(("imported", "refused")) for verdict in desk.hand_in(rows))
    assert desk.view().counts == {"completed": 2}


def test_a_controller_can_not_pass_for_a_person():
    desk = Desk(by_hand(instrument={"kind": "person", "name": "analyst"}))
    desk.sheet()
    for equipment in (Equipment("robot", "person"), Equipment("analyst", "bench")):
        with pytest.raises(InvalidInput, match="kept for worksheets"):
            desk.do(runs.register, equipment, "c", ())
    desk.do(campaigns.submit, scheduled("automatic"), rng=True)
    with pytest.raises(Refused, match="no step for a person"):
        desk.do(worksheets.hand_out, "automatic", rng=True)


def test_a_workbook_waits_beyond_any_lease_and_its_samples_go_on_to_an_instrument(tmp_path):
    steps = [{"kind": "person", "settings": {"solvent": "=THF"}}, "bench"]
    parameters = {"x": {"range": [0, 1], "unit": "mL"}, "y": {"range": [0, 1]}}
    with TestLab(tmp_path / ".labtide", lease=0.2) as lab:
        lab.client.submit(by_hand(parameters=parameters, instrument=None, workflow=steps, budget=2))
        assert len(lab.client.worksheet("bowl", "sheet.xlsx")) == 2
        with pytest.raises(InvalidInput, match="exists, and may hold results"):
            lab.client.worksheet("bowl", "sheet.xlsx")
        lab.host.wait(0.5)
        assert (lab.view().counts, lab.client.status().instruments[0].state) == ({"running": 2}, "busy")
    book = openpyxl.load_workbook("sheet.xlsx")
    header = [cell.value for cell in book.active[1]]
    assert header == [
        "experiment",
        "workflow step",
        "x [mL]",
        "y",
        "setting solvent",
        "result",
        "purity",
        "outcome",
        "note",
        "run",
    ]
    for row in (2, 3):
        book.active.cell(row, header.index("outcome") + 1, "done")
    book.save("sheet.xlsx")
    with TestLab(tmp_path / ".labtide") as lab:
        lab.client.hand_in("bowl", "sheet.xlsx")
        lab.connect(Bench())
        assert [e.route for e in lab.finish()] == [("person",)] * 2
        with pytest.raises(Refused, match="nothing to do by hand: bowl is finished"):
            lab.client.worksheet("bowl", "next.xlsx")


def test_a_campaign_runs_by_hand_with_no_scheduler():
    Path("bowl.yaml").write_text(
        "parameters: {run: {choices: ['01', '1', NA]}, heat: {range: [20, 90]}}\n"
        "objectives: {yield: maximize}\ninstrument: person\nbudget: 5\nmax_running: 3\n"
    )
    for sheet, count in (("first.csv", 3), ("second.csv", 2)):
        labtide("worksheet", "bowl.yaml", sheet)
        header, *rows = csv.reader(Path(sheet).read_text().splitlines())
        for number, row in enumerate(rows):
            row[2], row[3] = f"{float(row[2]):.7g}".replace(".", ","), f"{number},5"
        Path(sheet).write_text("\r\n".join(";".join(row) for row in (["Week 1"], header, *rows[::-1])))
        assert labtide("hand-in", "bowl", sheet).stdout == f"{count} imported\n"
        assert labtide("hand-in", "bowl", sheet).stdout == f"{count} skipped\n"
    assert "the budget of 5 is spent" in labtide("status").stdout
    assert labtide("export", "bowl").stdout.count(",model,") == 2
