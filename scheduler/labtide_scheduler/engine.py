"""Joins the pure core to the journal: commands run one at a time, and their events are committed in groups."""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from labtide_campaign.errors import NotFound, Unavailable
from labtide_scheduler import logs
from labtide_scheduler.access.rules import CALLER
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.step import advance
from labtide_scheduler.history import replay
from labtide_scheduler.journal import Conflict, Deposed, Journal
from labtide_scheduler.metrics import Metrics

log = logging.getLogger("labtide")

T = TypeVar("T")
Command = Callable[[Lab, float], Sequence[ev.Event]]

_PAUSE = 0.5
"""Seconds between tries at a journal that has failed, and between an idle writer's looks at its token."""


class Engine:
    """`lab` runs ahead of the journal, so whoever answers a caller from it must first await `committed`."""

    def __init__(self, journal: Journal, metrics: Metrics) -> None:
        self._journal, self._metrics = journal, metrics
        self._writer = ThreadPoolExecutor(1, "journal")
        self._history = replay(journal.read(), journal.name)
        self.lab = self._history.lab
        self.listeners: list[Callable[[Sequence[CampaignState]], None]] = []
        """Called after every change, with the campaigns that it touched."""
        self.failure = ""
        """Why the journal can't be written, while it can't."""
        self._staged: list[ev.Event] = []
        self._next: asyncio.Future[str] = asyncio.Future()
        self._last: asyncio.Future[str] | None = None
        self._wake = asyncio.Event()

    def stage(self, command: Command) -> None:
        if self.failure:
            raise Unavailable(self.failure)
        now = time.time()
        if not (events := command(self.lab, now)):
            return
        if caller := CALLER.get():
            for event in events:
                event.by = caller.name
        self._wake.set()
        try:
            recorded, touched = advance(self.lab, events, now)
        except Exception as error:  # the state is half changed, so it must be read again
            self.failure = f"a change couldn't be applied: {error!r}"
            raise
        self._staged += recorded
        self._last = self._next
        contextvars.Context().run(self._notify, touched)  # what listeners set going isn't the caller's doing

    async def committed(self) -> None:
        """Returns once everything that has been staged is in the journal."""
        if failure := self.failure or (self._last is not None and await asyncio.shield(self._last)):
            raise Unavailable(failure)

    async def execute(self, command: Command) -> None:
        self.stage(command)
        await self.committed()

    async def recorded(self, look: Callable[[Iterator[ev.Event]], T], needle: bytes = b"") -> T:
        """For what the state doesn't keep: `look` gets, on a thread, the events of the entries that hold `needle`."""
        await self.committed()
        entries = (entry for entry in self._journal.read() if needle in entry)
        return await asyncio.to_thread(look, (e for entry in entries for e in ev.decode(entry, self._journal.name)))

    async def file(self, digest: str) -> bytes:
        def read(position: int) -> bytes:
            events = ev.decode(next(self._journal.read(position)), self._journal.name)
            return next(e.content for e in events if isinstance(e, ev.Attached) and e.file.digest == digest)

        await self.committed()
        if digest not in self._history.files:
            raise NotFound(f"there is no file with the digest {digest[:100]!r}")
        return await asyncio.to_thread(read, self._history.files[digest])

    async def run(self) -> None:
        """Raises `Deposed` once another writer has the journal."""
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_PAUSE):
                        await self._wake.wait()
                self._wake.clear()
                if self.failure:
                    await self._recover()
                elif self._staged:
                    await self._commit()
                else:
                    with contextlib.suppress(Unavailable):
                        await self._on_writer(self._journal.check)
        except Deposed as error:
            self.failure = str(error)
            raise
        finally:
            self._fail(self.failure or "the scheduler is stopping")
            self._writer.shutdown()

    async def _commit(self) -> None:
        events, done, self._staged, self._next = self._staged, self._next, [], asyncio.Future()
        if not self._history.opened:
            events.insert(0, ev.Opened(at=events[0].at, format=ev.FORMAT))
        try:
            with self._metrics.commit_seconds.time():
                await self._on_writer(self._journal.append, self._history.length, ev.encode(events))
        except Exception as error:
            self._fail(f"the journal can't be written: {error}")
            done.set_result(self.failure)
            if isinstance(error, Deposed):
                raise
            self._wake.set()
        else:
            self._history.count(events)
            done.set_result("")
            self._metrics.count(events, self.lab)
            logs.tell(events, self.lab)

    async def _recover(self) -> None:
        """The failed append may have happened, or may yet. An empty one in its place settles that; then read again."""
        self._fail(self.failure)
        self._metrics.journal_failures.inc()
        log.error("%s; nothing is acknowledged or dispatched meanwhile", self.failure)
        while self.failure:
            await asyncio.sleep(_PAUSE)
            try:
                with contextlib.suppress(Conflict):
                    await self._on_writer(self._journal.append, self._history.length, ev.encode([]))
                self._history = await self._on_writer(replay, self._journal.read(), self._journal.name)
                self.failure = ""
            except Deposed:
                raise
            except Exception as error:
                self.failure = f"the journal can't be written: {error}"
        log.warning("the journal can be written again")
        self.lab, self._staged, self._next, self._last = self._history.lab, [], asyncio.Future(), None
        self._notify(list(self.lab.campaigns.values()))

    def _fail(self, reason: str) -> None:
        self.failure = reason
        if not self._next.done():
            self._next.set_result(reason)

    async def _on_writer(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer, function, *arguments)

    def _notify(self, touched: Sequence[CampaignState]) -> None:
        for listener in self.listeners:
            listener(touched)
