import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from labtide import Campaign, InvalidInput
from labtide_campaign.constraints import IngredientLimit, parse
from labtide_campaign.schema import Section
from tests.support.labs import EXAMPLES

DOCS = EXAMPLES.parent / "docs"
BASE = {"parameters": "{t: {range: [80, 120]}, s: {choices: [THF, DMF]}}", "objectives": "{yield: {goal: maximize}}"}


def load(text="", **keys):
    Path("my.yaml").write_text(text or "".join(f"{key}: {value}\n" for key, value in (BASE | keys).items()))
    return Campaign.load("my.yaml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameters": "{t: {range: [120, 80]}}"}, "parameters.t: range [120, 80] has its larger end first"),
        ({"parameters": "{t: {rnage: [1, 2]}}"}, "parameters.t: unknown key 'rnage'; did you mean 'range'?"),
        ({"parameters": "{t: {range: [0, 1], log: true}}"}, "parameters.t: log needs a range or levels above 0"),
        ({"parameters": "{t: {range: [0, 1], step: 2}}"}, "parameters.t: step 2 is wider than range [0, 1]"),
        ({"parameters": "{t: {range: [0, hot]}}"}, "parameters.t.range[1]: input should be a valid number"),
        ({"parameters": "{t: {range: [0, inf]}}"}, "parameters.t.range[1]: input should be a finite number"),
        ({"parameters": "{t: {levels: [1, 1.0]}}"}, "parameters.t: 1.0 is listed 2 times"),
        ({"parameters": "{t: [1, 2]}"}, "parameters.t: say what kind it is"),
        ({"parameters": "{t: {range: [0, 1], shared: true}}"}, "parameters.t: shared needs plate_size"),
        ({"parameters": "{s: {choices: {a: {smiles: C}, b: {}}}}"}, "parameters.s: either every choice has smiles"),
        ({"objectives": "{yield: {goal: most}}"}, "objectives.yield.goal: input should be 'maximize'"),
        ({"objectives": "{pH: {goal: match}}"}, "objectives.pH: value goes with goal: match"),
        ({"objectives": "{a: {goal: maximize, weight: 1}}"}, "objectives.a: a weight needs bounds"),
        ({"objectives": "{t: maximize}"}, "'t' is used twice"),
        ({"objectives": ""}, "objectives: is required"),
        ({"budgett": 3}, "unknown key 'budgett'; did you mean 'budget'?"),
        ({"budget": -3}, "budget: input should be greater than or equal to 1, but found '-3'"),
        ({"llm": "{url: 'http://127.0.0.1'}"}, "llm: unknown key 'url'"),
        ({"llm": "{timeout: soon}"}, "llm.timeout: 'soon' is not a duration"),
        ({"advice": "[{where: {s: TFH}}]"}, "advice: s: unknown choice 'TFH'; did you mean 'THF'?"),
        ({"advice": "[{where: {t: 300}}]"}, "advice[0].where: t: 300 is outside its values (80 to 120)"),
        ({"advice": "[{where: {t: [90, 100]}}]"}, "advice: t: it is numeric, so write a number, {range"),
        ({"advice": "[{where: {t: 90}, confidence: 7}]"}, "advice[0].confidence: input should be less than"),
        ({"forbid": "[{temp: 90}]"}, "forbid: unknown parameter 'temp'"),
        ({"constraints": "[t * t <= 4]"}, "constraints[0]: 't * t <= 4': it must be linear"),
        ({"constraints": "[t <= 99, tt <= 4]"}, "constraints[1]: 'tt <= 4': unknown name 'tt'; did you mean 't'?"),
        ({"constraints": "[\"open('x', 'w') <= 1\"]"}, "constraints[0]: \"open('x', 'w') <= 1\": it must be linear"),
        ({"constraints": "[s <= 1]"}, "constraints[0]: s has choices"),
        ({"constraints": "[yield <= t]"}, "constraints[0]: 'yield <= t' mixes parameters with results"),
        ({"candidates": "nowhere.csv"}, "candidates: nowhere.csv: No such file"),
        ({"candidates": "[{t: 90, s: THF}, {t: 900, s: THF}]"}, "candidates: row 2, column t: 900.0 is not among"),
        ({"stop": "{target: {purity: 9}}"}, "stop.target: 'purity' is not an objective"),
        ({"stop": "{deadline: 5}"}, "stop.deadline: '5' is not a time"),
        ({"plate_size": 8, "max_running": 12}, "max_running: 12 is not a whole number of plates of 8"),
        ({"workflow": "[a, b]", "instrument": "a"}, "give instrument or workflow, not both"),
        ({"workflow": "[{kind: a, max_waiting: 1}, b]"}, "workflow[0].max_waiting: no sample waits for the first"),
        ({"workflow": "[a, {kind: b, secure_next: true}]"}, "workflow[1].secure_next: it needs a next step"),
        ({"workflow": "[{kind: a, secure_next: true}, person]"}, "workflow[0].secure_next: it needs a next step"),
        ({"workflow": "[{kind: a, parameters: [tt]}]"}, "workflow[0].parameters: unknown parameter 'tt'"),
        ({"workflow": "[{kind: a, parameters: [t]}]"}, "workflow: no step is given s"),
        ({"controls": "[{parameters: {t: 90}, expect: {yield: [1, 2]}}]"}, "controls[0].parameters: s has no value"),
        ({"controls": "[{parameters: {t: 9, s: THF}, expect: {yield: [1, 2]}}]"}, "controls[0].parameters: t 9.0 is"),
        ({"controls": "[{parameters: {t: 90, s: THF}, expect: {pH: [1, 2]}}]"}, "controls[0].expect: unknown result"),
        ({"approval": "yes"}, "approval: input should be 'none' or 'required'"),
    ],
)
def test_an_error_names_the_file_the_place_and_the_cause(keys, message):
    with pytest.raises(InvalidInput) as error:
        load(**keys)
    assert str(error.value).startswith(f"my.yaml: {message}")


