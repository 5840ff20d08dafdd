"""Runs a scheduler and its servers on a thread of their own. The main thread stays free for Ray and for Ctrl-C."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from labtide_campaign.files import write_whole
from labtide_campaign.home import Home
from labtide_scheduler.api.servers import start_grpc, start_http
from labtide_scheduler.journal import Journal, open_journal
from labtide_scheduler.scheduler import Scheduler

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    home: Home
    store: str | None = None
    port: int = 0
    """0 takes any free port."""
    http_port: int = 0
    lease: float = 60.0
    listed: bool = True
    """Whether controllers and clients can find it through the home folder."""


class Host:
    """A context manager. Whatever is spawned on it is cancelled, newest first, when it ends."""

    scheduler: Scheduler
    address: str
    metrics_url: str

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._exits = contextlib.ExitStack()
        self._loop = asyncio.new_event_loop()
        self._failure: Future[None] = Future()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exits:
            journal = exits.enter_context(contextlib.closing(open_journal(self.settings.home, self.settings.store)))
            thread = threading.Thread(target=self._loop.run_forever, name="scheduler", daemon=True)
            thread.start()
            exits.callback(thread.join)
            exits.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            servers = contextlib.AsyncExitStack()
            exits.callback(lambda: self.call(servers.aclose()))
            self.call(self._open(journal, servers))
            exits.enter_context(self.running(self.scheduler.engine.run()))
            exits.callback(lambda: self.call(self._settle()))
            if self.settings.listed:
                write_whole(self.settings.home.address_file, self.address.encode())
                exits.callback(self.settings.home.address_file.unlink, missing_ok=True)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    @contextlib.contextmanager
    def running(self, coroutine: Coroutine[Any, Any, object]) -> Iterator[None]:
        """Runs a coroutine on the scheduler's loop for the length of a block. If it fails, `wait` raises."""

        async def begin() -> asyncio.Task[object]:
            task = asyncio.create_task(coroutine)
            task.add_done_callback(self._ended)
            return task

        async def end() -> None:
            task.cancel()
            await asyncio.wait([task])

        task = self.call(begin())
        try:
            yield
        finally:
            self.call(end())

    def spawn(self, coroutine: Coroutine[Any, Any, object]) -> None:
        self._exits.enter_context(self.running(coroutine))

    def wait(self, seconds: float) -> None:
        """Sleeps, unless a part of the scheduler has failed: then it raises that failure."""
        if self._failure.done():
            self._failure.result()
        time.sleep(seconds)

    def _ended(self, task: asyncio.Task[object]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)

    async def _open(self, journal: Journal, servers: contextlib.AsyncExitStack) -> None:
        self.scheduler = Scheduler(self.settings.home, journal, self.settings.lease)
        self.address = await start_grpc(self.scheduler, self.settings.port, servers)
        self.metrics_url = await start_http(self.scheduler, self.settings.http_port, servers)

    async def _settle(self) -> None:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self.scheduler.engine.committed(), 5)
