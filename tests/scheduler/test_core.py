"""The pure core, with no process and no sleep."""

import pytest

from labtide import Refused
from labtide_campaign.equipment import Input
from labtide_campaign.experiments import State
from labtide_scheduler.core import campaigns, decisions, imports, operating, records, recovery, runs
from labtide_scheduler.core import events as ev
from tests.support.campaigns import scheduled
from tests.support.world import World, plan_of


def test_the_same_campaign_is_accepted_again_and_other_content_is_refused():
    world = World(scheduled())
    assert world.do(campaigns.submit, scheduled(), rng=True) == []
    with pytest.raises(Refused, match="with other budget"):
        world.do(campaigns.submit, scheduled(budget=7), rng=True)


def test_a_candidate_list_is_stored_once():
    rows = [{"x": n / 100, "y": 0.123456} for n in range(100)]
    world = World(scheduled("a", candidates=rows), scheduled("b", candidates=rows))
    assert b"".join(world.journal).count(b"0.123456") == 100


def test_only_the_same_connection_can_send_a_start_again():
    world = World(scheduled())
    run, experiment = world.start()
    first = world.connection()
    assert world.do(runs.start, first, run, None) == []
    world.register()
    for connection in (first, world.connection()):
        with pytest.raises(Refused):
            world.do(runs.start, connection, run, None)
    assert (experiment.state, experiment.attempts) == ("unknown", 1)


def test_an_unknown_experiment_holds_its_slot_but_not_its_campaign_and_a_late_result_wins():
    world = World(scheduled())
    run, lost = world.start()
    world.register()
    assert world.start() is None
    assert world.view().needs_operator
    _, other = world.start(world.register("second"))
    assert other is not lost
    assert len(decisions.decide(world.lab.campaigns["bowl"], 1).request.pending) == 2
    world.do(operating.settle, ev.Outcome(experiment=lost.id, state=State.FAULTED))
    assert (world.view().spent, world.lab.instruments["bench"].runs) == (1, {})
    world.report(run)
    assert (lost.state, world.view().spent) == ("completed", 2)


def test_a_report_counts_once_and_a_differing_or_unrecognised_one_is_kept_aside():
    world = World(scheduled())
    run, experiment = world.start()
    world.report(run)
    assert world.report(run) == []
    assert [type(event) for event in world.report(run, results={"result": 2.0})] == [ev.Stray]
    assert [type(event) for event in world.do(runs.report, "other", [ev.Outcome(experiment="X")])] == [ev.Stray]
    assert (experiment.results, world.view().spent) == ({"result": 1}, 1)


def test_a_safe_fault_is_tried_three_times_in_all_and_then_holds_the_instrument():
    world, seen = World(scheduled()), set()
    for _ in range(3):
        run, experiment = world.start()
        seen.add(experiment.id)
        world.report(run, state=State.FAULTED, retry=True, detail="no vial")
    assert (len(seen), experiment.state, world.view().spent) == (1, "faulted", 0)
    assert world.view().needs_operator
    assert "bench is held" in world.view().reason
    world.do(operating.release, "bench")
    assert world.start()[1] is not experiment


@pytest.mark.parametrize(
    "outcome",
    [{"state": State.FAULTED}, {"notes": {"result": "nan"}}, {"results": {"result": 1.0}, "parameters": {"x": 7.0}}],
)
def test_an_unsafe_fault_or_an_invalid_result_is_not_tried_again(outcome):
    world = World(scheduled())
    run, experiment = world.start()
    world.report(run, **outcome)
    assert (experiment.state, world.lab.campaigns["bowl"].evidence) == ("faulted", {})
    assert world.lab.instruments["bench"].held


def test_pause_stops_a_granted_start_and_resume_allows_it():
    world = World(scheduled())
    granted = world.grant()
    world.do(campaigns.pause, "bowl")
    with pytest.raises(Refused):
        world.begin(granted)
    assert world.grant() is None
    world.do(campaigns.resume, "bowl")
    assert world.grant().job.experiments == granted.job.experiments


def test_cancelling_twice_is_safe_and_a_result_that_still_arrives_is_kept():
    world = World(scheduled(max_running=2))
    run, experiment = world.start()
    world.do(campaigns.cancel, "bowl")
    assert world.do(campaigns.cancel, "bowl") == []
    assert runs.should_stop(world.lab, world.lab.runs[run])
    assert world.view().counts == {"cancelled": 1}
    world.report(run)
    assert (experiment.state, world.view().status) == ("completed", "cancelled")
    with pytest.raises(Refused):
        world.do(campaigns.resume, "bowl")


def test_a_plan_is_checked_again_when_it_is_committed():
    world = World(scheduled(max_running=4, constraints=["x <= 0.5"]))
    state = world.lab.campaigns["bowl"]
    decision, _ = world.decide(state)
    points = [{"x": x, "y": 0.0} for x in (0.9, 0.1, 0.2, 0.2)]
    world.do(lambda lab, now: [imports.add(state.campaign, "OLD", points[1], {"result": 1}, now)])
    world.do(decisions.commit, decision, plan_of(points), rng=True)
    assert [e.parameters["x"] for e in state.proposed.values()] == [0.2]
    late = world.decide(state)
    world.do(campaigns.change, state.campaign.changed(budget=9), rng=True)
    assert world.do(decisions.commit, *late, rng=True) == []


