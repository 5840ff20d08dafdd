"""What every back end of the journal promises."""

from collections.abc import Iterator
from typing import Protocol

from labtide_campaign.errors import Refused


class InUse(Refused):
    """Another scheduler has this journal open."""


class Deposed(Refused):
    """A newer writer has opened the journal. This one must stop."""


class Conflict(Refused):
    """The journal isn't at the position that the writer expected."""


class Journal(Protocol):
    """Opening one takes a fencing token, which makes the appends of every earlier writer fail."""

    name: str
    """For messages. It holds no password."""

    def read(self) -> Iterator[bytes]:
        """Every entry, in order. It may run on another thread while `append` does."""

    def append(self, position: int, entry: bytes) -> None:
        """Add an entry after `position` others, durably. If that very entry is there already, nothing changes."""

    def close(self) -> None: ...
