"""Tries an endpoint the way a campaign would, and says what is wrong."""

import time
from collections.abc import AsyncIterator

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, Unavailable, suggest
from labtide_workers.advice import prompts
from labtide_workers.advice.chat import Chat
from labtide_workers.advice.queries import Completion, Failure
from labtide_workers.advice.replies import read_advice

_SAMPLE = {
    "description": "Esterification of acetic acid with ethanol.",
    "parameters": {
        "temperature": {"range": [20, 80], "unit": "°C"},
        "catalyst": {"choices": ["none", "sulfuric acid"]},
    },
    "objectives": {"yield": "maximize"},
}
_HINTS = {
    Failure.TIMEOUT: "raise llm.timeout in the campaign file, or use a faster model",
    Failure.UNREACHABLE: "check that the server is running, and its host and port",
    Failure.RATE_LIMITED: "check the account's credit, or lower --llm-concurrency",
    Failure.INVALID_REPLY: "check that the URL is that of the API, which usually ends in /v1",
}


async def examine(chat: Chat, timeout: float) -> AsyncIterator[tuple[bool, str]]:
    """Findings, each with whether it is good. Nothing of the user's is sent."""
    endpoint, campaign = chat.endpoint, Campaign.model_validate(_SAMPLE | {"llm": {"timeout": timeout}})
    for prompt in (
        prompts.advice(prompts.Briefing(campaign)),
        endpoint.notes_model and prompts.notes(prompts.Briefing(campaign)),
    ):
        if not prompt:
            continue
        model, began = endpoint.model_for(prompt.purpose), time.monotonic()
        completion = await chat.complete(prompt)
        if completion.failure:
            yield False, f"{model}: {completion.failure}: {completion.detail}; {await _hint(chat, model, completion)}"
            return
        dialect = chat.dialects[model]
        habits = [
            f"format {dialect.format}",
            *["streaming"] * dialect.streams,
            *["shows its reasoning"] * bool(completion.thinking),
        ]
        yield (
            True,
            f"{model} took {time.monotonic() - began:.1f} s and {completion.tokens} tokens ({', '.join(habits)})",
        )
        if prompt.purpose == "advice":
            try:
                yield True, f"its advice is valid: {len(read_advice(completion.text, campaign).advice)} regions"
            except InvalidInput as error:
                yield False, f"its advice can't be used: {error}; try a larger model, or a server that enforces schemas"
    if endpoint.embedding_model:
        try:
            yield True, f"{endpoint.embedding_model} gives vectors of {len((await chat.embed(['ester']))[0])} numbers"
        except Unavailable as error:
            yield False, f"{error}; leave out --llm-embedding-model to embed locally"


async def _hint(chat: Chat, model: str, completion: Completion) -> str:
    if completion.failure in _HINTS:
        return _HINTS[completion.failure]
    if any(code in completion.detail for code in ("401", "403")):
        return "check the key in LABTIDE_LLM_API_KEY"
    if (known := await chat.models()) and model not in known:
        return f"the endpoint has no such model; {suggest(model, known)}"
    return "check the model's name, and that the URL ends in /v1"
