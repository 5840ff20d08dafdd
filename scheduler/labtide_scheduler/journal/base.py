"""What every back end of the journal promises."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from labtide_campaign.errors import Refused


class InUse(Refused):
    """Another scheduler is this journal's writer."""

    def __init__(self, journal: str, holder: str = "") -> None:
        super().__init__(f"another scheduler is using {journal}")
        self.holder = holder
        """What that one said of itself, where the back end keeps it."""


class Deposed(Refused):
    """There is a newer writer. This one must stop."""

    def __init__(self, journal: str) -> None:
        super().__init__(f"another scheduler, or a restore, has taken over {journal}")


class Conflict(Refused):
    """The journal isn't at the position that the writer expected."""


class Journal(Protocol):
    """Anyone may read one at any time. Only the last to `lead` it may write."""

    name: str
    """For messages. It holds no password."""
    shared: bool
    """Whether schedulers on several computers can reach it, so that one can stand by for another."""

    def read(self, position: int = 0) -> Iterator[bytes]:
        """The entries after `position` others, in order. It may run on another thread while `append` does."""

    def lead(self, holder: str = "", *, by_force: bool = False) -> None:
        """Take a new fencing token, which makes the writes of every earlier leader fail. It may raise `InUse`."""

    def check(self) -> None:
        """Raises `Deposed` if there is a newer writer."""

    def append(self, position: int, entry: bytes) -> None:
        """Add an entry after `position` others, durably. If that very entry is there already, nothing changes."""

    def replace(self, entries: Iterable[bytes]) -> None:
        """Make these the whole journal, in one step."""

    def close(self) -> None: ...
