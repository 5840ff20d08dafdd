import asyncio
import time
from dataclasses import replace

import pytest

from labtide import InvalidInput
from labtide_workers.advice import prompts
from labtide_workers.advice.chat import Chat
from labtide_workers.advice.queries import Endpoint
from tests.support.campaigns import campaign
from tests.support.endpoints import GOOD, QUIRKS, completion
from tests.support.labs import free_port

PROMPT = prompts.advice(prompts.Briefing(campaign(llm={"timeout": 20})))


@pytest.mark.parametrize("provider", QUIRKS)
async def test_each_providers_ways_are_learned_once(endpoint, provider):
    endpoint.script, chat = lambda request: QUIRKS[provider](request, GOOD), Chat(endpoint.endpoint)
    first = await chat.complete(PROMPT)
    assert (first.text, first.thinking) == (GOOD, "" if provider == "OpenAI" else "thought")
    assert first.tokens == 100 if provider == "OpenAI" else first.tokens > 300
    endpoint.requests.clear()
    assert (await chat.complete(PROMPT), len(endpoint.requests)) == (first, 1)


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
    assert (await Chat(endpoint.endpoint).complete(PROMPT)).failure == failure
    assert len(endpoint.requests) == 1


async def test_a_query_is_abandoned_at_its_deadline(endpoint):
    endpoint.script, began = endpoint.hang, time.monotonic()
    assert (await Chat(endpoint.endpoint).complete(replace(PROMPT, timeout=0.2))).failure == "timeout"
    assert time.monotonic() - began < 10


async def test_a_dead_endpoint_is_unreachable():
    chat = Chat(Endpoint("model", f"http://127.0.0.1:{free_port()}/v1"))
    assert (await chat.complete(PROMPT)).failure == "unreachable"


async def test_queries_at_once_are_limited(endpoint):
    endpoint.script, chat = endpoint.hang, Chat(replace(endpoint.endpoint, concurrency=2))
    queries = asyncio.gather(*(chat.complete(PROMPT) for _ in range(5)))
    while len(endpoint.requests) < 2:
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.3)
    assert len(endpoint.requests) == 2
    endpoint.released.set()
    assert [answer.text for answer in await queries] == [GOOD] * 5


async def test_openais_credentials_go_to_no_other_host(endpoint, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private-to-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: private-to-openai")
    assert (await Chat(endpoint.endpoint).complete(PROMPT)).failure is None
    assert "private-to-openai" not in endpoint.headers[0]


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://me:key@127.0.0.1/v1", "http://127.0.0.1/v1?key=1"])
def test_a_url_that_is_malformed_or_holds_a_key_is_refused(url):
    with pytest.raises(InvalidInput, match="URL"):
        Endpoint("model", url)