def numbered(count, value):
    return {f"n{number}": value for number in range(count)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"parameters": numbered(100_000, {"range": [0, 1]})},
            "parameters: it has 100,000 items, and the limit is 200",
        ),
        ({"parameters": numbered(3, {"range": [0, 10**6], "step": 1})}, "more than 2,000,000 values"),
        ({"parameters": {"x": {"levels": [0] * 100_001}}}, "the limit is 100,000"),
        ({"parameters": {"x": {"choices": list(numbered(1001, 0))}}}, "the limit is 1,000"),
        ({"parameters": {"x": {"range": [0, 1], "description": "x" * 20_001}}}, "at most 20000 characters"),
        ({"objectives": numbered(7, "maximize")}, "the limit is 6"),
        ({"measurements": list(numbered(201, 0))}, "the limit is 200"),
        ({"constraints": ["x <= 1"] * 201}, "the limit is 200"),
        ({"forbid": [{"x": 1}] * 1001}, "the limit is 1,000"),
        ({"workflow": ["bench"] * 21}, "the limit is 20"),
        ({"candidates": {"x": [0] * 200_001}}, "more than 200,000 rows"),
        (
            {"parameters": numbered(101, {"range": [0, 1]}), "candidates": numbered(101, [0] * 100_000)},
            "10,000,000 cells",
        ),
        ({"related": {"x": [0] * 10_001, "y": [0] * 10_001}}, "more than 10,000 results"),
    ],
)
def test_a_campaign_past_a_limit_is_refused_with_that_limit(keys, message):
    with pytest.raises(InvalidInput, match=message):
        Campaign.from_document({"parameters": {"x": {"range": [0, 1]}}, "objectives": {"y": "maximize"}} | keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budget: 1\nbudget: 2\n", "line 2: 'budget' is given twice"),
        ("a: [1\nb: 2\n", "line 2: not valid YAML"),
        ("# nothing\n", "expected keys such as name"),
        ("a: &a [*a]\n", "it is nested too deeply"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)),
            "it holds more than",
        ),
    ],
)
def test_broken_yaml_is_refused(text, message):
    with pytest.raises(InvalidInput, match=f"^my.yaml: {message}"):
        load(text)


