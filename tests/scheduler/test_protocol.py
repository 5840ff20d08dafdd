"""The scheduler through its gRPC services."""

import json
import math
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from labtide import InvalidInput, NotFound, Refused, Unavailable
from labtide_protos.v1 import instrument_pb2 as pb
from labtide_protos.v1.campaign_pb2 import CampaignDocument
from labtide_protos.v1.campaign_pb2_grpc import CampaignServiceStub
from labtide_protos.v1.common_pb2 import Outcome
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, TestLab, labtide, scrape, until


def register(lab, name="bench", **fields):
    return lab.stub.Register(pb.RegisterRequest(name=name, kind="bench", **fields)).connection


def claim(lab, connection, seconds=20):
    return lab.stub.Claim(pb.ClaimRequest(connection=connection, wait_seconds=seconds)).grant


def start(lab, connection):
    grant = claim(lab, connection)
    lab.stub.Start(pb.StartRequest(connection=connection, run=grant.run))
    return grant


def report(lab, grant, result=1.0):
    outcome = Outcome(experiment=grant.tasks[0].id, results={"result": result})
    return lab.stub.Report(pb.ReportRequest(run=grant.run, outcomes=[outcome]))


def test_four_clients_submit_one_campaign(lab):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: lab.client.submit(scheduled()), range(4)))
    assert [(c.name, c.reason) for c in lab.client.status().campaigns] == [
        ("bowl", "waiting for an instrument of kind bench to connect")
    ]
    with pytest.raises(Refused):
        lab.client.submit(scheduled(seed=1))
    with pytest.raises(InvalidInput, match="budget: is required"):
        lab.client.submit(scheduled("other", budget=None))
    with pytest.raises(InvalidInput, match="infeasible"):
        lab.client.submit(scheduled("other", constraints=["x + y >= 3"]))
    with pytest.raises(NotFound, match="did you mean 'bowl'"):
        lab.client.pause("bowls")


def test_values_reach_a_driver_and_come_back_as_declared(lab, tmp_path):
    choices = ["None", "NA", "no", "01", "1"]
    parameters = {"y": {"levels": [0.3]}, "x": {"levels": [0]}, "s": {"choices": choices}}
    settings = {"volume": 2, "rate": 2.0, "stir": False, "rack": "07"}
    lab.client.submit(scheduled(parameters=parameters, instrument={"kind": "bench", "settings": settings}))
    bench = lab.connect(Bench())
    lab.finish()
    lab.close()
    with TestLab(lab.home) as again:
        for experiments in (bench.done, again.client.experiments("bowl")):
            assert sorted(repr(sorted(e.parameters.items())) for e in experiments) == sorted(
                repr([("s", s), ("x", 0), ("y", 0.3)]) for s in choices
            )
        assert again.view().reason == "the space is exhausted"
    assert repr(sorted(bench.done[0].settings.items())) == repr(sorted(settings.items()))


def test_a_lost_grant_is_not_stranded_and_can_not_be_started_later(lab):
    lab.client.submit(scheduled())
    connection = register(lab)
    lost, second = claim(lab, connection), start(lab, connection)
    assert lost.tasks == second.tasks
    with pytest.raises(grpc.RpcError) as error:
        lab.stub.Start(pb.StartRequest(connection=connection, run=lost.run))
    assert error.value.code() is grpc.StatusCode.FAILED_PRECONDITION


def test_a_claim_that_times_out_just_as_work_is_granted_strands_nothing(lab, monkeypatch):
    first, second = register(lab, "first"), register(lab, "second")
    journal, gave_up = lab.host.scheduler.engine._journal, threading.Event()
    append = journal.append

    def slow(position, entry):
        if b'"Planned"' in entry:  # the grant has been made, and its reply waits for this commit
            claiming.cancel()
            until(lambda: not lab.host.scheduler.dispatcher._queue.grants)
            gave_up.set()
        append(position, entry)

    monkeypatch.setattr(journal, "append", slow)
    claiming = lab.stub.Claim.future(pb.ClaimRequest(connection=first))
    until(lambda: lab.host.scheduler.dispatcher._claims)
    lab.client.submit(scheduled(budget=1))
    assert gave_up.wait(30)
    assert claim(lab, second).tasks[0].id == lab.client.experiments("bowl")[0].id


