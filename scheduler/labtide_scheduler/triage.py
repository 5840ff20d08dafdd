"""Sorts the campaigns that need a plan into batches, so that a slow or a deadly one holds up no other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass

from labtide_scheduler.core.campaign_state import CampaignState

SLOW = 0.5
"""Seconds. A campaign whose plan takes longer is slow, and a batch is filled until it should take this long."""
SUSPECT = 2
"""After this many failures in a row, a campaign is planned alone."""
DEADLY = SUSPECT + 3

_LARGE = 400
"""Until its first plan has been timed, a campaign counts as slow from this many results times objectives."""
_GUESS = 0.005
_MOST_IN_BATCH = 1024


@dataclass(frozen=True)
class Lane:
    """Campaigns of one lane cost about the same, so a batch's time says what each of them takes."""

    slow: bool
    size: tuple[int, ...] = ()
    suspect: bool = False


class Triage:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        """Each campaign's share of its last batch's time."""
        self.failures: Counter[str] = Counter()
        self._queues: defaultdict[Lane, dict[str, int]] = defaultdict(dict)
        """Names, each with its turn."""
        self._lanes: dict[str, Lane] = {}
        self._turn = 0

    def add(self, state: CampaignState) -> None:
        if state.name not in self._lanes:
            self._lanes[state.name] = lane = self._lane(state)
            self._queues[lane][state.name] = self._turn = self._turn + 1

    def next_lane(self, slow: bool) -> Lane | None:
        """That of the campaign which has waited longest."""
        turns = {
            lane: next(iter(queue.values())) for lane, queue in self._queues.items() if queue and lane.slow == slow
        }
        return min(turns, key=turns.__getitem__, default=None)

    def drain(self, lane: Lane, batch: Sized) -> Iterator[str]:
        """Takes campaigns off a lane until `batch`, to which the caller adds those that it plans, is full."""
        queue, seconds = self._queues[lane], 0.0
        while queue and seconds < SLOW and len(batch) < (1 if lane.suspect else _MOST_IN_BATCH):
            del queue[name := next(iter(queue))], self._lanes[name]
            before = len(batch)
            yield name
            seconds += (len(batch) - before) * self.seconds.get(name, SLOW if lane.slow else _GUESS)

    def answered(self, names: Sequence[str], seconds: float) -> None:
        for name in names:
            self.seconds[name] = seconds / len(names)
            del self.failures[name]

    def _lane(self, state: CampaignState) -> Lane:
        if self.failures[state.name] >= SUSPECT:
            return Lane(slow=True, suspect=True)
        campaign, results = state.campaign, len(state.evidence)
        outputs, at_once = len(campaign.goals.names), campaign.in_flight
        seconds = self.seconds.get(state.name)
        slow = results * outputs >= _LARGE if seconds is None else seconds > SLOW
        return Lane(
            slow, (len(campaign.parameters), outputs, (results // 64).bit_length(), (at_once // 4).bit_length())
        )
