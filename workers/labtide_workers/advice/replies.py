"""Reads an LLM's replies as data. The most that comes out is checked regions, numbers of candidates, and text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.schema import validated
from labtide_campaign.text import printable
from labtide_workers.advice.schemas import MOST_REGIONS

_MOST_STARTS = 50


@dataclass(frozen=True)
class Insights:
    advice: dict[str, Advice]
    """By the name of the hypothesis."""
    reasoning: str
    keywords: Sequence[str]
    dropped: str = ""
    """Why a region was left out, if one was."""


def read_advice(content: str, campaign: Campaign) -> Insights:
    """Like the other readers, it raises InvalidInput if nothing of the reply can be used."""
    reply = find_object(content, "regions")
    advice: dict[str, Advice] = {}
    problems = []
    for region in listed(reply["regions"])[:MOST_REGIONS]:
        try:
            checked = read_region(region, campaign)
        except InvalidInput as error:
            problems.append(printable(error, 300))
            continue
        if checked.confidence > 0:
            name = printable(region.get("name") or "", 80).strip()
            advice[name if name and name not in advice else f"region {len(advice) + 1}"] = checked
    if not advice:
        raise InvalidInput(problems[0] if problems else "it named no region")
    keywords = [printable(word, 60) for word in listed(reply.get("keywords"))[:10]]
    return Insights(advice, printable(reply.get("reasoning") or "", 4000), keywords, next(iter(problems), ""))


def read_region(region: Any, campaign: Campaign) -> Advice:
    if not isinstance(region, dict) or not isinstance(region.get("where"), dict):
        raise InvalidInput("a region has no 'where'")
    where = {name: condition for name, condition in region["where"].items() if condition is not None}
    for name, condition in where.items():
        numeric = name in campaign.parameters and campaign.parameters[name].choices is None
        if numeric and isinstance(condition, list):
            where[name] = {"range" if len(condition) == 2 else "levels": condition}
    fields = {
        "where": where,
        "confidence": region.get("confidence"),
        "reason": printable(region.get("reason") or "", 500),
    }
    return campaign.checked(validated(Advice, fields))


def read_selection(content: str, candidates: int, count: int) -> list[int]:
    """Positions in the shortlist."""
    numbers = {str(number + 1): number for number in range(candidates)}
    chosen = list(dict.fromkeys(map(str, listed(find_object(content, "chosen")["chosen"]))))
    if len(chosen) < count or not set(chosen) <= numbers.keys():
        raise InvalidInput(f"it should choose {count} of the numbers 1 to {candidates}, not {printable(chosen, 80)}")
    return [numbers[number] for number in chosen[:count]]


def find_object(text: str, key: str) -> dict[str, Any]:
    """Models wrap JSON in prose and code fences. Numbers stay text, so that the choice 1.50 isn't changed."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    for start, _ in zip(re.finditer(r'\{\s*"', text), range(_MOST_STARTS), strict=False):
        try:
            found = decoder.raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue
        if key in found:
            return dict(found)
    raise InvalidInput(f"no JSON object with {key} in {text[:120]!r}")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
