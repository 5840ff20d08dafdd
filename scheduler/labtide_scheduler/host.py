"""Runs a scheduler and its servers on a thread of their own. The main thread stays free for Ray and for Ctrl-C."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from labtide_campaign.errors import Refused, Unavailable
from labtide_campaign.files import write_whole
from labtide_campaign.home import Home
from labtide_protos.route import Credentials
from labtide_scheduler.access.keys import Keys, keys_of
from labtide_scheduler.access.rules import LOCAL
from labtide_scheduler.api.servers import Servers
from labtide_scheduler.backups import remember
from labtide_scheduler.history import check_format
from labtide_scheduler.journal import InUse, Journal, open_journal
from labtide_scheduler.scheduler import Scheduler

T = TypeVar("T")

_LEASE_OUTLIVED = 10.0
"""Seconds after which a journal that is still in use has a leader that lives."""


@dataclass(frozen=True)
class Settings:
    home: Home
    store: str | None = None
    port: int = 0
    """0 takes any free port."""
    http_port: int | None = 0
    """With None, there is no page."""
    lease: float = 60.0
    listen: str = "127.0.0.1"
    listed: bool = True
    """Whether controllers and clients can find it through the home folder."""


class Host:
    """A context manager. Whatever is spawned on it is cancelled, newest first, when it ends."""

    scheduler: Scheduler
    address: str
    page_url: str
    owners_page: str
    """With the key that signs the lab's owner in."""
    credentials: Credentials
    """Those of the lab's owner."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._exits = contextlib.ExitStack()
        self._failure: Future[None] = Future()

    def __enter__(self) -> Self:
        """Raises `InUse` if another scheduler is in charge."""
        home = self.settings.home
        with contextlib.ExitStack() as exits:
            journal = exits.enter_context(contextlib.closing(open_journal(home, self.settings.store)))
            check_format(journal.read(), journal.name)
            keys = keys_of(home)
            journal.lead(keys.fingerprint)
            self._loop = exits.enter_context(contextlib.closing(asyncio.new_event_loop()))
            thread = threading.Thread(target=self._loop.run_forever, name="scheduler", daemon=True)
            thread.start()
            exits.callback(thread.join)
            exits.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            servers = self.call(self._assemble(journal, keys))
            exits.callback(lambda: self.call(servers.aclose()))
            exits.enter_context(self.running(self.scheduler.engine.run()))
            exits.callback(lambda: self.call(self._settle()))
            if self.settings.http_port is not None:
                self.page_url = self.call(servers.start_http(self.settings.http_port))
                self.owners_page = servers.page_for(LOCAL)
            self.address = self.call(servers.start_grpc(self.settings.port))
            self.credentials = Credentials(keys.token, keys.certificate.decode(), (self.address,))
            if self.settings.listed:
                remember(home, journal)
                write_whole(home.address_file, self.address.encode())
                exits.callback(self._unlist)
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

    async def _assemble(self, journal: Journal, keys: Keys) -> Servers:
        self.scheduler = Scheduler(self.settings.home, journal, self.settings.lease)
        return Servers(self.scheduler, keys, self.settings.listen)

    def _unlist(self) -> None:
        if self.settings.home.address() == self.address:  # or a standby that shares the home has taken over
            self.settings.home.address_file.unlink(missing_ok=True)

    async def _settle(self) -> None:
        self.scheduler.surveyor.close()
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self.scheduler.engine.committed(), 5)


def take_over(settings: Settings, exits: contextlib.ExitStack) -> Host:
    """Waits until the scheduler that is in charge is gone."""
    ours, since = keys_of(settings.home).fingerprint, time.monotonic()
    while True:
        try:
            return exits.enter_context(Host(settings))
        except Unavailable:
            since = time.monotonic()
        except InUse as error:
            if error.holder not in ("", ours) and time.monotonic() - since > _LEASE_OUTLIVED:
                raise Refused(
                    f"{error}, with another certificate, so its controllers wouldn't trust this one; "
                    f"copy the folder `access` from its home to {settings.home.path}"
                ) from None
        time.sleep(0.25)