@pytest.mark.parametrize(("ending", "state"), [(Outcome.CANCELLED, "idle"), (Outcome.FAULTED, "held"), (None, "busy")])
def test_a_second_cancel_during_the_clean_up_is_safe_and_the_instrument_can_be_cleared(lab, ending, state):
    lab.client.submit(scheduled())
    connection = register(lab)
    grant = start(lab, connection)
    for _ in range(2):
        assert lab.client.cancel("bowl").counts == {"cancelled": 1}
        beat = pb.HeartbeatRequest(connection=connection, runs={grant.run: "rinsing"})
        assert lab.stub.Heartbeat(beat).cancel == [grant.run]
    if ending:
        lab.stub.Report(pb.ReportRequest(run=grant.run, outcomes=[Outcome(experiment=grant.tasks[0].id, state=ending)]))
    assert (lab.client.status().instruments[0].state, lab.client.release("bench").state) == (state, "idle")
    lab.client.submit(scheduled("next"))
    assert start(lab, connection).campaign == "next"


def test_four_experiments_that_are_repeated_after_a_restart_take_one_slot_in_turn(tmp_path):
    with TestLab(tmp_path) as lab:
        lab.client.submit(scheduled(max_running=4, budget=4))
        connection = register(lab, slots=4)
        lost = [start(lab, connection).tasks[0].id for _ in range(4)]
    with TestLab(tmp_path) as lab:
        connection = register(lab, slots=1)
        assert [lab.client.retry(id).state for id in lost] == ["proposed"] * 4
        for _ in lost:
            grant = start(lab, connection)
            assert not claim(lab, connection, 0.05).run
            report(lab, grant)
        assert [(e.id, e.state, e.attempts) for e in lab.finish()] == [(id, "completed", 2) for id in lost]


@pytest.mark.parametrize("key", ["candidates", "earlier", "related"])
def test_a_submitted_campaign_can_not_make_the_scheduler_read_a_file(lab, tmp_path, key):
    (table := tmp_path / "private.csv").write_text("x,y,result\n0.5,0.5,1\n")
    stub = CampaignServiceStub(lab.channel(lab.host.credentials.token))
    lab.client.submit(scheduled())
    for call in (stub.Submit, stub.Update):
        with pytest.raises(grpc.RpcError, match="must carry its rows"):
            call(CampaignDocument(json=json.dumps(scheduled().document() | {key: str(table)})))
    with pytest.raises(grpc.RpcError, match="not valid JSON"):
        stub.Submit(CampaignDocument(json="[" * 100_000))


def test_a_grant_that_is_never_started_goes_to_another_instrument(tmp_path):
    with TestLab(tmp_path, lease=0.4) as lab:
        lab.client.submit(scheduled())
        assert claim(lab, register(lab, "first")).tasks == claim(lab, register(lab, "second")).tasks


def test_a_silent_instrument_is_shown_others_go_on_and_its_late_result_is_kept_once(tmp_path, caplog):
    with TestLab(tmp_path, lease=1) as lab:
        lab.client.submit(scheduled())
        connection, grant_time = register(lab, "quiet"), time.time()
        grant = start(lab, connection)
        bench = lab.connect(Bench())
        until(lambda: lab.view().counts == {"completed": 5, "unknown": 1})
        view = lab.client.status()
        assert [(e.id, e.detail) for e in view.unknown] == [(grant.tasks[0].id, "no heartbeat from quiet for 1 s")]
        assert (view.instruments[0].state, view.campaigns[0].needs_operator) == ("silent", False)
        assert grant_time <= view.instruments[0].since <= time.time() - 1
        assert re.search(
            r"quiet +silent +for \d+ s: its controller isn't calling", labtide("status", "--home", tmp_path).stdout
        )
        assert f"experiment {grant.tasks[0].id} is unknown" in caplog.text
        assert scrape(lab.host.page_url + "metrics", tmp_path)["labtide_instruments", "silent"] == 1
        lab.stub.Heartbeat(pb.HeartbeatRequest(connection=connection, runs={grant.run: "rinsing"}))
        assert lab.client.status().instruments[0].progress == "rinsing"
        assert report(lab, grant).recognised and report(lab, grant).recognised
        assert (lab.view().counts, lab.view().status, len(bench.done)) == ({"completed": 6}, "finished", 5)


def test_a_restart_keeps_running_work_and_continues_the_opening(tmp_path, store):
    with TestLab(tmp_path, store) as lab:
        lab.client.submit(scheduled(max_running=2))
        connection = register(lab, slots=2)
        grants = [start(lab, connection), start(lab, connection)]
    with TestLab(tmp_path, store) as lab:
        assert lab.view().counts == {"running": 2}
        lab.stub.Start(pb.StartRequest(connection=connection, run=grants[0].run))
        for grant in grants:
            report(lab, grant)
        bench = lab.connect(Bench())
        experiments = lab.finish()
        assert (len(bench.done), len({tuple(e.parameters.values()) for e in experiments})) == (4, 6)


