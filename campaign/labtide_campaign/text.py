"""Text from users, instruments or an LLM, made safe to show; and ages in words."""

import time

from labtide_campaign.errors import InvalidInput

MAX_TEXT = 2000
"""Characters in a reason or a note."""


def printable(text: object, most: int | None = None) -> str:
    """Its first `most` characters, with a space for each line break or terminal code."""
    return "".join(character if character.isprintable() else " " for character in str(text)[:most])


def short(text: str, what: str = "a reason") -> str:
    if len(text) > MAX_TEXT:
        raise InvalidInput(f"{what} may have {MAX_TEXT:,} characters, and this one has {len(text):,}")
    return text


def age(since: float) -> str:
    seconds = max(0, time.time() - since)
    unit, size = next(step for step in (("days", 86_400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * step[1])
    return f"{seconds / (size or 1):.0f} {unit}"
