"""Joins the pure core to the journal: commands run one at a time, and their events are committed in groups."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from labtide_campaign.errors import Unavailable
from labtide_campaign.notes import Exchange
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.step import advance
from labtide_scheduler.journal import Deposed, Journal
from labtide_scheduler.metrics import Metrics

log = logging.getLogger("labtide")

Command = Callable[[Lab, float], Sequence[ev.Event]]


class Engine:
    """`lab` runs ahead of the journal, so whoever answers a caller from it must first await `committed`."""

    def __init__(self, journal: Journal, metrics: Metrics) -> None:
        self._journal, self._metrics = journal, metrics
        self._writer = ThreadPoolExecutor(1, "journal")
        self.lab, self._position = self._replay()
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
        if events := command(self.lab, now):
            recorded, touched = advance(self.lab, events, now)
            if not self._position and not self._staged and self._last is None:
                self._staged.append(ev.Opened(at=now, format=ev.FORMAT))
            self._staged += recorded
            self._last = self._next
            self._wake.set()
            self._notify(touched)

    async def committed(self) -> None:
        """Returns once everything that has been staged is in the journal."""
        if failure := self.failure or (self._last is not None and await asyncio.shield(self._last)):
            raise Unavailable(failure)

    async def execute(self, command: Command) -> None:
        self.stage(command)
        await self.committed()

    async def exchanges(self, campaign: str) -> list[Exchange]:
        """From the journal, since the state doesn't keep them."""

        def read() -> list[Exchange]:
            entries = (entry for entry in self._journal.read() if b'"Exchanged"' in entry)
            events = (event for entry in entries for event in ev.decode(entry, self._journal.name))
            return [
                event.exchange for event in events if isinstance(event, ev.Exchanged) and event.campaign == campaign
            ]

        await self.committed()
        return await asyncio.to_thread(read)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while await self._wake.wait():
                self._wake.clear()
                events, done, self._staged, self._next = self._staged, self._next, [], loop.create_future()
                try:
                    with self._metrics.commit_seconds.time():
                        await loop.run_in_executor(
                            self._writer, self._journal.append, self._position, ev.encode(events)
                        )
                except Exception as error:
                    self.failure = f"the journal can't be written: {error}"
                    done.set_result(self.failure)
                    self._next.set_result(self.failure)
                    if isinstance(error, Deposed):
                        raise
                    await self._recover()
                else:
                    self._position += 1
                    self._metrics.count(events)
                    done.set_result("")
        finally:
            self._writer.shutdown()

    async def _recover(self) -> None:
        """The failed append may or may not have happened, so drop what is uncommitted and read the truth."""
        self._metrics.journal_failures.inc()
        log.error("%s; nothing is acknowledged or dispatched until it can", self.failure)
        loop = asyncio.get_running_loop()
        while self.failure:
            await asyncio.sleep(0.5)
            try:
                self.lab, self._position = await loop.run_in_executor(self._writer, self._replay)
                self.failure = ""
            except Exception as error:
                self.failure = f"the journal can't be read: {error}"
        self._staged, self._next, self._last = [], loop.create_future(), None
        self._wake.clear()
        self._notify(list(self.lab.campaigns.values()))

    def _replay(self) -> tuple[Lab, int]:
        lab, position = Lab(), 0
        for entry in self._journal.read():
            position += 1
            for event in ev.decode(entry, self._journal.name):
                lab.apply(event)
        return lab, position

    def _notify(self, touched: Sequence[CampaignState]) -> None:
        for listener in self.listeners:
            listener(touched)
