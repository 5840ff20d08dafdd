import asyncio
import threading
from pathlib import Path

import pytest

from labtide_instruments import Agent, Cancelled, Fault, Infeasible, Instrument
from tests.support.campaigns import scheduled
from tests.support.labs import Program, until


class Heater(Instrument):
    """Keeps a diary. Each run takes the next verdict, and so does each safe state while there are any."""

    kind = "bench"

    def __init__(self, *verdicts, safe=()):
        self.verdicts, self.safe, self.diary = list(verdicts), list(safe), []

    def run(self, experiment):
        self.diary.append("run")
        if (verdict := self.verdicts.pop(0)) is Cancelled:
            until(lambda: experiment.cancelled)
        if verdict:
            raise verdict
        return {"result": 1}

    def safe_state(self):
        self.diary.append("safe")
        if self.safe and (failure := self.safe.pop(0)):
            raise failure


def test_the_safe_state_comes_at_start_after_trouble_and_at_exit(lab):
    lab.client.submit(scheduled(budget=4))
    driver = Heater(None, Fault("no vial", retry=True), None, Infeasible("clogged"), Cancelled)
    with lab.host.running(Agent(driver, lab.host.address, lab.home).serve()):
        until(lambda: not driver.verdicts)
        lab.client.cancel("bowl")
        until(lambda: lab.client.status().instruments[0].state == "idle")
    until(lambda: len(driver.diary) == 10)
    assert " ".join(driver.diary) == "safe run run safe run run safe run safe safe"


def test_a_safe_state_that_fails_holds_the_instrument_and_comes_again_before_the_next_run(lab):
    lab.client.submit(scheduled(budget=1))
    driver = lab.connect(Heater(Fault("no vial", retry=True), None, safe=[None, OSError("valve"), OSError("again")]))
    for reason in ("no vial; the safe state wasn't reached: OSError: valve", "wasn't reached: OSError: again"):
        until(lambda reason=reason: any(reason in i.reason for i in lab.client.status().instruments))
        lab.client.release("bench")
    assert lab.finish()[-1].state == "completed"
    assert " ".join(driver.diary) == "safe run safe safe safe run"


async def test_a_controller_that_cannot_reach_its_safe_state_does_not_start(lab):
    with pytest.raises(Fault, match="the safe state wasn't reached: no power"):
        await Agent(Heater(safe=[Fault("no power")]), lab.host.address, lab.home).serve()
    assert lab.client.status().instruments == []


def test_the_safe_state_never_cuts_into_another_slots_run(lab):
    class Pair(Heater):
        slots, both, go_on = 2, threading.Barrier(2), threading.Event()

        def run(self, experiment):
            if not self.go_on.is_set():
                if self.both.wait(30):
                    raise Infeasible("clogged")
                self.go_on.wait(30)
            self.diary.append("done")
            return {"result": 1}

    lab.client.submit(scheduled(budget=3, max_running=2))
    driver = lab.connect(Pair())
    until(lambda: lab.view().counts == {"infeasible": 1, "running": 2})
    assert driver.diary == ["safe"]
    driver.go_on.set()
    lab.finish()
    assert driver.diary == ["safe", "done", "safe", "done"]


def test_a_second_interrupt_abandons_the_run_and_reaches_the_safe_state(lab):
    Path("heater.py").write_text("""
import asyncio, pathlib
from labtide_instruments import Instrument

class Heater(Instrument):
    kind = "bench"

    async def run(self, experiment):
        pathlib.Path("on").touch()
        await asyncio.sleep(600)

    async def safe_state(self):
        pathlib.Path("on").unlink(missing_ok=True)
""")
    lab.client.submit(scheduled())
    with Program("heater:Heater", program="labtide-instrument") as agent:
        until(Path("on").exists)
        agent.interrupt()
        agent.said("finishing what is running")
        agent.interrupt()
        assert (agent.wait(), Path("on").exists()) == (1, False)


async def test_a_recovery_gets_what_was_remembered_and_comes_before_the_safe_state(lab):
    class Queued(Heater):
        async def run(self, experiment):
            experiment.remember(job=17)
            self.diary.append("run")
            await asyncio.sleep(600)

        def recover(self, experiments):
            self.diary.append("recover")
            return [{"result": experiments[0].remembered["job"]}]

    lab.client.submit(scheduled(budget=1))
    serving = asyncio.create_task(Agent(first := Queued(), lab.host.address, lab.home).serve())
    await asyncio.to_thread(until, lambda: "run" in first.diary)
    serving.cancel()
    await asyncio.wait([serving])
    second = lab.connect(Queued())
    assert ([e.results for e in lab.finish()], second.diary) == ([{"result": 17}], ["recover", "safe"])
