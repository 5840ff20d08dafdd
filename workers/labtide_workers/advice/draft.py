"""Turns a description in words into a campaign, for a person to review."""

from typing import Any

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, LabtideError
from labtide_workers.advice.chat import Chat
from labtide_workers.advice.queries import Prompt, Purpose
from labtide_workers.advice.replies import find_object
from labtide_workers.planning.domain import check_plannable

TRIES = 3
_KEYS = ("name", "parameters", "objectives", "measurements", "constraints", "instrument", "budget")
"""All that a reply may set."""

_INSTRUCTIONS = """\
Task: draft. The user describes an experiment to optimise. Reply with its configuration as one JSON object, like this:
{"name": "short-name",
 "parameters": {"temperature": {"range": [20, 120], "step": 5, "unit": "°C"},
                "time": {"levels": [1, 2, 4], "unit": "h"}, "solvent": {"choices": ["water", "ethanol"]}},
 "objectives": {"yield": {"goal": "maximize", "unit": "%"}},
 "measurements": ["impurity"], "constraints": ["temperature + 10 * time <= 140", "impurity <= 2"],
 "instrument": "reactor", "budget": 30}
A parameter has exactly one of range, levels and choices. A goal is maximize, minimize, or match with a value. \
Constraints are linear. Use the user's numbers, and leave out what the description doesn't call for."""


async def draft(chat: Chat, description: str, timeout: float) -> Campaign:
    """A reply that isn't a valid campaign goes back to the model with the error."""
    messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": description}]
    for _ in range(TRIES):
        completion = await chat.complete(Prompt(Purpose.DRAFT, messages, None, timeout))
        if completion.failure:
            raise LabtideError(f"the model gave no draft ({completion.failure}): {completion.detail}")
        try:
            return _read(find_object(completion.text, "parameters"), description)
        except InvalidInput as error:
            problem = str(error)
        retry = {"role": "user", "content": f"That isn't valid: {problem}\nSend the corrected JSON."}
        messages = [*messages[:2], {"role": "assistant", "content": completion.text}, retry]
    raise LabtideError(f"the model wrote no valid campaign in {TRIES} tries; the last error was: {problem}")


def _read(reply: dict[str, Any], description: str) -> Campaign:
    document = {"instrument": "reactor", "budget": 30} | {key: reply[key] for key in _KEYS if reply.get(key)}
    campaign = Campaign.from_document(document | {"description": description, "llm": {"strategy": "reasoning"}})
    campaign.check_schedulable()
    check_plannable(campaign)
    return campaign
