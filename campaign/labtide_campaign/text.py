"""Text from users, instruments or an LLM, made safe to show."""


def printable(text: object, most: int | None = None) -> str:
    """Its first `most` characters, with a space for each line break or terminal code."""
    return "".join(character if character.isprintable() else " " for character in str(text)[:most])
