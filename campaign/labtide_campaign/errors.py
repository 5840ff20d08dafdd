"""The errors that Labtide raises on purpose."""

import difflib
from collections.abc import Iterable


class LabtideError(Exception):
    """The root of Labtide's errors. Its message is written for the user."""


class InvalidInput(LabtideError, ValueError):
    """A file or a value is wrong."""


class NotFound(InvalidInput):
    """No campaign, experiment or instrument has that name."""


class Refused(LabtideError):
    """The request is well formed, but the lab's state rules it out."""


class Denied(LabtideError):
    """The caller may not do that."""


class Unidentified(Denied):
    """The caller gave no token, or one that the lab doesn't accept."""


class Unavailable(LabtideError):
    """The scheduler or its journal can't be reached. Trying again later may work."""


class Throttled(Unavailable):
    """The caller has passed its rate of calls."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the closest known one, or the first few."""
    options = list(known)
    folded = {option.casefold(): option for option in options[:1000]}
    if close := difflib.get_close_matches(word.casefold()[:200], folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    if not options:
        return "there are none"
    return "known: " + ", ".join(options[:10]) + (", …" if len(options) > 10 else "")
