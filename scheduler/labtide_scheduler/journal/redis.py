"""The journal as a Redis stream. One Redis database holds one lab.

A lease says when a standby may take over. Safety rests on the fencing token alone, and so on no clock.
"""

import contextlib
import itertools
import logging
import secrets
import threading
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

import redis

from labtide_campaign.errors import InvalidInput, LabtideError, Refused, Unavailable
from labtide_scheduler.journal.base import Conflict, Deposed, InUse

log = logging.getLogger("labtide")

LEASE = 6.0
"""Seconds after a leader's last sign of life at which another may take over."""

_KEYS = _STREAM, _TOKEN, _LEASE, _DRAFT = "labtide:journal", "labtide:writer", "labtide:lease", "labtide:draft"
_DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
_PAGE = 100

# A script is never rolled back, so its checks come before its writes. ARGV[1] is the caller's token.
_DEPOSED, _DONE = -1, -2
_FENCE = f"if redis.call('GET', KEYS[2]) ~= ARGV[1] then return {_DEPOSED} end\n"
_HOLD = f"redis.call('SET', KEYS[3], ARGV[2], 'PX', ARGV[3]) return {_DONE}"
_SEIZE = "redis.call('SET', KEYS[2], ARGV[1])\n" + _HOLD
_LEAD = "local holder = redis.call('GET', KEYS[3]) if holder then return holder end\n" + _SEIZE
_RENEW = _FENCE + _HOLD
_RESIGN = _FENCE + "return redis.call('DEL', KEYS[3])"
_REPLACE = _FENCE + "return redis.call('RENAME', KEYS[4], KEYS[1])"
_APPEND = f"""{_FENCE}
local length = redis.call('XLEN', KEYS[1])
if length == tonumber(ARGV[2]) then
  redis.call('XADD', KEYS[1], ARGV[3], 'entry', ARGV[4])
  return {_DONE}
end
local there = redis.call('XRANGE', KEYS[1], ARGV[3], ARGV[3])
if there[1] and there[1][2][2] == ARGV[4] then return {_DONE} end
return length
"""


class RedisJournal:
    shared = True

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        try:
            self._redis: Any = redis.Redis.from_url(url, socket_timeout=10, socket_connect_timeout=3)
        except ValueError:
            raise InvalidInput(f"{self.name} is not a Redis URL such as redis://127.0.0.1:6379/0") from None
        self._token = secrets.token_hex(16)
        self._renewing: threading.Thread | None = None
        self._closing = threading.Event()
        self._deposed = self._vetted = False

    def read(self, position: int = 0) -> Iterator[bytes]:
        count = 1  # some readers want one entry alone
        with self._explained():
            while page := self._redis.xrange(_STREAM, min=f"{position + 1}-0", count=count):
                position, count = position + len(page), _PAGE
                yield from (fields[b"entry"] for _, fields in page)

    def lead(self, holder: str = "", *, by_force: bool = False) -> None:
        if (other := self._run(_SEIZE if by_force else _LEAD, holder, int(1000 * LEASE))) != _DONE:
            raise InUse(self.name, other.decode())
        self._renewing = threading.Thread(target=self._renew, args=(holder,), name="lease", daemon=True)
        self._renewing.start()

    def check(self) -> None:
        if self._deposed:
            raise Deposed(self.name)

    def append(self, position: int, entry: bytes) -> None:
        if self._run(_APPEND, position, f"{position + 1}-0", entry) != _DONE:
            raise Conflict(f"{self.name} doesn't end at entry {position}")

    def replace(self, entries: Iterable[bytes]) -> None:
        numbered = enumerate(entries, 1)
        with self._explained(), self._redis.pipeline(transaction=False) as batch:
            batch.delete(_DRAFT)
            while page := list(itertools.islice(numbered, _PAGE)):
                for position, entry in page:
                    batch.xadd(_DRAFT, {"entry": entry}, id=f"{position}-0")
                batch.execute()
        self._run(_REPLACE)

    def close(self) -> None:
        self._closing.set()
        if self._renewing is not None:
            self._renewing.join()
            with contextlib.suppress(LabtideError):  # then the lease runs out by itself
                self._run(_RESIGN)
        self._redis.close()

    def _renew(self, holder: str) -> None:
        """It also takes the lease again after Redis has been away, unless a standby was quicker."""
        while not self._deposed and not self._closing.wait(LEASE / 6):
            with contextlib.suppress(LabtideError):
                self._run(_RENEW, holder, int(1000 * LEASE))

    def _run(self, script: str, *arguments: object) -> Any:
        with self._explained():
            if not self._vetted:
                self._check_durable()
            answer = self._redis.eval(script, len(_KEYS), *_KEYS, self._token, *arguments)
        self._deposed |= answer == _DEPOSED
        self.check()
        return answer

    def _check_durable(self) -> None:
        try:
            settings = {name: value for key in _DURABLE for name, value in self._redis.config_get(key).items()}
        except redis.ResponseError:  # managed services hide CONFIG, and keep the data by their own means
            log.warning("%s hides its settings; make sure that it syncs every write, and evicts nothing", self.name)
            settings = {}
        if wrong := [f"{name} {value}" for name, value in _DURABLE.items() if settings.get(name, value) != value]:
            raise Refused(f"{self.name} would lose results in a crash; set in its configuration: {', '.join(wrong)}")
        self._vetted = True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            self._vetted = False  # it may come back with other settings
            raise Unavailable(f"{self.name} can't be used: {error}") from None
