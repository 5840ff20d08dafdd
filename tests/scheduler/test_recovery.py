"""The journal, the planner or the leader fails, and the lab carries on."""

import asyncio
import contextlib
import threading

import pytest
import redis

from labtide import Client, Refused, Unavailable
from labtide_campaign.home import Home
from labtide_instruments import Agent
from labtide_protos.v1 import instrument_pb2 as pb
from labtide_scheduler import host, planning_desk
from labtide_scheduler.core import decisions
from labtide_scheduler.host import Host, Settings, take_over
from labtide_scheduler.journal import Deposed, InUse
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, TestLab, until
from tests.support.servers import RedisServer


def completed(lab, name="bowl"):
    return [e.id for e in lab.finish(name) if e.state == "completed"]


def names_in(requests):
    return {request.campaign.name for request in requests}


def test_on_a_full_disk_nothing_is_acknowledged_and_work_resumes_with_room(lab):
    engine = lab.host.scheduler.engine

    def limit(pages):
        engine._writer.submit(lambda: engine._journal._writer.execute(f"PRAGMA max_page_count = {pages}")).result()

    lab.client.submit(scheduled(budget=10))
    limit(1)
    bench = lab.connect(Bench())
    with pytest.raises(Unavailable, match="disk is full"):
        lab.client.submit(scheduled("large", description="words " * 1500))
    limit(10**6)
    until(lambda: len(bench.done) == 10 and not engine.failure)
    assert completed(lab) == [e.id for e in bench.done]
    assert [c.name for c in lab.client.status().campaigns] == ["bowl"]


def test_after_redis_restarts_the_leader_has_its_lease_again_but_only_on_a_durable_redis(tmp_path, redis_server):
    with RedisServer(tmp_path) as server, TestLab(tmp_path / "home", server.url) as lab:
        engine = lab.host.scheduler.engine
        lab.client.submit(scheduled(budget=12))
        bench = lab.connect(Bench(duration=0.05))
        until(lambda: len(bench.done) >= 2)
        server.kill()
        until(lambda: engine.failure)
        server.start("--appendfsync", "no")
        until(lambda: "appendfsync always" in engine.failure)
        with redis.Redis.from_url(server.url) as connection:
            connection.delete("labtide:lease")
            connection.config_set("appendfsync", "always")
            until(lambda: connection.exists("labtide:lease") and not engine.failure)
        with pytest.raises(InUse), Host(Settings(Home(lab.home), server.url)):
            pass
        assert completed(lab) == [e.id for e in bench.done]


def test_a_leader_that_wakes_after_a_takeover_starts_nothing_and_its_callers_find_the_new_one(tmp_path, redis_url):
    with contextlib.ExitStack() as stack:
        old = stack.enter_context(TestLab(tmp_path / "home", redis_url))
        old.client.submit(scheduled())
        connection = old.stub.Register(pb.RegisterRequest(name="bench", kind="bench")).connection
        grant = old.stub.Claim(pb.ClaimRequest(connection=connection)).grant
        journal = old.host.scheduler.engine._journal
        journal._closing.set()  # as frozen, it neither renews its lease nor learns that it has lost it
        journal._renewing.join()
        journal._redis.delete("labtide:lease")
        new = stack.enter_context(TestLab(old.home, redis_url))

        with pytest.raises(Exception, match="has taken over"):
            old.stub.Start(pb.StartRequest(connection=connection, run=grant.run))
        with pytest.raises(Deposed):
            until(lambda: old.host.wait(0))
        addresses = [old.host.address, new.host.address]
        new.host.spawn(Agent(bench := Bench(), addresses, old.home).serve())
        assert completed(new) == [e.id for e in bench.done]
        old.close()
        assert Home(old.home).address() == new.host.address
        with Client(addresses, home=old.home) as client:
            assert client.status().campaigns[0].spent == 6


