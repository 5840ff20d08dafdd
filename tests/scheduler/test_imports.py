"""Imports, and exports that come back."""

from pathlib import Path

import pytest

from labtide import InvalidInput, Optimizer
from labtide_campaign.experiments import MAX_RESULTS, State
from labtide_campaign.export import write_export
from labtide_campaign.sheets import result_rows
from labtide_scheduler.core import imports, records
from tests.support.campaigns import campaign, scheduled
from tests.support.labs import labtide
from tests.support.world import World


def import_into(world, table):
    own = world.lab.campaigns["bowl"].campaign
    rows = imports.read(own, result_rows(table, own.result_columns)[0])
    events, verdicts = imports.record(world.lab, own, rows, world.now, world.rng)
    world.do(lambda *_: events)
    return [verdict.outcome for verdict in verdicts]


def evidence(world):
    return [(e.state, e.parameters, e.results, e.detail) for e in world.lab.campaigns["bowl"].evidence.values()]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json"])
def test_an_export_gives_another_campaign_the_same_evidence_and_its_own_nothing(suffix):
    control = {"parameters": {"x": 0.5, "y": 0.5}, "expect": {"result": [0, 2]}, "every": 3}
    world = World(scheduled(controls=[control], budget=20))
    world.finish()
    world.finish(results={"result": 1 / 3})
    world.finish(state=State.INFEASIBLE, detail="=clogged")
    world.do(records.retract, world.finish().id, "")
    world.finish()
    for result in (1.0, 1.0, 1.0, 9.0):
        world.finish(results={"result": result})
    world.plan()
    write_export(list(world.lab.experiments.values()), path := Path(f"out{suffix}"))
    assert set(import_into(world, path)) == {"skipped"}
    assert import_into(other := World(scheduled()), path).count("imported") == 2
    assert evidence(other) == evidence(world)
    assert set(import_into(other, path)) == {"skipped"}


def test_a_second_try_adds_nothing_even_after_a_correction_or_a_spreadsheets_rounding():
    world, rows = World(scheduled()), [{"x": 1 / 3, "y": 0, "result": result} for result in (2 / 3, 2 / 3, 5)]
    assert import_into(world, rows) == ["imported"] * 3
    first, second, _ = world.lab.experiments
    world.do(records.correct, first, {"result": 7}, "")
    world.do(records.retract, second, "")
    assert import_into(world, [{name: f"{cell:.10g}" for name, cell in row.items()} for row in rows]) == ["skipped"] * 3
    assert import_into(world, [*rows, rows[2]]) == ["skipped"] * 3 + ["imported"]


def test_an_exported_row_that_was_edited_is_refused_and_not_added_beside_its_experiment():
    world = World(scheduled())
    done = world.finish()
    row = {name: f"{value:.5g}" for name, value in done.parameters.items()} | {"experiment": done.id}
    assert import_into(world, [row | {"result": 1}]) == ["skipped"]
    assert import_into(world, [row | {"result": 2}]) == ["refused"]


def test_a_dry_run_gives_the_verdicts_and_one_bad_row_stops_them_all(lab):
    lab.client.submit(scheduled())
    lab.client.pause("bowl")
    Path("old.csv").write_text("x,y,result,state\n0.1,0.1,3,\n0.2,0.2,,infeasible\n")
    assert labtide("import", "bowl", "old.csv", "--dry-run").stdout == "2 would be imported\n"
    Path("bad.csv").write_text(Path("old.csv").read_text() + "0.3,0.3,4,infeasible\n")
    assert "row 4: refused: it is marked infeasible, and has" in labtide("import", "bowl", "bad.csv", code=2).stderr
    assert lab.view().counts.keys() <= {"proposed"}
    assert labtide("import", "bowl", "old.csv").stdout == "2 imported\n"
    assert (lab.view().counts["completed"], lab.view().counts["infeasible"]) == (1, 1)


def test_a_campaign_holds_a_limited_number_of_results():
    rows = [{"x": n / MAX_RESULTS, "y": 0, "result": n} for n in range(MAX_RESULTS + 1)]
    optimizer = Optimizer(campaign())
    with pytest.raises(InvalidInput, match="can hold 10,000 results"):
        optimizer.import_results(rows)
    optimizer.import_results(rows[1:])
    with pytest.raises(InvalidInput, match="can hold 10,000 results"):
        optimizer.import_results(rows[:1])
    assert (optimizer.ask(), optimizer.stop_reason) == ([], "it has 10,000 results, which is the limit")
