"""Text from users, instruments or an LLM, made safe to show."""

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
