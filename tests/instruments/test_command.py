import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

from labtide_instruments import Cancelled, Experiment, Fault, Infeasible, load_driver
from labtide_instruments.contract import DriverContract
from tests.support.devices import (
    ENDLESS,
    EXAMPLES,
    GOOD,
    assert_all_reacted,
    assert_runs_a_campaign,
    documented,
    reactions,
)
from tests.support.labs import Program, until

PLATES = """
import json, pathlib, sys, time
given = json.load(sys.stdin)
with open("doses", "a") as doses:
    print(given[0]["plate"], file=doses)
while pathlib.Path("slow").exists() or given[0]["parameters"]["minutes"] == 9999:
    time.sleep(0.02)
heats = [well["parameters"]["temperature"] for well in given]
print(json.dumps([{"infeasible": "boiled"} if heat > 130 else {"yield": heat / 2} for heat in heats]))
"""


def script(code, **keys):
    Path("script.py").write_text(code)
    return documented("command.yaml", run=[sys.executable, "-S", "script.py"], **keys)


async def run(code, experiment=None, **keys):
    return await load_driver(script(code, **keys)).run(experiment or Experiment("A", GOOD))


class TestOneExperimentAtATime(DriverContract):
    examples = EXAMPLES

    def make(self):
        return load_driver(script(Path(documented("react.py")).read_text(), slots=2))


class TestPlates(DriverContract):
    examples, slow, plates = EXAMPLES, ENDLESS, True

    def make(self):
        return load_driver(script(PLATES, safe_state=[sys.executable, "-S", "-c", "pass"]))


def test_the_documented_command_runs_a_campaign(lab):
    assert_runs_a_campaign(lab, documented("command.yaml", run=[sys.executable, documented("react.py")]))


async def test_values_reach_the_program_as_data_and_no_shell_sees_them():
    experiment = Experiment("A", {"name": "$(touch x); é", "n": 3}, {"fast": True}, previous={"mass": 0.5})
    echo = "import json, sys; print('log'); print(json.dumps({'got': sys.stdin.read(), 'attach': 'script.py'}))"
    given = json.loads((await run(echo, experiment))["got"])
    assert [given[key] for key in ("parameters", "settings", "previous")] == [
        experiment.parameters,
        {"fast": True},
        {"mass": 0.5},
    ]
    assert (experiment.files, Path("x").exists()) == ({"script.py": echo.encode()}, False)


@pytest.mark.parametrize(
    ("code", "reason", "retry", "kept"),
    [
        ("""print('{"fault": "no vial", "retry": true}')""", "no vial", True, False),
        ("""print('{"fault": "no vial", "retry": "no"}')""", "no vial", False, False),
        ("raise SystemExit('port is busy')", "ended with code 1: port is busy", False, False),
        ("""print('{"yield": 5}'); raise SystemExit(3)""", "ended with code 3", False, True),
        ("print('yield=5')", "should print a JSON object, but printed 'yield=5'", False, True),
        ("print('x' * 2**24)", "more than 16 MiB", False, True),
        ("pass", "printed nothing", False, False),
    ],
)
async def test_a_program_that_goes_wrong_is_a_fault_and_its_output_is_kept(code, reason, retry, kept):
    with pytest.raises(Fault, match=reason) as fault:
        await run(code, experiment := Experiment("A", GOOD))
    assert (fault.value.retry, "stdout.txt" in experiment.files) == (retry, kept)


async def test_a_program_may_explain_its_exit_code():
    with pytest.raises(Infeasible, match="clogged"):
        await run("""print('{"infeasible": "clogged"}'); raise SystemExit(1)""")


async def test_a_program_that_takes_too_long_is_stopped():
    with pytest.raises(Fault, match=r"took over 0\.2 s"):
        await run("import time; time.sleep(600)", timeout=0.2)


async def test_a_cancel_ends_a_stubborn_program_and_its_children():
    code = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, file=sys.stderr)
time.sleep(600)"""
    running = asyncio.create_task(run(code, experiment := Experiment("A", GOOD), grace=0.1))
    await asyncio.to_thread(until, lambda: len(experiment.status.split()) == 2)
    family = [psutil.Process(int(pid)) for pid in experiment.status.split()]
    experiment.cancelled = True
    with pytest.raises(Cancelled):
        await running
    assert all(not process.is_running() or process.status() == "zombie" for process in family)


def test_the_answer_of_a_program_that_outlived_its_controller_is_taken(lab):
    lab.client.submit(reactions(plate_size=3))
    Path("slow").touch()
    with Program(script(PLATES), program="labtide-instrument") as first:
        until(lambda: Path("doses").exists() and b"born" in (lab.home / "instruments/reactor.sqlite-wal").read_bytes())
        first.process.kill()
        first.wait()
    with Program("command.yaml", program="labtide-instrument") as second:
        try:
            second.said("is connected")
        finally:
            Path("slow").unlink()
        assert_all_reacted(lab.finish())
    assert len(Path("doses").read_text().split()) == 1