def test_waiting_proposals_are_replaced_on_newer_data_unless_one_has_started():
    world = World(scheduled(max_running=3, budget=20))
    state = world.lab.campaigns["bowl"]
    world.report(world.start()[0])
    stale = decisions.outdated(state)
    assert len(stale) == 2
    world.do(decisions.commit, *world.decide(state, stale), rng=True)
    assert len(state.proposed) == 3
    assert state.experiments.keys().isdisjoint(stale)
    world.report(world.start()[0])
    overtaken = world.decide(state, decisions.outdated(state))
    world.start()
    assert world.do(decisions.commit, *overtaken, rng=True) == []


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"inputs": {"x": Input("K"), "y": Input()}}, "its x is in K, and the campaign's in °C"),
        ({"inputs": {"x": Input(maximum=0.9), "y": Input()}}, "x 1 is over the hardware limit of 0.9"),
        ({"inputs": {"x": Input()}}, "it has no input y"),
        ({"outputs": {"purity": ""}}, "it doesn't measure result"),
    ],
)
def test_an_instrument_gets_no_work_outside_its_limits_and_the_campaign_says_why(keys, reason):
    world = World(scheduled(parameters={"x": {"range": [0, 1], "unit": "°C"}, "y": {"range": [0, 1]}}))
    assert world.grant(world.register(**keys)) is None
    assert (world.view().reason, world.view().needs_operator) == (f"bench can't run it: {reason}", True)


def test_a_late_result_that_uses_up_budget_shortens_the_waiting_plate():
    world = World(scheduled(plate_size=2, budget=3))
    run, _ = world.start()
    world.do(runs.lose, world.lab.runs[run], "silent")
    for id in world.lab.runs[run].experiments:
        world.do(operating.settle, ev.Outcome(experiment=id, state=State.FAULTED))
    world.plan()
    assert world.view().counts["proposed"] == 2
    world.report(run)
    world.report(world.start()[0])
    assert (world.view().status, world.view().spent) == ("finished", 3)


def test_a_plate_is_tried_again_even_if_plates_have_since_become_smaller():
    world = World(scheduled(plate_size=4))
    run, first = world.start()
    world.do(campaigns.change, scheduled(plate_size=2), rng=True)
    world.report(run, state=State.FAULTED, retry=True)
    assert (world.start()[1], first.attempts) == (first, 2)


def test_a_deadline_stops_new_starts_and_lets_the_running_one_finish():
    world = World(scheduled(max_running=2, stop={"deadline": "1970-01-01T01:00Z"}), slots=2)
    run, _ = world.start()
    world.now = 3600
    assert world.grant() is None
    world.report(run)
    assert (world.view().status, world.view().spent) == ("finished", 1)
    assert world.view().reason == "the deadline of 1970-01-01 01:00 UTC has passed"


def test_an_oversized_report_keeps_its_results_and_the_journal_has_the_rest():
    world = World(scheduled())
    run, experiment = world.start()
    results = {f"point {n}": 0.0 for n in range(5000)} | {"result": 7.0}
    events = world.report(run, results=results, notes={"log": "x" * 10**6})
    assert (experiment.state, experiment.results["result"]) == ("completed", 7)
    assert (len(experiment.results), len(experiment.notes["log"])) == (records.MAX_VALUES + 1, 2000)
    assert events[-1].outcomes[0].results == results


def test_a_restored_lab_takes_in_the_results_of_runs_that_began_after_its_backup():
    world = World(scheduled(max_running=2), slots=3)
    world.start()
    backup, reports = list(world.journal), []
    for _ in range(2):
        run, experiment = world.start()
        world.report(run)
        outcome = ev.Outcome(experiment=experiment.id, results={"result": 1.0}, parameters=experiment.parameters)
        reports.append((run, [outcome]))

    def report(run, outcomes, campaign="bowl"):
        world.do(lambda lab, now: runs.report(lab, run, outcomes, now, campaign, 1))
        return runs.recognised(world.lab, run, outcomes)

    world.journal = list(backup)
    world.restart()
    assert (report("elsewhere", reports[1][1]), world.view().counts) == (False, {"proposed": 1, "running": 1})
    world.do(recovery.restored)
    assert (world.view().status, world.view().needs_operator, world.view().counts) == ("paused", True, {"unknown": 2})
    assert not report("other", reports[1][1], "another campaign")
    assert [report(*late) for late in reports * 2] == [True] * 4
    assert [(e.origin, e.state) for e in world.lab.experiments.values()] == [
        ("model", "unknown"),
        ("model", "completed"),
        ("recovered", "completed"),
    ]
