import asyncio

import pytest
import trustme

from labtide_instruments import Experiment, Fault, load_driver
from labtide_instruments.contract import DriverContract
from tests.support.devices import ENDLESS, EXAMPLES, GOOD, SilaReactor, assert_runs_a_campaign, documented
from tests.support.labs import free_port, until

REACT = {"command": "Reactor.React", "parameters": {"Temperature": 60, "Minutes": 30, "Stir": False}}


@pytest.fixture(autouse=True)
def reactor(_own_environment):
    with (device := SilaReactor()).serving(free_port()) as address:
        device.driver = lambda **keys: load_driver(documented("sila.yaml", address=address, **keys))
        device.driver()
        yield device


class TestOnLoopback(DriverContract):
    driver, examples, slow = "sila.yaml", EXAMPLES, ENDLESS


def test_the_documented_server_runs_a_campaign_and_a_safe_error_is_retried(lab, reactor):
    reactor.vials = 0
    assert_runs_a_campaign(lab, "sila.yaml")
    assert sorted(e.attempts for e in lab.finish()) == [1, 1, 2]
    assert ("React", 60, 30, True) in reactor.calls


async def test_properties_and_unobservable_commands_are_steps_too(reactor):
    steps = ["org.example/none/Reactor/v1.Stop", {"read": "Reactor.Vials", "results": {"vials": "Vials"}}]
    assert await reactor.driver(steps=steps).run(Experiment("A", {})) == {"vials": 99}
    assert reactor.calls == [("Stop",)]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("Reactr.Stop", "Did you mean 'Reactor'"),
        ("Reactor.Halt", "Halt"),
        ("Reactor.Vials", "is no command"),
        (REACT | {"results": {"yield": "Yeild"}}, "has no response 'Yeild'; did you mean 'Yield'"),
        (REACT | {"parameters": {"Temperature": 60, "Stir": True}}, "Missing field 'Minutes'"),
        (REACT | {"parameters": REACT["parameters"] | {"Speed": 1}}, "has no parameter 'Speed'"),
        (REACT | {"parameters": REACT["parameters"] | {"Temperature": 200}}, "Temperature: .*150"),
        (REACT | {"parameters": REACT["parameters"] | {"Minutes": "{hours}"}}, "asks for 'hours'"),
    ],
)
async def test_nothing_is_sent_unless_every_step_fits_the_servers_definition(reactor, step, reason):
    with pytest.raises(Fault, match=reason):
        await reactor.driver(steps=[REACT, step]).run(Experiment("A", {}))
    assert reactor.calls == []


async def test_a_server_with_another_certificate_gets_no_command(reactor, monkeypatch):
    monkeypatch.setattr("labtide_instruments.drivers.sila._CALL_MILLISECONDS", 500)
    trustme.CA().cert_pem.write_to_path("reactor.pem")
    with pytest.raises(Fault, match="check the address and the certificate"):
        await reactor.driver().run(Experiment("A", GOOD))
    assert reactor.calls == []


async def test_a_command_that_outlasts_its_timeout_is_never_retried(reactor):
    with pytest.raises(Fault, match=r"hadn't finished after 0\.3 s") as fault:
        await reactor.driver(timeout=0.3).run(Experiment("A", ENDLESS))
    until(lambda: reactor.calls)
    assert (fault.value.retry, len(reactor.calls)) == (False, 1)


async def test_after_a_crash_the_running_command_is_found_again(reactor):
    reactor.held = True
    running = asyncio.create_task(reactor.driver().run(first := Experiment("A", GOOD)))
    await asyncio.to_thread(until, lambda: first.status == "Reactor.React 50%")
    running.cancel()
    await asyncio.wait([running])
    recovering = asyncio.create_task(
        reactor.driver().recover([second := Experiment("A", GOOD, remembered=first.remembered)])
    )
    await asyncio.to_thread(until, lambda: second.status == "Reactor.React 50%")
    reactor.held = False
    assert (await recovering, second.files, len(reactor.calls)) == ([{"yield": 30}], {"trace.csv": b"0,1\n"}, 1)
