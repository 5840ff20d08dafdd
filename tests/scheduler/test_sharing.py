"""Whose turn it is, and an operator's say in that."""

from collections import Counter

import pytest

from labtide import InvalidInput, Refused
from labtide_scheduler.core import campaigns, operating
from labtide_scheduler.core.instrument_state import InstrumentState
from tests.support.campaigns import scheduled
from tests.support.world import World

HOUR = 3600


def endless(name, **keys):
    return scheduled(name, **{"budget": 999, "owner": name[0]} | keys)


def served(world, turns, seconds):
    return [world.campaign_of(run) for run in world.simulate(lambda _: seconds, world.now + turns * seconds)]


@pytest.mark.parametrize("seconds", [10, 5 * HOUR])
def test_owners_share_time_evenly_however_many_campaigns_they_have_and_a_newcomer_starts_level(seconds):
    world = World(*map(endless, ("a1", "a2", "a3", "b1")))
    assert Counter(served(world, 24, seconds)) == {"a1": 4, "a2": 4, "a3": 4, "b1": 12}
    world.do(campaigns.submit, endless("c1"), rng=True)
    assert Counter(name[0] for name in served(world, 30, seconds)) == pytest.approx({"a": 10, "b": 10, "c": 10}, abs=1)


@pytest.mark.parametrize("slots", [1, 4])
def test_the_share_is_of_time_and_not_of_turns(slots):
    world, seconds = World(endless("a", max_running=4), endless("b", max_running=4), slots=slots), {"a": 600, "b": 60}
    used = Counter()
    for run in world.simulate(lambda run: seconds[world.campaign_of(run)], 12 * HOUR / slots):
        used[world.campaign_of(run)] += seconds[world.campaign_of(run)]
    assert used["a"] == pytest.approx(used["b"], rel=0.12)


def test_an_owner_who_has_been_away_does_not_take_over():
    world = World(endless("a"), endless("b"))
    world.do(campaigns.pause, "b")
    served(world, 50, 10)
    world.do(campaigns.resume, "b")
    assert Counter(served(world, 10, 10))["a"] >= 4


def test_time_on_another_kind_of_instrument_does_not_count():
    world = World(endless("a1", instrument="oven", max_running=5), endless("a2"), endless("b"))
    world.register("oven", kind="oven", slots=5)
    counts = Counter(served(world, 20, 10))
    assert (counts["a2"], counts["b"]) == (10, 10)


def test_priority_goes_first_and_nobody_starves():
    names = served(World(endless("low"), endless("high", priority=2)), 12, HOUR / 2)
    assert names[:4] == ["high"] * 4
    assert names.count("low") == 2


def test_a_campaign_that_names_an_instrument_shares_it_with_those_that_take_any():
    world = World(endless("a", instrument={"kind": "bench", "name": "bench"}), endless("b"))
    assert Counter(served(world, 10, 10)) == {"a": 5, "b": 5}
    world.do(campaigns.pause, "b")
    assert world.start(world.register("other")) is None


def test_a_claim_looks_at_no_more_campaigns_when_there_are_more(monkeypatch):
    looks, addressed = Counter(), InstrumentState.addressed
    for count in (3, 200):
        world = World(*(endless(f"{'abc'[n % 3]}{n}") for n in range(count)))
        with monkeypatch.context() as patch:
            patch.setattr(InstrumentState, "addressed", lambda *given, n=count: looks.update([n]) or addressed(*given))
            served(world, 20, 10)
    assert looks[200] == looks[3] > 0


def test_a_held_instrument_finishes_its_run_refuses_a_granted_start_and_works_after_its_release():
    world = World(scheduled(max_running=2), slots=2)
    (run, _), granted = world.start(), world.grant()
    world.now = 5
    world.do(operating.hold, "bench", "service", False)
    with pytest.raises(Refused):
        world.begin(granted)
    world.report(run)
    assert world.start() is None
    assert (world.instrument().state, world.instrument().reason, world.instrument().since) == ("held", "service", 5)
    with pytest.raises(Refused, match="release it first"):
        world.do(operating.hold, "bench", "", True)
    world.do(operating.release, "bench")
    assert world.start()


def test_a_draining_instrument_serves_only_samples_that_were_under_way():
    world = World(scheduled(instrument=None, workflow=["bench", "hplc"]), scheduled("own", instrument="hplc"))
    world.register("hplc", kind="hplc")
    run, early = world.start()
    world.now = 1
    world.do(operating.hold, "hplc", "", True)
    assert (world.start("hplc"), world.instrument("hplc").state) == (None, "draining")
    world.now = 2
    world.report(run)
    world.finish()
    assert world.finish("hplc") is early
    assert (world.start("hplc"), world.instrument("hplc").state) == (None, "drained")
    assert "hplc is draining" in world.view().reason


def test_a_reservation_keeps_others_off_until_its_time_and_outlives_a_restart():
    world = World(endless("a", priority=5), endless("b"))
    world.do(operating.reserve, "bench", "b", 100)
    world.restart()
    world.plan()
    assert (world.view("a").reason, world.view("a").needs_operator) == ("bench is reserved for b", False)
    assert served(world, 12, 10) == ["b"] * 10 + ["a"] * 2


def test_a_reservation_ends_with_its_campaign_or_on_request():
    world = World(endless("a"), endless("b", budget=2), endless("c", instrument="oven"))
    world.do(operating.reserve, "bench", "b", HOUR)
    with pytest.raises(Refused, match="reserved for b"):
        world.do(operating.reserve, "bench", "a", HOUR)
    assert served(world, 4, 10) == ["b", "b", "a", "a"]
    with pytest.raises(Refused, match="no step"):
        world.do(operating.reserve, "bench", "c", HOUR)
    for until in (0, float("nan"), float("inf")):
        with pytest.raises(InvalidInput, match="in the future"):
            world.do(operating.reserve, "bench", "a", until)
    world.do(operating.reserve, "bench", "a", HOUR)
    world.do(operating.reserve, "bench", "", 0)
    assert world.instrument().reserved_for == ""