def test_values_get_their_declared_types():
    campaign = load(
        parameters="{s: {choices: [None, NA, no, 01, 1, 1.50]}, load: {range: [1e-3, 0.1], log: true}}",
        instrument="{kind: reactor, settings: {volume: 2, rate: 1e-3, vial: '2', rack: 07, stir: true}}",
        llm="{timeout: 2m, wait: auto}",
        advice="[{where: {s: 01, load: 1e-2}}]",
    )
    assert campaign.name == "my"
    assert list(campaign.parameters["s"].choices) == ["None", "NA", "no", "01", "1", "1.50"]
    assert campaign.parameters["load"].range == (0.001, 0.1)
    assert (
        json.dumps(campaign.instrument.settings)
        == '{"volume": 2, "rate": 0.001, "vial": "2", "rack": "07", "stir": true}'
    )
    assert (campaign.llm.timeout, campaign.llm.wait) == (120, None)
    assert (campaign.advice[0].where["s"].choices, campaign.advice[0].where["load"].value) == (["01"], 0.01)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_editors_save_it(encoding):
    text = "parameters:\r\n  t: {range: [0, 9], unit: °C}\r\nobjectives:\r\n  größe: Maximise\r\n"
    Path("my.yaml").write_bytes(text.encode(encoding))
    campaign = Campaign.load("my.yaml")
    assert (campaign.parameters["t"].unit, campaign.objectives["größe"].goal) == ("°C", "maximize")


def test_constraints_are_read_as_linear_forms():
    names = ["yield", "flow rate", "a", "a-b"]
    low, high = parse("1 < (flow rate - 2 * a) / 4 + a-b <= 3 + yield", names)
    assert (low.coefficients, low.bound, low.strict) == ({"flow rate": -0.25, "a": 0.5, "a-b": -1}, -1, True)
    assert (high.coefficients, high.bound) == ({"flow rate": 0.25, "a": -0.5, "a-b": 1, "yield": -1}, 3)
    assert parse("a = 1e-1", names)[0].equality
    assert parse("ingredients(a, flow rate) <= 1", names) == [
        IngredientLimit("ingredients(a, flow rate) <= 1", ("a", "flow rate"), 1)
    ]


def test_a_document_can_not_make_its_reader_open_a_file():
    Path("pool.csv").write_text("t,s\n90,THF\n")
    document = load().document() | {"candidates": "pool.csv"}
    assert len(Campaign.model_validate(document).space.candidates) == 1
    with pytest.raises(InvalidInput, match="must carry its rows"):
        Campaign.from_document(document)


def test_a_copy_has_its_own_space():
    campaign = load()
    assert campaign.space.axes["t"].high == 120
    assert campaign.model_copy(update={"parameters": {"t": {"range": [0, 1]}}}).space.axes["t"].high == 1


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_an_example_survives_the_wire_and_meets_the_schema(path):
    campaign = Campaign.load(path)
    again = Campaign.from_document(json.loads(json.dumps(campaign.document())))
    assert (again, again.digest) == (campaign, campaign.digest)
    schema = json.loads((DOCS / "campaign.schema.json").read_text())
    jsonschema.validate(json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str)), schema)


def test_the_published_schema_is_current():
    schema = json.loads((DOCS / "campaign.schema.json").read_text())
    assert schema == Campaign.model_json_schema()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"parameters": {"t": {"rnage": [0, 1]}}, "objectives": {"y": "maximize"}}, schema)


def test_the_reference_page_has_every_key():
    page = (DOCS / "campaign-file.md").read_text()
    assert [key for section in Section.__subclasses__() for key in section.model_fields if f"`{key}" not in page] == []
