"""Slow parts of a page, such as a model's fit. They run in the background, and a page shows the latest there is."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

log = logging.getLogger("labtide")

T = TypeVar("T")

_KEPT = 128
_PATIENCE = 0.25
"""Seconds for which a page waits."""
_REST = 4
"""Before it is done again, an errand rests for this many times as long as it took."""


@dataclass
class Errand(Generic[T]):
    value: T | None = None
    failed: bool = False
    version: object = None
    """That of `value`."""
    due: float = 0.0
    task: asyncio.Task[None] | None = None


class Errands:
    """One at a time, so that any number of readers cost the lab little."""

    def __init__(self) -> None:
        self._errands: OrderedDict[Hashable, Errand[Any]] = OrderedDict()
        self._turn = asyncio.Lock()

    async def get(self, key: Hashable, version: object, work: Callable[[], Awaitable[T]]) -> Errand[T]:
        self._errands[key] = errand = self._errands.pop(key, None) or Errand()
        if len(self._errands) > _KEPT and (task := self._errands.popitem(last=False)[1].task):
            task.cancel()
        if errand.task is None and errand.version != version and time.monotonic() >= errand.due:
            errand.task = asyncio.create_task(self._run(errand, version, work))
            await asyncio.wait([errand.task], timeout=_PATIENCE)
        return errand

    def close(self) -> None:
        for errand in self._errands.values():
            if errand.task:
                errand.task.cancel()

    async def _run(self, errand: Errand[T], version: object, work: Callable[[], Awaitable[T]]) -> None:
        async with self._turn:
            began = time.monotonic()
            try:
                errand.value, errand.version, errand.failed = await work(), version, False
            except Exception as error:
                log.warning("a part of a page couldn't be made: %r", error)
                errand.failed = True
            errand.task = None
            errand.due = time.monotonic() + (30 if errand.failed else _REST * (time.monotonic() - began))
