"""Controls, approval, and an operator's own experiments."""

import json

import pytest

from labtide import InvalidInput, NotFound, Refused
from labtide_campaign.experiments import State
from labtide_scheduler.core import campaigns, decisions, operating, proposals, quality, records
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, labtide, until
from tests.support.world import World

CONTROL = {"parameters": {"x": 0.5, "y": 0.5}, "expect": {"result": [0.5, 2]}, "every": 3}
EMPTY_BOTTLE = {"results": {"result": 0.0}}


def controlled(**keys):
    return scheduled(**{"controls": [CONTROL], "budget": 30} | keys)


def proposed(world):
    world.plan()
    return list(world.lab.campaigns["bowl"].proposed.values())


def test_a_control_runs_first_and_then_at_its_interval_counts_against_the_budget_and_is_no_evidence():
    world = World(controlled(budget=10))
    assert "".join(world.finish().origin[0] for _ in range(10)) == "cmmmcmmmcm"
    assert (world.view().status, len(world.lab.campaigns["bowl"].evidence)) == ("finished", 7)


def test_a_failed_control_holds_its_instrument_and_withholds_the_results_since_the_last_good_one():
    world = World(controlled())
    state = world.lab.campaigns["bowl"]
    good = [world.finish() for _ in range(5)]
    doubted = [
        world.finish(results={"result": 5.0}),
        world.finish(**EMPTY_BOTTLE),
        world.finish(state=State.INFEASIBLE),
    ]
    failed = world.finish(**EMPTY_BOTTLE)
    assert world.instrument().reason == f"control {failed.id} failed: result is 0, outside 0.5 to 2"
    assert (world.start(), world.view().needs_operator) == (None, True)
    assert {e.id for e in world.view().in_doubt} == {e.id for e in doubted}
    assert (list(state.evidence.values()), world.view().best.results) == (good[1:4], {"result": 1})
    assert len(decisions.decide(state, 1).request.barred) == 3

    world.do(quality.accept, "bowl", [doubted[0].id])
    world.do(operating.release, "bench")
    assert world.finish(**EMPTY_BOTTLE).origin == "control"
    assert (world.instrument().state, world.view().best.id) == ("held", doubted[0].id)
    world.do(records.retract, doubted[1].id, "empty bottle")
    world.do(quality.accept, "bowl", [])
    assert (world.view().in_doubt, len(state.evidence)) == ([], 5)
    world.do(operating.release, "bench")
    assert [world.finish().origin for _ in range(2)] == ["control", "model"]


def test_each_instrument_has_its_own_controls_and_the_others_go_on():
    world = World(controlled())
    world.register("second")
    assert [world.finish(name).origin for name in ("bench", "bench", "second", "second")] == ["control", "model"] * 2
    for _ in range(2):
        world.finish()
    world.finish(state=State.INFEASIBLE)
    assert [e.instrument for e in world.view().in_doubt] == ["bench"] * 3
    assert world.finish("second").origin == "model"


def test_a_control_goes_through_the_whole_workflow_and_samples_begun_after_it_are_doubted_too():
    world = World(controlled(instrument=None, workflow=["bench", "hplc"]))
    world.register("hplc", kind="hplc")
    control, sample = world.finish(), world.finish()
    assert world.finish("hplc", **EMPTY_BOTTLE) is control
    assert [world.instrument(name).state for name in ("bench", "hplc")] == ["held", "held"]
    world.do(operating.release, "hplc")
    world.finish("hplc")
    assert world.view().in_doubt == [sample]


def test_slots_that_are_granted_together_get_one_control_and_a_plate_campaigns_is_a_plate():
    world = World(controlled(plate_size=2, max_running=6), slots=3)
    world.plan()
    first, second = (world.grant().job.experiments for _ in range(2))
    assert ([(e.origin, e.well, bool(e.plate)) for e in first], len(second)) == ([("control", "A1", True)], 2)


def test_three_faults_in_a_row_hold_an_instrument_even_if_each_was_safe():
    world = World(*(scheduled(name) for name in "abc"), slots=3)
    world.finish(state=State.FAULTED, retry=True)
    world.finish()
    for run, _ in [world.start() for _ in range(3)]:
        assert world.instrument().state == "busy"
        world.report(run, state=State.FAULTED, retry=True, detail="no vial")
    assert (world.instrument().reason, world.start()) == ("3 faults in a row, the last: no vial", None)


