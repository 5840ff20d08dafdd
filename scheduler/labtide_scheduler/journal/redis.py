"""The journal as a Redis stream. One Redis database holds one lab."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import redis

from labtide_campaign.errors import InvalidInput, Refused, Unavailable
from labtide_scheduler.journal.base import Conflict, Deposed, InUse

_STREAM, _TOKEN = "labtide:journal", "labtide:writer"
_DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
_PAGE = 1000

# A script is never rolled back, so every check comes before the one write.
_APPEND = """
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return -1 end
local length = redis.call('XLEN', KEYS[1])
if length == tonumber(ARGV[2]) then
  redis.call('XADD', KEYS[1], ARGV[3], 'entry', ARGV[4])
  return -2
end
local there = redis.call('XRANGE', KEYS[1], ARGV[3], ARGV[3])
if there[1] and there[1][2][2] == ARGV[4] then return -2 end
return length
"""
_DEPOSED, _APPENDED = -1, -2


class RedisJournal:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        try:
            self._redis: Any = redis.Redis.from_url(url, socket_timeout=30, socket_connect_timeout=5)
        except ValueError:
            raise InvalidInput(f"{self.name} is not a Redis URL such as redis://127.0.0.1:6379/0") from None
        self._presence = self._redis.pubsub()
        try:
            self._check_durable()
            self._check_alone()
            self._token = self._redis.incr(_TOKEN)
        except BaseException as error:
            self.close()
            if isinstance(error, redis.RedisError):
                raise Unavailable(f"{self.name} can't be used: {error}") from None
            raise
        self._append = self._redis.register_script(_APPEND)

    def read(self) -> Iterator[bytes]:
        position = 0
        while page := self._redis.xrange(_STREAM, min=f"{position + 1}-0", count=_PAGE):
            position += len(page)
            yield from (fields[b"entry"] for _, fields in page)

    def append(self, position: int, entry: bytes) -> None:
        answer = self._append([_STREAM, _TOKEN], [self._token, position, f"{position + 1}-0", entry])
        if answer == _DEPOSED:
            raise Deposed(f"another scheduler has taken over {self.name}")
        if answer != _APPENDED:
            raise Conflict(f"{self.name} has {answer} entries, not {position}")

    def close(self) -> None:
        self._presence.close()
        self._redis.close()

    def _check_durable(self) -> None:
        try:
            settings = {name: value for key in _DURABLE for name, value in self._redis.config_get(key).items()}
        except redis.ResponseError:  # managed services hide CONFIG, and keep the data by their own means
            return
        if wrong := [f"{name} {value}" for name, value in _DURABLE.items() if settings.get(name, value) != value]:
            raise Refused(f"{self.name} would lose results in a crash; set in its configuration: {', '.join(wrong)}")

    def _check_alone(self) -> None:
        """A subscription is a lock that ends with its process. Safety rests on the token, not on this."""
        channel = f"labtide:writers:{self._redis.connection_pool.connection_kwargs.get('db', 0)}"
        self._presence.subscribe(channel)
        self._presence.get_message(timeout=5)
        if self._redis.pubsub_numsub(channel)[0][1] > 1:
            raise InUse(f"another scheduler is using {self.name}")
