import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from labtide_campaign.equipment import Equipment
from labtide_instruments import Agent, Fault, Infeasible, Input, Instrument
from labtide_instruments.driving import Job
from labtide_instruments.ledger import Ledger
from labtide_protos.convert import to_message
from labtide_protos.v1.instrument_pb2 import Grant
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, Program, TestLab, until

DISPENSER = """
import pathlib, time
from labtide_instruments import Instrument

class Dispenser(Instrument):
    kind = "bench"

    def run(self, experiment):
        with open("doses", "a") as doses:
            print(experiment.id, file=doses)
        while pathlib.Path("slow").exists():
            time.sleep(0.02)
        experiment.attach("log.txt", "dosed")
        return {"result": experiment.parameters["x"]}
"""


def doses():
    return Path("doses").read_text().split() if Path("doses").exists() else []


def dispenser(*options):
    Path("dispenser.py").write_text(DISPENSER)
    return Program("dispenser:Dispenser", *options, program="labtide-instrument")


class Scripted(Instrument):
    kind = "bench"

    def __init__(self, *verdicts):
        self.verdicts = list(verdicts)

    def run(self, experiment):
        if isinstance(verdict := self.verdicts.pop(0), BaseException):
            raise verdict
        return verdict


def test_each_verdict_of_a_plain_driver_is_recorded(lab):
    lab.client.submit(scheduled(budget=3))
    lab.connect(
        Scripted(
            Fault("no vial", retry=True),
            {"result": 0, "file": "a.csv", "peak": 7},
            Infeasible("clogged"),
            {"result": "2.5"},
        )
    )
    assert [(e.state, e.attempts, e.results, e.notes, e.detail) for e in lab.finish()] == [
        ("completed", 2, {"result": 0, "peak": 7}, {"file": "a.csv"}, ""),
        ("infeasible", 1, {}, {}, "clogged"),
        ("completed", 1, {"result": 2.5}, {}, ""),
    ]


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (KeyError("port"), "KeyError: 'port'"),
        (OSError("port \udcff"), "OSError: port ?"),
        (asyncio.CancelledError(), "CancelledError"),
        (SystemExit(3), "SystemExit(3)"),
        (71.0, "result is missing"),
    ],
)
def test_a_driver_that_misbehaves_holds_its_instrument(lab, verdict, reason, caplog):
    caplog.set_level("CRITICAL")  # pytest's workers can't pass on a log that has a lone surrogate
    lab.client.submit(scheduled())
    lab.connect(Scripted(verdict))
    until(lambda: lab.view().needs_operator)
    assert reason in lab.view().reason


async def test_the_controller_checks_hardware_limits_for_itself():
    driver, grant = Scripted(), to_message(Grant, {"run": "r", "tasks": [{"id": "A", "parameters": {"t": 200}}]})
    (outcome,) = (await Job(grant).run(driver, Equipment("r", "r", inputs={"t": Input(maximum=120)}))).outcomes
    assert (outcome.detail, outcome.retry) == (
        "refused by the controller: t 200 is over the hardware limit of 120",
        False,
    )


def test_cancelling_reaches_the_driver_and_leaves_the_instrument_idle(lab):
    lab.client.submit(scheduled())
    lab.connect(Bench(duration=600))
    until(lambda: any(instrument.progress for instrument in lab.client.status().instruments))
    lab.client.cancel("bowl")
    lab.client.cancel("bowl")
    until(lambda: lab.client.status().instruments[0].state == "idle")
    assert lab.view().counts == {"cancelled": 1}


def test_a_step_gets_the_earlier_steps_results_and_its_files_are_kept(lab):
    class Maker(Instrument):
        kind = "maker"

        def run(self, experiment):
            Path("log.txt").write_text("made")
            experiment.attach("log.txt")
            return {"mass": 2.5, "vial": "07b"}

    class Meter(Instrument):
        kind = "meter"

        def run(self, experiment):
            experiment.attach("spectrum.bin", b"\0" * 5 * 2**20)
            experiment.attach("gone.raw")
            experiment.attach("a:b", "text")
            return {"result": experiment.previous["mass"] * 2, "seen": experiment.previous["vial"]}

    lab.client.submit(scheduled(instrument=None, workflow=["maker", "meter"], budget=1))
    lab.connect(Maker())
    lab.connect(Meter())
    (experiment,) = lab.finish()
    assert (experiment.state, experiment.results["result"], experiment.notes["seen"]) == ("completed", 5, "07b")
    assert "gone.raw" in experiment.notes["not attached"] and "a:b" in experiment.notes["not attached"]
    files = {file.name: lab.client.fetch(file) for file in lab.client.files("bowl")}
    assert files == {"log.txt": b"made", "spectrum.bin": b"\0" * 5 * 2**20}
    lab.client.export("bowl", "out.csv")
    assert ",maker > meter," in Path("out.csv").read_text()


