import os
import pty
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from labtide_instruments import Experiment, Fault, load_driver
from labtide_instruments.contract import DriverContract
from tests.support.devices import ENDLESS, EXAMPLES, GOOD, Oven, assert_runs_a_campaign, documented, reactions
from tests.support.labs import until

SIMULATION = r"""
spec: "1.1"
devices:
  oven:
    eom: {GPIB INSTR: {q: "\n", r: "\n"}}
    error:
      error_queue: [{q: "SYST:ERR?", default: '0,"No error"', command_error: '-100,"Command error"'}]
    dialogues: [{q: "*IDN?", r: "SIM,OVEN,1,1"}, {q: OUTP ON}, {q: OUTP OFF}, {q: "STAT:DONE?", r: "1"}]
    properties:
      temperature:
        default: 20.0
        getter: {q: "MEAS:YIELD?", r: "{:.3E}"}
        setter: {q: "TEMP {:.1f}"}
        specs: {min: 20, max: 130, type: float}
      minutes: {default: 0, setter: {q: "TIME {:d}"}, specs: {type: int}}
resources:
  GPIB0::5::INSTR: {device: oven}
"""


@pytest.fixture
def oven():
    with (device := Oven()).on_a_socket() as resource:
        device.file = lambda **keys: documented("scpi.yaml", resource=resource, **keys)
        device.file()
        yield device


def simulated():
    Path("oven.yaml").write_text(SIMULATION)
    return documented("scpi.yaml", resource="GPIB0::5::INSTR", library="oven.yaml@sim", infeasible=[-100])


@pytest.mark.usefixtures("oven")
class TestOnASocket(DriverContract):
    driver, examples, slow = "scpi.yaml", EXAMPLES, ENDLESS


class TestOnPyvisaSim(DriverContract):
    examples = ((GOOD, {"yield": (60, 60)}), EXAMPLES[-1])

    def make(self):
        return load_driver(simulated())


def test_the_documented_device_runs_a_campaign(lab, oven):
    assert_runs_a_campaign(lab, "scpi.yaml")
    assert oven.values["OUTP"] == "OFF"


def test_pyvisa_sim_runs_a_campaign(lab):
    lab.client.submit(reactions())
    lab.connect(load_driver(simulated()))
    assert {e.parameters["temperature"]: e.results.get("yield") for e in lab.finish()} == {60: 60, 90: 90, 140: None}


async def test_a_serial_line_works_too():
    ours, theirs = pty.openpty()

    def talk():
        with suppress(OSError), os.fdopen(ours, "rb") as lines:
            Oven().talk(lines, lambda reply: os.write(ours, reply))

    threading.Thread(target=talk, daemon=True).start()
    file = documented("scpi.yaml", resource=f"ASRL{os.ttyname(theirs)}::INSTR", attributes={"baud_rate": 19200})
    assert await load_driver(file).run(Experiment("A", GOOD)) == {"yield": 30}
    os.close(theirs)


def test_a_cancel_switches_the_output_off(lab, oven):
    lab.client.submit(reactions(parameters={name: {"levels": [value]} for name, value in ENDLESS.items()}))
    lab.connect(load_driver("scpi.yaml"))
    until(lambda: oven.values["OUTP"] == "ON")
    lab.client.cancel("bowl")
    until(lambda: lab.client.status().instruments[0].state == "idle")
    assert oven.values["OUTP"] == "OFF"


@pytest.mark.parametrize(
    ("values", "reason"),
    [({"gas": "N2;OUTP ON"}, "could change the command"), ({"gas": "N2\nOUTP ON"}, "could change"), ({}, "lacks")],
)
async def test_nothing_is_sent_unless_every_command_can_be_composed(oven, values, reason):
    with pytest.raises(Fault, match=reason):
        await load_driver(oven.file(steps=["TEMP 30", "GAS {gas}"])).run(Experiment("A", values))
    assert oven.heard == []


async def test_nothing_is_sent_to_another_device(oven):
    with pytest.raises(Fault, match="not 'PUMP'"):
        await load_driver(oven.file(identity="PUMP")).safe_state()
    assert set(oven.heard) == {"*IDN?"}


async def test_replies_become_results_and_files_and_an_overflow_is_no_number(oven):
    oven.replies["READ?"] = '+1.5E-03,9.9E37,"dry"'
    steps = [{"wait": "{pause}ms"}, {"query": "READ?", "results": ["a", "b", "c"], "attach": "raw.txt"}]
    results = await load_driver(oven.file(steps=steps)).run(experiment := Experiment("A", {"pause": 5}))
    assert results == {"a": 0.0015, "b": "out of range (9.9E37)", "c": "dry"}
    assert experiment.files == {"raw.txt": oven.replies["READ?"].encode()}


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("TEMPO 3", 'after TEMPO 3: -113,"Undefined header"'),
        ({"query": "*IDN?", "results": "a"}, "gave 4 values, not 1"),
        ({"query": "*IDN?", "until": "1", "timeout": 0.05}, "still gave 'TEST,OVEN"),
        ({"query": "MUTE?", "timeout": 0.05}, "Timeout expired"),
    ],
)
async def test_a_step_that_fails_is_a_fault_that_is_not_retried(oven, step, reason):
    oven.errors.append('-350,"From yesterday"')
    with pytest.raises(Fault, match=reason) as fault:
        await load_driver(oven.file(steps=[step, "TEMP 30"])).run(Experiment("A", {}))
    assert (fault.value.retry, "TEMP 30" in oven.heard, "yesterday" in str(fault.value)) == (False, False, False)


async def test_a_connection_that_died_between_runs_is_opened_again(oven):
    driver = load_driver(oven.file(timeout=2))
    await driver.safe_state()
    oven.connections[0].shutdown(socket.SHUT_RDWR)
    assert await driver.run(Experiment("A", GOOD)) == {"yield": 30}
    assert oven.heard.count("OUTP ON") == 1


async def test_every_step_of_the_safe_state_is_tried(oven):
    oven.values["OUTP"] = "ON"
    with pytest.raises(Fault, match="after VENT"):
        await load_driver(oven.file(safe_state=["VENT", "OUTP OFF"])).safe_state()
    assert oven.values["OUTP"] == "OFF"
