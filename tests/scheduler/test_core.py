"""The pure core, with no process and no sleep."""

import contextlib
import random
from collections import Counter

import pytest

from labtide import LabtideError, Refused
from labtide_campaign.equipment import Equipment, Input
from labtide_campaign.experiments import Origin, State
from labtide_scheduler.core import campaigns, decisions, records, runs, sharing, views
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.step import advance
from labtide_workers.planning.requests import Plan
from tests.support.campaigns import scheduled


def plan_of(points):
    return Plan(points, [Origin.MODEL] * len(points), [{}] * len(points))


class World:
    """A lab, with a clock that moves only when told to, and random points in place of a planner."""

    def __init__(self, *submitted, slots=1):
        self.lab, self.journal, self.now, self.rng = Lab(), [], 0.0, random.Random(0)
        for campaign in submitted:
            self.do(campaigns.submit, campaign, rng=True)
        self.connection = self.register(slots=slots)

    def do(self, command, *arguments, rng=False):
        events = command(self.lab, *arguments, self.now, *[self.rng] * rng)
        self.journal.append(ev.encode(advance(self.lab, events, self.now)[0]))
        return events

    def restart(self):
        self.lab = Lab(event for entry in self.journal for event in ev.decode(entry, "journal"))

    def register(self, name="bench", accounted=(), **keys):
        connection = f"c{len(self.journal)}"
        self.do(runs.register, Equipment(name, "bench", **keys), connection, accounted)
        return connection

    def decide(self, state, replaces=()):
        count = decisions.wanted(state, self.now) + len(replaces)
        decision = decisions.decide(state, count, replaces)
        points = [{"x": self.rng.random(), "y": self.rng.random()} for _ in range(decision.request.count)]
        return decision, plan_of(points)

    def grant(self, connection=None):
        for state in self.lab.campaigns.values():
            if decisions.wanted(state, self.now):
                self.do(decisions.commit, *self.decide(state), rng=True)
        equipment = runs.connected(self.lab, connection or self.connection).equipment
        return [e.id for e in sharing.choose(self.lab, self.lab.campaigns.values(), equipment, (), self.now)]

    def start(self, connection=None):
        ids = self.grant(connection)
        self.do(runs.start, connection or self.connection, run := f"r{len(self.journal)}", ids or None)
        return run, self.lab.experiments[ids[0]]

    def report(self, run, **outcome):
        outcomes = [
            ev.Outcome(experiment=id, **outcome or {"results": {"result": 1.0}})
            for id in self.lab.runs[run].experiments
        ]
        return self.do(runs.report, run, outcomes)

    def view(self, name="bowl"):
        return views.campaign_view(self.lab, self.lab.campaigns[name], views.Live(self.now))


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
    assert world.do(runs.start, world.connection, run, None) == []
    twin = world.register()
    for connection in (world.connection, twin):
        with pytest.raises(Refused):
            world.do(runs.start, connection, run, [experiment.id])
    assert (experiment.state, experiment.attempts) == ("unknown", 1)


def test_an_unknown_experiment_holds_its_slot_but_not_its_campaign_and_a_late_result_wins():
    world = World(scheduled())
    run, lost = world.start()
    world.connection = world.register()
    with pytest.raises(Refused, match="can't take it"):
        world.start()
    assert world.view().needs_operator
    _, other = world.start(world.register("second"))
    assert other is not lost
    assert len(decisions.decide(world.lab.campaigns["bowl"], 1).request.pending) == 2
    world.do(runs.settle, ev.Outcome(experiment=lost.id, state=State.FAULTED))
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
    world.do(runs.release, "bench")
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
        world.do(runs.start, world.connection, "r", granted)
    assert world.grant() == []
    world.do(campaigns.resume, "bowl")
    assert world.grant() == granted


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
    world.do(lambda lab, now: [records.add(state.campaign, "OLD", points[1], {"result": 1}, now)])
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
    assert world.grant(world.register(**keys)) == []
    assert (world.view().reason, world.view().needs_operator) == (f"bench can't run it: {reason}", True)