def test_a_standby_that_controllers_would_not_trust_is_refused(tmp_path, redis_url, monkeypatch):
    monkeypatch.setattr(host, "_LEASE_OUTLIVED", 0)
    with contextlib.ExitStack() as stack:
        stack.enter_context(TestLab(tmp_path / "one", redis_url))
        with pytest.raises(Refused, match="copy the folder `access`"):
            take_over(Settings(Home(tmp_path / "two"), redis_url), stack)


def test_a_campaign_that_kills_the_planner_is_set_aside_and_the_others_finish(lab):
    plan, gate = lab.workers.plan, threading.Event()

    async def mortal(planner, requests):
        await asyncio.to_thread(gate.wait)  # so that they share a batch
        if "deadly" in names_in(requests):
            raise ConnectionError("the actor died")
        return await plan(planner, requests)

    lab.workers.plan = mortal
    for name in ("a", "b", "deadly", "c"):
        lab.client.submit(scheduled(name))
    gate.set()
    lab.connect(Bench())
    assert [len(completed(lab, name)) for name in "abc"] == [6] * 3
    until(lambda: lab.view("deadly").needs_operator)
    assert (lab.view("deadly").status, "set aside: the planner died" in lab.view("deadly").reason) == ("paused", True)
    lab.workers.plan = plan
    lab.client.resume("deadly")
    assert len(completed(lab, "deadly")) == 6


@pytest.mark.parametrize("broken", ["decide", "commit"])
def test_a_campaign_that_breaks_the_schedulers_own_code_is_set_aside(lab, monkeypatch, broken):
    working = getattr(decisions, broken)

    def breaking(first, second, *rest):
        if (first.name if broken == "decide" else second.request.campaign.name) == "odd":
            raise ZeroDivisionError("a bug")
        return working(first, second, *rest)

    monkeypatch.setattr(decisions, broken, breaking)
    lab.client.submit(scheduled("odd"))
    lab.client.submit(scheduled())
    lab.connect(Bench())
    assert len(completed(lab)) == 6
    assert "set aside: ZeroDivisionError: a bug" in lab.view("odd").reason


def test_a_planner_that_hangs_is_restarted(lab, monkeypatch):
    monkeypatch.setitem(planning_desk.PATIENCE, False, 0.05)
    plan = lab.workers.plan

    def restart(planner):
        planning_desk.PATIENCE[False] = 60
        lab.workers.plan = plan

    lab.workers.plan, lab.workers.restart = lambda *_: asyncio.Event().wait(), restart
    lab.client.submit(scheduled())
    lab.connect(Bench())
    assert len(completed(lab)) == 6


@pytest.mark.parametrize("foreseen", [True, False])
def test_ten_small_campaigns_finish_while_a_large_one_is_being_planned(lab, monkeypatch, foreseen):
    """The large one's plan never comes, so no pace is needed to tell."""
    monkeypatch.setattr(planning_desk, "HELD_UP", 60 if foreseen else 0.1)
    plan, locks, stuck = lab.workers.plan, [asyncio.Lock(), asyncio.Lock()], []

    async def one_at_a_time(planner, requests):
        async with locks[planner]:
            if "large" in names_in(requests):
                stuck.append((planner, len(requests)))
                await asyncio.Event().wait()
            return await plan(planner, requests)

    lab.workers.plan = one_at_a_time
    rows = [{"x": n / 1000, "y": n % 37 / 37, "a": n % 11, "b": n % 13} for n in range(1000 if foreseen else 5)]
    lab.client.submit(scheduled("large", objectives={"a": "maximize", "b": "minimize"}, earlier=rows))
    until(lambda: stuck)
    for n in range(10):
        lab.client.submit(scheduled(f"small-{n}", budget=4))
    lab.connect(Bench(slots=10))
    assert [len(completed(lab, f"small-{n}")) for n in range(10)] == [4] * 10
    assert stuck == [(1 if foreseen else 0, 1)]
