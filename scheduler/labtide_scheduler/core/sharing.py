"""The accounts by which a kind of instrument is shared, and the rule for whose turn it is.

Work falls into *ranks*: by priority, and by whether its samples are under way. A rank's priority ages while it waits.
Within a rank, owners share the time. Ageing ranks, and not campaigns, keeps that fair when experiments take hours.
"""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

AGEING = 3600.0
"""A rank gains one level of priority for each this many seconds since it last got an instrument."""
OVERTAKES = 4
"""How often work may be passed over for the sake of samples under way, or because it needs two instruments at once."""

Owner = str | None


class Rank(NamedTuple):
    under_way: bool
    priority: int


@dataclass(eq=False)
class Share:
    """One rank's accounts, by start-time fair queueing."""

    usage: dict[Owner, float] = field(default_factory=dict)
    """Seconds of instrument time."""
    level: float = 0.0
    """The usage of the least served, when last served. A newcomer, or an owner who has been away, starts there."""
    last_seconds: dict[Owner, float] = field(default_factory=dict)
    served_at: float = -math.inf

    def used(self, owner: Owner) -> float:
        return self.usage.get(owner, 0.0)

    def charge(self, owner: Owner) -> "Charge":
        """In advance, or an owner who is a little behind would get every slot that is free at that moment."""
        self.level, expected = max(self.level, self.used(owner)), self.last_seconds.get(owner, 1.0)
        self.usage[owner] = self.level + expected
        return Charge(self, owner, expected)


class Charge(Struct, gc=False):
    share: Share
    owner: Owner
    seconds: float

    def correct(self, seconds: float) -> None:
        self.share.last_seconds[self.owner] = seconds = max(0.0, seconds)
        self.share.usage[self.owner] += seconds - self.seconds


@dataclass(eq=False)
class Pool:
    """All instruments of one kind."""

    shares: defaultdict[Rank, Share] = field(default_factory=lambda: defaultdict(Share))
    starts: deque[float] = field(default_factory=lambda: deque([-math.inf] * OVERTAKES, OVERTAKES))

    def serve(self, rank: Rank, at: float) -> Share:
        self.starts.append(at)
        self.shares[rank].served_at = at
        return self.shares[rank]

    def passed_over(self, since: float) -> bool:
        return self.starts[0] > since

    def turn(self, waiting: Mapping[Rank, float]) -> Rank:
        """Which rank goes next, given when the first campaign of each was last served."""
        since = {rank: max(served, self.shares[rank].served_at) for rank, served in waiting.items()}

        def due(rank: Rank) -> float:
            return since[rank] - rank.priority * AGEING

        first = min(since, key=due)
        if self.passed_over(since[first]):
            return first
        return min((rank for rank in since if rank.under_way), key=due, default=first)
