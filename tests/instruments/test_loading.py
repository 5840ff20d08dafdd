import sys
from pathlib import Path

import pytest

from labtide_campaign.errors import InvalidInput
from labtide_instruments import Fault, Input, load_driver
from labtide_instruments.contract import DriverContract
from labtide_instruments.simulators import Synthetic
from tests.support.devices import DOCS, EXAMPLES, assert_runs_a_campaign, documented


def reactor_file(folder=Path(), keys=""):
    folder.mkdir(exist_ok=True)
    (folder / "documented.py").write_text((DOCS / "instruments.md").read_text().split("```python\n")[1].split("```")[0])
    (folder / "reactor.yaml").write_text(f"driver: documented.py:Reactor\n{keys}")
    return folder / "reactor.yaml"


class TestAPlainClass(DriverContract):
    examples = EXAMPLES

    def make(self):
        return load_driver(reactor_file())


class TestAnAsyncClassWithPlates(DriverContract):
    examples, plates = (({"a": 0, "b": 0}, {"value": (-1e-9, 1e-9)}),), True

    def make(self):
        return Synthetic(function="ackley")


def test_the_documented_contract_passes_and_catches_a_driver_that_would_dose_twice():
    documented("command.yaml", run=[sys.executable, documented("react.py")])
    exec(Path(documented("test_reactor.py")).read_text(), names := {})
    contract = names["TestReactor"]()
    contract.test_after_a_crash_it_gives_the_true_result_or_none()
    (careless := contract.make()).recover = lambda _: [Fault("lost", retry=True)]
    contract.make = lambda: careless
    with pytest.raises(AssertionError, match="lost"):
        contract.test_after_a_crash_it_gives_the_true_result_or_none()


def test_a_file_sets_up_a_class_beside_it_and_keeps_the_limits_that_it_does_not_name(lab):
    file = reactor_file(Path("elsewhere"), "name: r2\ninputs: {temperature: {maximum: 145}}")
    driver = load_driver(file, slots="2")
    assert (driver.name, driver.slots, driver.inputs["temperature"]) == ("r2", 2, Input("°C", 20, 145))
    assert_runs_a_campaign(lab, file)


def test_a_classes_arguments_have_the_types_that_they_spell():
    Path("i.yaml").write_text("driver: labtide_instruments.simulators:FlowReactor\narguments: {duration: 2.5}")
    assert load_driver("i.yaml").duration == 2.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: a", "it needs a key driver"),
        ("driver: comand", "did you mean 'command'"),
        ("driver: command\nrun: [sh]\ntimeout: 1h", "i.yaml: kind: is required"),
        ("driver: command\nkind: a\nrun: [sh]", "i.yaml: timeout: is required"),
        ("driver: command\nkind: a\nrun: sh x.sh\ntimeout: 1h", "run: input should be a valid list"),
        ("driver: command\nkind: a\nrun: [nowhere]\ntimeout: 1h", "there is no program 'nowhere'"),
        ("driver: command\nkind: a\nrun: [sh]\ntimout: 1h", "unknown key 'timout'; did you mean 'timeout'"),
        ("driver: folder\nworklist: a/w.csv\nresults: r.csv\noutputs: {y: }\ntimeout: 1", "there is no folder"),
        ("driver: folder\nworklist: w.csv\nresults: r.csv\noutputs: {y: }\ntimeout: 1\nslots: 2", "needs {id}"),
        ("driver: scpi\nresource: R\nsteps: ['MEAS?']", "write it as a query"),
        ("driver: scpi\nresource: R\nsteps: ['VOLT {v']", "steps[0].write: expected '}'"),
        ("driver: scpi\nresource: R\nsteps: [A]\ninputs: {v: {minimum: 2, maximum: 1}}", "inputs.v: the minimum 2"),
        ("driver: sila\naddress: h:1\ntimeout: 1\nsteps: [A.B]\ncertificate: no.pem", "no.pem: No such file"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(text, message):
    Path("i.yaml").write_text(text)
    with pytest.raises(InvalidInput) as error:
        load_driver("i.yaml")
    assert message in str(error.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvisa", None)
    monkeypatch.delitem(sys.modules, "labtide_instruments.drivers.scpi", raising=False)
    with pytest.raises(InvalidInput, match=r"needs Labtide's extra \[visa\]"):
        load_driver(documented("scpi.yaml"))