def test_a_late_result_that_uses_up_budget_shortens_the_waiting_plate():
    world = World(scheduled(plate_size=2, budget=3))
    run, _ = world.start()
    world.do(runs.lose, world.lab.runs[run], "silent")
    for id in world.lab.runs[run].experiments:
        world.do(runs.settle, ev.Outcome(experiment=id, state=State.FAULTED))
    assert len(world.grant()) == 2
    world.report(run)
    world.report(world.start()[0])
    assert (world.view().status, world.view().spent) == ("finished", 3)


def test_a_plate_is_tried_again_even_if_plates_have_since_become_smaller():
    world = World(scheduled(plate_size=4))
    run, first = world.start()
    world.do(campaigns.change, scheduled(plate_size=2), rng=True)
    world.report(run, state=State.FAULTED, retry=True)
    assert (world.start()[1], first.attempts) == (first, 2)


def served(world, turns, seconds):
    names = []
    for _ in range(turns):
        run, experiment = world.start()
        names.append(experiment.campaign)
        world.now += seconds
        world.report(run)
    return names


def test_owners_share_time_evenly_however_many_campaigns_they_have():
    world = World(*(scheduled(name, owner=name[0], budget=99) for name in ("a1", "a2", "a3", "b1")))
    world.now = 1
    assert Counter(served(world, 24, 10)) == {"a1": 4, "a2": 4, "a3": 4, "b1": 12}
    world.do(campaigns.submit, scheduled("c1", owner="c", budget=99), rng=True)
    assert Counter(name[0] for name in served(world, 9, 10)) == {"a": 3, "b": 3, "c": 3}


def test_priority_goes_first_and_nobody_starves():
    names = served(World(scheduled("low", budget=99), scheduled("high", priority=2, budget=99)), 8, 1800)
    assert names[:4] == ["high"] * 4
    assert "low" in names


def test_a_deadline_stops_new_starts_and_lets_the_running_one_finish():
    world = World(scheduled(max_running=2, stop={"deadline": "1970-01-01T01:00Z"}), slots=2)
    run, _ = world.start()
    world.now = 3600
    assert world.grant() == []
    world.report(run)
    assert (world.view().status, world.view().spent) == ("finished", 1)
    assert world.view().reason == "the deadline of 1970-01-01 01:00 UTC has passed"


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_commands_keeps_the_limits_and_replays_to_the_same_state(seed):
    world = World(scheduled("a", budget=12, max_running=3), scheduled("b", budget=10, plate_size=4), slots=2)
    rng, started, kept = random.Random(seed), [], {}

    def report():
        run, kind = rng.choice(started[-4:]), rng.choice([State.COMPLETED] * 5 + [State.INFEASIBLE, State.FAULTED])
        world.report(run, state=kind, results={"result": rng.random()}, retry=rng.random() < 0.7)

    def settle():
        lost = [e.id for e in world.lab.experiments.values() if e.state is State.UNKNOWN]
        world.do(runs.settle, ev.Outcome(experiment=rng.choice(lost or ["none"]), state=State.CANCELLED))

    def reconnect():
        world.connection = world.register(slots=2, accounted=started[-1:])

    started.append(world.start()[0])
    commands = [report] * 5 + [lambda: started.append(world.start()[0])] * 5 + [settle, reconnect, world.restart]
    commands += [
        lambda: world.do(runs.release, "bench"),
        lambda: world.do(rng.choice([campaigns.pause, campaigns.resume, campaigns.resume]), rng.choice("ab")),
        lambda: (
            world.do(runs.lose, world.lab.runs[started[-1]], "silent")
            if started[-1] in world.lab.instruments["bench"].runs
            else None
        ),
    ]
    for _ in range(300):
        world.now += 1
        with contextlib.suppress(LabtideError):
            rng.choice(commands)()
        assert len(world.lab.instruments["bench"].runs) <= 2
        for state in world.lab.campaigns.values():
            assert state.spent <= state.campaign.budget
            assert len(state.running) <= state.campaign.in_flight
            for experiment in state.evidence.values():
                assert kept.setdefault(experiment.id, experiment.results) == experiment.results
        assert all(world.lab.experiments[id].state in ("completed", "infeasible") for id in kept)
    before = views.lab_view(world.lab, views.Live(world.now)), dict(world.lab.experiments)
    world.restart()
    assert (views.lab_view(world.lab, views.Live(world.now)), world.lab.experiments) == before
    assert kept