def test_slots_run_at_once_and_are_never_exceeded(lab):
    class Counting(Instrument):
        kind, slots, now, most = "bench", 3, 0, 0

        async def run(self, experiment):
            self.now += 1
            self.most = max(self.most, self.now)
            await asyncio.sleep(0.3)
            self.now -= 1
            return {"result": 1}

    lab.client.submit(scheduled(budget=9, max_running=5))
    driver = lab.connect(Counting())
    lab.finish()
    assert driver.most == 3


async def test_an_error_in_one_slot_lets_the_others_finish_before_the_agent_stops(lab, monkeypatch):
    class Pair(Instrument):
        kind, slots, both = "bench", 2, asyncio.Barrier(2)

        async def run(self, experiment):
            await asyncio.sleep(0.3 * await self.both.wait())
            return {"result": 1}

    def full(*_):
        raise sqlite3.OperationalError("the disk is full")

    monkeypatch.setattr(Ledger, "forget", full)
    lab.client.submit(scheduled(budget=2, max_running=2))
    with pytest.raises(sqlite3.Error):
        await Agent(Pair(), lab.host.address, lab.home).serve()
    assert lab.view().counts == {"completed": 2}


@pytest.mark.parametrize("home", [".labtide", "a-new-disk"])
def test_an_agent_that_dies_after_dosing_never_doses_again(lab, home):
    lab.client.submit(scheduled(budget=3))
    Path("slow").touch()
    with dispenser() as first:
        until(doses)
        first.kill()
    Path("slow").unlink()
    with dispenser("--home", home, "--scheduler", lab.host.address, "--credentials", lab.credentials):
        until(lambda: lab.view().needs_operator)
        assert [e.id for e in lab.client.status().unknown] == doses()
        lab.client.settle(doses()[0], "completed", {"result": 0.5})
        assert [e.id for e in lab.finish()] == doses()


def test_a_result_outlives_both_the_scheduler_and_the_agent(tmp_path):
    Path("slow").touch()
    with dispenser() as first:
        first.said("waiting for the scheduler")
        with TestLab(tmp_path / ".labtide") as lab:
            lab.client.submit(scheduled(budget=3))
            until(doses)
        Path("slow").unlink()
        written = tmp_path / ".labtide/instruments/bench.sqlite-wal"
        until(lambda: b"dosed" in written.read_bytes())
        first.kill()
    with dispenser(), TestLab(tmp_path / ".labtide") as lab:
        assert [(e.id, e.state) for e in lab.finish()] == [(id, "completed") for id in doses()]
        assert sorted(file.experiment for file in lab.client.files("bowl")) == sorted(doses())


def test_an_agent_finds_a_restarted_scheduler_on_its_new_port(tmp_path):
    Path("slow").touch()
    with dispenser() as agent:
        with TestLab(tmp_path / ".labtide") as lab:
            lab.client.submit(scheduled(budget=3))
            until(doses)
        Path("slow").unlink()
        with TestLab(tmp_path / ".labtide") as lab:
            assert [e.id for e in lab.finish()] == doses()
        agent.interrupt()
        assert agent.wait() == 0


def test_of_two_agents_with_one_name_the_first_delivers_and_stops(lab):
    lab.client.submit(scheduled(budget=3))
    Path("slow").touch()
    with dispenser() as first:
        until(doses)
        with dispenser() as same_disk:
            assert (same_disk.wait(), "running already" in same_disk.output) == (1, True)
        with dispenser("--home", "twin", "--scheduler", lab.host.address, "--credentials", lab.credentials) as twin:
            twin.said("is connected")
            Path("slow").unlink()
            assert [(e.id, e.state) for e in lab.finish()] == [(id, "completed") for id in doses()]
            assert (first.wait(), "another controller" in first.output) == (1, True)


def test_an_interrupt_lets_the_running_experiment_finish(lab):
    lab.client.submit(scheduled())
    Path("slow").touch()
    with dispenser() as agent:
        until(doses)
        agent.interrupt()
        agent.said("finishing what is running")
        Path("slow").unlink()
        assert agent.wait() == 0
    assert (lab.view().counts["completed"], len(doses())) == (1, 1)


def test_a_result_that_this_lab_does_not_know_stays_on_disk(lab):
    grant = to_message(Grant, {"run": "elsewhere", "tasks": [{"id": "A", "parameters": {"x": 0, "y": 0}}]})
    (folder := lab.home / "instruments").mkdir()
    with closing(Ledger(folder, "bench")) as ledger:
        ledger.granted(grant)
        ledger.acting(grant.run)
    lab.client.submit(scheduled(budget=1))
    with lab.host.running(Agent(Bench(), lab.host.address, lab.home).serve()):
        lab.finish()
    with closing(Ledger(folder, "bench")) as ledger:
        assert "elsewhere" in [entry.report.run for entry in ledger.entries() if entry.report]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere:Thing"], "can't import nowhere"),
        (["json:JSONDecoder"], "no subclass of Instrument"),
        (["labtide_instruments.simulators:Replay"], "missing a required argument"),
    ],
)
def test_a_wrong_driver_is_bad_input(arguments, message):
    with Program(*arguments, program="labtide-instrument") as program:
        assert (program.wait(), message in program.output) == (2, True)