def test_a_proposal_waits_unchanged_until_it_is_approved_edited_or_rejected():
    world = World(scheduled(approval="required", max_running=3, constraints=["x + y <= 2"], forbid=[{"x": 1}]))
    state, (first, second, third) = world.lab.campaigns["bowl"], proposed(world)
    assert (world.start(), world.view().needs_operator) == (None, True)
    assert world.view().reason == "3 waiting for approval; see `labtide approve`"
    world.do(proposals.approve, "bowl", [second.id.lower()])
    assert (world.finish(), world.start(), decisions.outdated(state)) == (second, None, [])

    for changes, message in [({"x": 2}, "not among its values"), ({"x": 1}, "forbidden"), ({"z": 1}, "unknown")]:
        with pytest.raises(InvalidInput, match=message):
            world.do(proposals.edit, first.id, changes)
    with pytest.raises(Refused, match="already has"):
        world.do(proposals.edit, first.id, second.parameters)
    world.do(proposals.edit, first.id, {"x": "0.25"})
    assert (world.finish(), first.parameters["x"], first.origin) == (first, 0.25, "operator")

    world.do(proposals.reject, "bowl", [third.id], "too hot")
    assert (third.state, world.view().spent, len(decisions.decide(state, 1).request.barred)) == ("rejected", 2, 1)
    with pytest.raises(Refused, match="was rejected"):
        world.do(proposals.approve, "bowl", [third.id])
    with pytest.raises(Refused, match="has started"):
        world.do(proposals.reject, "bowl", [first.id], "")
    with pytest.raises(NotFound):
        world.do(proposals.approve, "bowl", [""])


def test_a_plate_is_approved_as_a_whole_after_its_wells_were_edited_or_rejected():
    parameters = {"x": {"range": [0, 1], "shared": True}, "y": {"range": [0, 1]}}
    world = World(scheduled(parameters=parameters, approval="required", plate_size=3))
    wells = proposed(world)
    world.do(proposals.edit, wells[0].id, {"x": 0.5})
    world.do(proposals.reject, "bowl", [wells[1].id], "")
    assert (world.start(), {well.parameters["x"] for well in wells}) == (None, {0.5})
    world.do(proposals.approve, "bowl", [wells[2].id])
    run, _ = world.start()
    assert world.lab.runs[run].experiments == [wells[0].id, wells[2].id]
    world.report(run)
    world.do(proposals.reject, "bowl", [proposed(world)[0].plate], "")
    assert world.view().counts == {"completed": 2, "rejected": 4}


def test_an_operators_experiment_passes_the_same_checks_goes_first_and_outlives_a_change():
    world = World(scheduled(budget=3, max_running=3, approval="required", constraints=["x + y <= 1.9"]))

    def queue(repeat=False, **conditions):
        return world.do(proposals.queue, "bowl", [conditions], repeat, rng=True)

    planned = proposed(world)
    world.do(proposals.approve, "bowl", [planned[0].id])
    with pytest.raises(InvalidInput, match="it breaks x"):
        queue(x=1, y=1)
    queue(x=0.1, y=0.2)
    with pytest.raises(Refused, match=r"already has an experiment at x 0\.1, y 0\.2"):
        queue(x=0.1, y=0.2)
    assert [e.id for e in proposed(world)[:2]] == [e.id for e in planned[:2]]
    assert world.finish().origin == "operator"
    queue(x=0.1, y=0.2, repeat=True)
    queue(x=0.9, y=0.2)
    with pytest.raises(Refused, match="budget for 0 more"):
        queue(x=0.3, y=0.2)
    world.do(campaigns.change, world.lab.campaigns["bowl"].campaign.changed(constraints=["x <= 0.5"]), rng=True)
    assert world.finish().parameters == {"x": 0.1, "y": 0.2}
    assert world.view().counts["cancelled"] == 2


def test_an_operators_day_on_the_command_line_is_on_record(lab):
    lab.client.submit(scheduled(approval="required", max_running=3, budget=4))
    bench = lab.connect(Bench())
    first, second, third = until(lambda: len(waiting := lab.view().unapproved) == 3 and waiting)
    until(lambda: lab.client.status().instruments)
    assert f"to approve: {first.id}" in labtide("status", "bowl").stdout
    assert "drained" in labtide("drain", "bench").stdout
    assert "held (for 0 s: new seals" in labtide("hold", "bench", "--reason", "new seals").stdout.replace("1 s", "0 s")
    assert "reserved for bowl until" in labtide("reserve", "bench", "bowl", "--until", "4h").stdout
    assert "no time such as" in labtide("reserve", "bench", "bowl", "--until", "soon", code=2).stderr
    assert "reserved" not in labtide("unreserve", "bench").stdout
    assert "approved at x 0.125" in labtide("edit", first.id, "x=0.125").stdout
    assert "rejected" in labtide("reject", "bowl", second.id, "--reason", "too hot").stdout
    own = json.loads(labtide("queue", "bowl", "x=0.3", "y=0.7", "--json").stdout)["id"]
    labtide("approve", "bowl", third.id)
    labtide("release", "bench")
    until(lambda: lab.view().unapproved)
    labtide("approve", "bowl", "--all")
    lab.finish()
    assert {experiment.id for experiment in bench.done[:3]} == {first.id, own, third.id}

    history = labtide("history", "bowl").stdout
    assert f"local: {second.id} is rejected: too hot" in history
    assert "the scheduler: bowl is finished" in history
    assert [action.what for action in lab.client.history(own.lower())] == [
        f"queued {own} in bowl",
        f"started {own} on bench",
        f"{own} is completed: result 0",
    ]
    assert "held bench: new seals" in labtide("history", "bench").stdout
    assert len(lab.client.history(last=2)) == 2
