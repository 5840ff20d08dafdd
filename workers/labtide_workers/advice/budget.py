"""Keeps a prompt within its tokens."""

import json
import re
from typing import Any

_TOKEN = re.compile(r"[a-z]{1,4}|[A-Z][a-z]{0,3}|\S")


def count_tokens(text: str) -> int:
    """An estimate on the high side, since endpoints differ and share no tokeniser. Each digit and capital counts."""
    return len(_TOKEN.findall(text)) + (len(text.encode(errors="replace")) - len(text)) // 2


def fitted(facts: dict[str, Any], optional: dict[str, list[Any] | str], tokens: int) -> str | None:
    """JSON of all the facts, and of as much of each optional one as fits. None if the facts alone don't.

    Lists and texts are cut from their ends. Each gets an equal share, and passes on what it doesn't need.
    """
    chosen = {key: fact for key, fact in facts.items() if fact}
    if (room := tokens - _size(chosen)) < 0:
        return None
    waiting = sorted(((key, whole) for key, whole in optional.items() if whole), key=lambda item: _size(item[1]))
    for position, (key, whole) in enumerate(waiting):
        share, kept, too_many = room // (len(waiting) - position), 0, len(whole) + 1
        while too_many - kept > 1:
            middle = (kept + too_many) // 2
            kept, too_many = (middle, too_many) if _size({key: whole[:middle]}) <= share else (kept, middle)
        if kept:
            chosen[key] = whole[:kept]
            room -= _size({key: whole[:kept]})
    return _text({key: chosen[key] for key in facts | optional if key in chosen})


def _size(value: Any) -> int:
    return count_tokens(_text(value))


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
