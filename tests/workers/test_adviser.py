import json
import time

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labtide import InvalidInput
from labtide_workers.advice.adviser import Adviser
from labtide_workers.advice.prompt import reply_schema
from labtide_workers.advice.queries import Endpoint, Query
from labtide_workers.advice.replies import read_reply
from tests.support.campaigns import SQUARE, campaign
from tests.support.endpoints import GOOD, completion
from tests.support.labs import free_port

SPACE = campaign(SQUARE | {"s": {"choices": ["None", "NA", "no", "01", "1", "1.50"]}}, llm={"timeout": 20})


def reply(*wheres, confidence=0.7):
    return json.dumps({"regions": [{"where": where, "confidence": confidence} for where in wheres]})


@pytest.mark.parametrize(
    "wrap", ["{}", "Sure!\n```json\n{}\n```", '<think>{{"regions": []}}</think>{}', '{{"a": 1}} {}']
)
def test_a_reply_is_found_inside_prose(wrap):
    (advice,) = read_reply(wrap.format(GOOD), SPACE).advice
    assert (advice.where["x"].range, advice.confidence) == ((0.2, 0.4), 0.8)


def test_choices_in_a_reply_stay_as_written():
    where = '{"s": ["None", "NA", "no", "01", 1, 1.50], "x": null, "y": [0, 0.5]}'
    text = f'{{"regions": [{{"where": {where}, "confidence": 1}}]}}'
    (advice,) = read_reply(text, SPACE).advice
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
def test_nonsense_is_an_invalid_reply_with_its_cause(text, cause):
    answer = read_reply(text, SPACE)
    assert (answer.failure, answer.advice) == ("invalid_reply", answer.advice[:0])
    assert cause in answer.detail


def test_a_bad_region_does_not_cost_the_good_ones():
    answer = read_reply(reply({"x": 7}, {"x": 0.5}), SPACE)
    assert (answer.failure, [advice.where["x"].value for advice in answer.advice]) == (None, [0.5])


WORDS = st.sampled_from(["x", "y", "s", "range", "choices", "levels", "value", "01", "\ud800", "\x1b[2J"])
JUNK = st.recursive(
    st.none() | st.floats() | st.integers() | st.booleans() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(WORDS, JUNK, max_size=2), JUNK | st.just(0.5), JUNK)
def test_whatever_a_reply_holds_only_checked_regions_come_out(where, confidence, reason):
    answer = read_reply(
        json.dumps({"reasoning": reason, "regions": [{"where": where, "confidence": confidence, "reason": reason}]}),
        SPACE,
    )
    assert bool(answer.failure) != bool(answer.advice)
    assert all(SPACE.checked(advice) == advice and advice.reason.isprintable() for advice in answer.advice)
    assert (answer.detail + answer.reasoning).isprintable()


def test_the_schema_admits_a_reply_that_the_reader_takes():
    region = {"where": {"x": {"range": [0, 0.5]}, "y": None, "s": {"choices": ["01"]}}, "confidence": 0.5, "reason": ""}
    jsonschema.validate(answer := {"reasoning": "", "regions": [region]}, reply_schema(SPACE))
    assert read_reply(json.dumps(answer), SPACE).failure is None


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        ((429, {"error": {"code": "insufficient_quota"}}), "rate_limited"),
        ((401, {"error": {"message": "bad key"}}), "refused"),
        ((503, b"busy"), "unreachable"),
        ((200, b"<html>"), "invalid_reply"),
        ((200, {"choices": []}), "invalid_reply"),
        (completion(None), "invalid_reply"),
        (completion(None, refusal="I can't help with that."), "refused"),
    ],
)
async def test_each_failure_has_its_reason_and_is_not_retried(endpoint, answer, failure):
    endpoint.script = lambda request: answer
    assert (await Adviser(endpoint.endpoint).consult(Query(SPACE))).failure == failure
    assert len(endpoint.requests) == 1


async def test_a_query_is_abandoned_at_its_deadline(endpoint):
    endpoint.script, began = endpoint.hang, time.monotonic()
    assert (await Adviser(endpoint.endpoint).consult(Query(campaign(llm={"timeout": "200ms"})))).failure == "timeout"
    assert time.monotonic() - began < 10


async def test_a_dead_endpoint_is_unreachable():
    adviser = Adviser(Endpoint("model", f"http://127.0.0.1:{free_port()}/v1"))
    assert (await adviser.consult(Query(SPACE))).failure == "unreachable"


async def test_an_endpoint_that_takes_no_schema_is_asked_without(endpoint):
    endpoint.script = lambda request: (400, {}) if "response_format" in request else completion(GOOD)
    adviser = Adviser(endpoint.endpoint)
    assert [(await adviser.consult(Query(SPACE))).failure for _ in range(2)] == [None, None]
    assert len(endpoint.requests) == 3


async def test_openais_credentials_go_to_no_other_host(endpoint, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private-to-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: private-to-openai")
    assert (await Adviser(endpoint.endpoint).consult(Query(SPACE))).failure is None
    assert "private-to-openai" not in endpoint.headers[0]


async def test_the_key_is_sent_and_never_comes_back_in_a_reply(endpoint, monkeypatch):
    monkeypatch.setenv("LABTIDE_LLM_API_KEY", "key-for-this-endpoint")
    endpoint.script = lambda request: (401, {"error": {"message": "wrong key: key-for-this-endpoint"}})
    answer = await Adviser(endpoint.endpoint).consult(Query(SPACE))
    assert "Bearer key-for-this-endpoint" in endpoint.headers[0]
    assert "wrong key: [key]" in answer.detail


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://me:key@127.0.0.1/v1", "http://127.0.0.1/v1?key=1"])
def test_a_url_that_is_malformed_or_holds_a_key_is_refused(url):
    with pytest.raises(InvalidInput, match="URL"):
        Endpoint("model", url)