def test_a_result_of_nan_is_journalled_and_holds_the_instrument_until_released(lab):
    lab.client.submit(scheduled())
    connection = register(lab)
    report(lab, start(lab, connection), math.nan)
    assert not claim(lab, connection, 0.3).run
    lab.close()
    with TestLab(lab.home) as again:
        faulted = again.client.experiments("bowl")[0]
        assert (faulted.notes, faulted.detail) == ({"result": "nan"}, "invalid result: result is nan")
        assert again.client.release("bench").state == "idle"
        assert claim(again, connection).run


@pytest.mark.parametrize("written", [False, True])
def test_nothing_is_acknowledged_while_the_journal_fails_and_work_resumes_by_itself(lab, monkeypatch, written):
    lab.client.submit(scheduled(budget=10))
    bench = lab.connect(Bench(duration=0.05))
    until(lambda: len(bench.done) >= 2)
    journal = lab.host.scheduler.engine._journal
    append, failures = journal.append, []

    def failing(position, entry):
        if written and not failures:
            append(position, entry)
        failures.append(len(bench.done))
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", failing)
        until(lambda: failures)
        with pytest.raises(Unavailable, match="No space left"):
            lab.client.submit(scheduled("refused"))
        time.sleep(1.2)
        assert len(bench.done) <= failures[0] + 1
    until(lambda: len(bench.done) == 10 and not lab.host.scheduler.engine.failure)
    assert [e.state for e in lab.finish()] == ["completed"] * 10
    assert len({e.id for e in bench.done}) == len(bench.done) == 10
    assert [c.name for c in lab.client.status().campaigns] == ["bowl"]
    assert scrape(lab.host.page_url + "metrics")["labtide_journal_failures_total"] >= 1


def test_a_planner_that_dies_is_asked_again(lab):
    plan = lab.workers.plan

    async def dying(planner, requests):
        lab.workers.plan = plan
        raise ConnectionError("the actor died")

    lab.workers.plan = dying
    lab.client.submit(scheduled())
    lab.connect(Bench())
    assert len(lab.finish()) == 6


def test_a_campaign_can_be_changed_corrected_and_explained_in_mid_run(lab):
    campaign = scheduled()
    lab.client.submit(campaign)
    lab.client.pause("bowl")
    assert [
        v.outcome for v in lab.client.import_results("bowl", [{"x": 2, "y": 0, "result": -3}, {"x": 0, "y": 0}])
    ] == ["imported", "skipped"]
    assert lab.client.advise("bowl", {"x": 0.3}, 0.9, by="chemist").advice[0].where == "x 0.3"
    lab.connect(Bench())
    lab.client.resume("bowl")
    last = lab.finish()[-1]
    assert last.advisers == ("chemist",)
    assert lab.client.correct(last.id.lower(), {"result": 5}, "misread").detail == "corrected: misread"
    assert lab.view().best.id == last.id
    assert lab.client.retract(last.id).state == "retracted"
    assert lab.view().best.id != last.id

    narrower = campaign.changed(budget=9, priority=3, parameters={"x": {"range": [0.8, 1]}, "y": {"range": [0, 1]}})
    assert lab.client.update(narrower).status == "running"
    assert [e.parameters["x"] >= 0.8 for e in lab.finish()[7:]] == [True] * 3
    assert lab.client.campaign("bowl") == narrower
    assert sum(lab.client.explain("bowl")["result"].importance.values()) == pytest.approx(1)
    estimate = lab.client.predict("bowl", [{"x": 0.3, "y": 0.7}])[0].results["result"]
    assert estimate.low < estimate.mean < estimate.high


def test_plates_go_to_an_instrument_whole(lab):
    parameters = {"x": {"range": [0, 1], "shared": True}, "y": {"range": [0, 1]}}
    lab.client.submit(scheduled(parameters=parameters, plate_size=6, budget=16, max_running=12))
    bench = lab.connect(Bench(slots=2))
    lab.finish()
    plates = {}
    for experiment in bench.done:
        plates.setdefault(experiment.plate, []).append(experiment)
    wells = sorted(" ".join(e.well for e in plate) for plate in plates.values())
    assert wells == ["A1 A2 A3 B1", "A1 A2 A3 B1 B2 B3", "A1 A2 A3 B1 B2 B3"]
    assert all(len({e.parameters["x"] for e in plate}) == 1 for plate in plates.values())
