"""Reads an LLM's reply. Whatever it says, the most that comes out is a few regions inside the search space."""

import json
import re
from typing import Any

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.schema import validated
from labtide_workers.advice.prompt import MOST_REGIONS
from labtide_workers.advice.queries import Failure, Reply

_MOST_STARTS = 50


def read_reply(content: str, campaign: Campaign) -> Reply:
    """Regions that don't make sense are dropped, and the first reason is kept."""
    if (reply := _find_object(content.rpartition("</think>")[2])) is None:
        return Reply(failure=Failure.INVALID_REPLY, detail=f"no JSON object with regions in {content[:120]!r}")
    advice, problems = [], []
    for region in reply["regions"][:MOST_REGIONS]:
        try:
            advice.append(campaign.checked(validated(Advice, _as_advice(region, campaign))))
        except InvalidInput as error:
            problems.append(_printable(error, 300))
    advice = [region for region in advice if region.confidence > 0]
    detail = problems[0] if problems else "" if advice else "it named no region"
    return Reply(
        advice, _printable(reply.get("reasoning") or "", 4000), None if advice else Failure.INVALID_REPLY, detail
    )


def _find_object(text: str) -> dict[str, Any] | None:
    """Models wrap JSON in prose and code fences. Numbers stay text, so that the choice 1.50 isn't changed."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    for start, _ in zip(re.finditer(r'\{\s*"', text), range(_MOST_STARTS), strict=False):
        try:
            found = decoder.raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue
        if isinstance(found.get("regions"), list):
            return dict(found)
    return None


def _as_advice(region: Any, campaign: Campaign) -> Any:
    if not isinstance(region, dict) or not isinstance(region.get("where"), dict):
        raise InvalidInput("a region has no 'where'")
    where = {name: condition for name, condition in region["where"].items() if condition is not None}
    for name, condition in where.items():
        numeric = name in campaign.parameters and campaign.parameters[name].choices is None
        if numeric and isinstance(condition, list):
            where[name] = {"range" if len(condition) == 2 else "levels": condition}
    return {
        "where": where,
        "confidence": region.get("confidence"),
        "reason": _printable(region.get("reason") or "", 500),
    }


def _printable(text: object, most: int) -> str:
    return "".join(character if character.isprintable() else " " for character in str(text)[:most])
