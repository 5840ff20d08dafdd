import contextlib
import json

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labtide import Campaign, InvalidInput, Optimizer
from labtide_scheduler.core import insights
from labtide_workers.advice import prompts, schemas
from labtide_workers.advice.budget import count_tokens
from labtide_workers.advice.replies import read_advice, read_selection
from labtide_workers.knowledge.notes import read_notes
from tests.support.campaigns import SQUARE, campaign
from tests.support.endpoints import GOOD
from tests.support.labs import EXAMPLES

SPACE = campaign(SQUARE | {"s": {"choices": ["None", "NA", "no", "01", "1", "1.50"]}})


def reply(*wheres, confidence=0.7):
    return json.dumps({"regions": [{"where": where, "confidence": confidence} for where in wheres]})


@pytest.mark.parametrize("wrap", ["{}", "Sure!\n```json\n{}\n```", '{{"a": 1}} {}'])
def test_a_reply_is_found_inside_prose(wrap):
    advice = read_advice(wrap.format(GOOD), SPACE).advice["the hill"]
    assert (advice.where["x"].range, advice.confidence) == ((0.2, 0.4), 0.8)


def test_choices_in_a_reply_stay_as_written():
    where = '{"s": ["None", "NA", "no", "01", 1, 1.50], "x": null, "y": [0, 0.5]}'
    (advice,) = read_advice(f'{{"regions": [{{"where": {where}, "confidence": 1}}]}}', SPACE).advice.values()
    assert advice.where["s"].choices == ["None", "NA", "no", "01", "1", "1.50"]
    assert (list(advice.where), advice.where["y"].range) == (["s", "y"], (0, 0.5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("I would try a higher temperature.", "no JSON object"),
        ('{"a": ' * 5000, "no JSON object"),
        (reply(), "named no region"),
        (reply({"x": 7}), "outside its values"),
        (reply({"budget": 1000}), "unknown parameter"),
        (reply({"s": "benzene"}), "unknown choice"),
        (reply({"x": float("nan")}), "not a number"),
        (reply({"x": 0.5}, confidence=90), "confidence"),
    ],
    ids=lambda value: value[:20],
)
def test_nonsense_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_advice(text, SPACE)


def test_a_bad_region_does_not_cost_the_good_ones():
    assert [advice.where["x"].value for advice in read_advice(reply({"x": 7}, {"x": 0.5}), SPACE).advice.values()] == [
        0.5
    ]


@pytest.mark.parametrize("chosen", [[1], [1, 1], [0, 1], [1, 6], [{"x": 900}, 1], "12", None])
def test_a_selection_is_enough_different_numbers_from_the_shortlist(chosen):
    assert read_selection('{"chosen": [5, "2", 1]}', 5, 2) == [4, 1]
    with pytest.raises(InvalidInput):
        read_selection(json.dumps({"chosen": chosen}), 5, 2)


WORDS = st.sampled_from(["x", "y", "s", "range", "choices", "levels", "value", "01", "\ud800", "\x1b[2J"])
JUNK = st.recursive(
    st.none() | st.floats() | st.integers() | st.booleans() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(WORDS, JUNK, max_size=2) | st.just({"x": 0.5}), JUNK | st.just(0.5), JUNK)
def test_whatever_a_reply_holds_only_checked_regions_and_plain_text_come_out(where, confidence, junk):
    region = {"name": junk, "where": where, "confidence": confidence, "reason": junk}
    note = {"kind": "finding", "text": junk, "triples": junk, "claim": {"where": where, "effect": "better"}}
    text = json.dumps({"reasoning": junk, "keywords": junk, "regions": [region], "notes": [note, junk]})
    assert all(note.text.isprintable() for note in read_notes(text, SPACE, "model"))
    with contextlib.suppress(InvalidInput):
        found = read_advice(text, SPACE)
        assert all(SPACE.checked(advice) == advice and advice.reason.isprintable() for advice in found.advice.values())
        assert "".join([found.reasoning, found.dropped, *found.keywords, *found.advice]).isprintable()


def test_the_schema_admits_a_reply_that_the_reader_takes():
    region = {
        "name": "a",
        "where": {"x": {"range": [0, 0.5]}, "y": None, "s": {"choices": ["01"]}},
        "confidence": 0.5,
        "reason": "",
    }
    jsonschema.validate(answer := {"reasoning": "", "keywords": [], "regions": [region]}, schemas.advice(SPACE))
    assert list(read_advice(json.dumps(answer), SPACE).advice) == ["a"]


@pytest.mark.parametrize("tokens", [1000, 3500])
def test_a_prompt_keeps_to_its_tokens_at_2000_results_and_has_the_best_and_the_latest(tokens):
    optimizer = Optimizer(campaign(description="A very long story. " * 1000, llm={"prompt_tokens": tokens}))
    rows = [
        {"x": x, "y": y, "result": n % 1500}
        for n, (x, y) in enumerate(np.random.default_rng(0).random((2000, 2)).tolist())
    ]
    optimizer.import_results(rows)
    system, user = (message["content"] for message in prompts.advice(insights.briefing(optimizer._state)).messages)
    assert 0.9 * tokens < count_tokens(system) + count_tokens(user) <= tokens
    assert [row[-1] for row in json.loads(user)["best_and_latest_results"][:2]] == [1499, 499]


def test_a_space_that_does_not_fit_gives_no_prompt():
    assert (
        prompts.advice(
            prompts.Briefing(Campaign.load(EXAMPLES / "direct_arylation.yaml").changed(llm={"prompt_tokens": 600}))
        )
        is None
    )
