"""Which job an instrument gets next. The queue is worked out from the lab, and its grants live in memory alone.

Jobs are filed by the instrument that they ask for, their rank and their owner, so a choice costs no more with a
thousand campaigns than with ten.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from labtide_campaign.experiments import State
from labtide_campaign.options import PERSON
from labtide_scheduler.core import jobs, quality
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.instrument_state import InstrumentState
from labtide_scheduler.core.jobs import Job
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.sharing import Owner, Rank
from labtide_scheduler.core.stopping import stop_reason

_Lane = dict[Rank, dict[Owner, dict[tuple[str, int], Job]]]
"""An owner's jobs stand in the order of their wait, by campaign and step."""


@dataclass(frozen=True, eq=False)
class Grant:
    run: str
    connection: str
    instrument: str
    job: Job
    secured: tuple[str, ...]
    """The instruments for `job.to_secure`."""
    at: float


class WorkQueue:
    def __init__(self, lab: Lab, rng: random.Random, silent: Callable[[str], bool] = lambda _: False) -> None:
        self.lab, self._rng, self._silent = lab, rng, silent
        self.grants: dict[str, Grant] = {}
        """By run."""
        self._granted: dict[str, list[Grant]] = {}
        """By campaign."""
        self._offered: Counter[str] = Counter()
        """Grants, by instrument."""
        self._promised: Counter[str] = Counter()
        """Slots that grants will take or secure, by instrument."""
        self._lanes: dict[tuple[str, str | None], _Lane] = {}
        self._filed: dict[str, dict[tuple[object, ...], Job]] = {}
        self.refresh(sorted(lab.campaigns.values(), key=lambda state: state.served_at))

    @property
    def empty(self) -> bool:
        return not self._lanes

    def refresh(self, changed: Iterable[CampaignState]) -> None:
        """Call this with every campaign that events have touched."""
        for state in changed:
            grants = self._granted.get(state.name, ())
            granted = {experiment.id for grant in grants for experiment in grant.job.experiments}
            starting = sum(len(grant.job.experiments) for grant in grants if grant.job.step == 0)
            ready = (job for job in jobs.ready(self.lab, state, granted, starting) if job.wanted.kind != PERSON)
            before, after = self._filed.get(state.name, {}), {_place(job): job for job in ready}
            for place in before.keys() - after.keys():
                self._remove(before[place])
            for job in after.values():
                lane = self._lanes.setdefault((job.wanted.kind, job.wanted.name), {})
                lane.setdefault(job.rank, {}).setdefault(job.campaign.owner, {})[state.name, job.step] = job
            self._filed[state.name] = after

    def grant(self, instrument: InstrumentState, now: float) -> Grant | None:
        if not any(self._lanes_of(instrument)) or not self.has_room(instrument):
            return None
        job = self._booked(instrument, now) or (self._free(instrument) > 0 and self._next(instrument, now))
        if not job or (secured := self._secure(job, instrument, now)) is None:
            return None
        if filed := self._filed[job.state.name].pop(_place(job), None):  # it goes to the back
            self._remove(filed)
        others = [g.job for g in self._granted.get(job.state.name, ()) if g.instrument == instrument.name]
        job = quality.in_place_of(self.lab, job, instrument.name, others, now, self._rng)
        grant = Grant(f"{self._rng.getrandbits(48):012x}", instrument.connection, instrument.name, job, secured, now)
        self.grants[grant.run] = grant
        self._granted.setdefault(job.state.name, []).append(grant)
        self._count(grant, 1)
        self.refresh([job.state])
        return grant

    def take(self, run: str) -> Grant:
        """The grant is being started. Its campaign must be refreshed afterwards."""
        grant = self.grants.pop(run)
        self._granted[grant.job.state.name].remove(grant)
        self._count(grant, -1)
        return grant

    def revoke(self, which: Callable[[Grant], bool]) -> None:
        self.refresh([self.take(grant.run).job.state for grant in list(self.grants.values()) if which(grant)])

    def has_room(self, instrument: InstrumentState) -> bool:
        """Whether its controller has a slot without a run or a grant. That slot may be secured."""
        return len(instrument.runs) + self._offered[instrument.name] < instrument.equipment.slots

    def _count(self, grant: Grant, change: int) -> None:
        self._offered[grant.instrument] += change
        uses_booking = grant.job.booked_on(self.lab.instruments[grant.instrument])
        for name in grant.secured if uses_booking else (grant.instrument, *grant.secured):
            self._promised[name] += change

    def _free(self, instrument: InstrumentState) -> int:
        return instrument.free_slots - self._promised[instrument.name]

    def _remove(self, job: Job) -> None:
        lane = self._lanes[key := (job.wanted.kind, job.wanted.name)]
        owners = lane[job.rank]
        del owners[job.campaign.owner][job.state.name, job.step]
        if not owners[job.campaign.owner]:
            del owners[job.campaign.owner]
        if not owners:
            del lane[job.rank]
        if not lane:
            del self._lanes[key]

    def _lanes_of(self, instrument: InstrumentState) -> tuple[_Lane, _Lane]:
        kind = instrument.kind
        return self._lanes.get((kind, None), {}), self._lanes.get((kind, instrument.name), {})

    def _booked(self, instrument: InstrumentState, now: float) -> Job | None:
        for booking in instrument.bookings:
            grants = self._granted.get(self.lab.experiments[next(iter(booking.experiments))].campaign, ())
            job = jobs.booked(self.lab, booking, {e.id for grant in grants for e in grant.job.experiments})
            if job and self._suits(instrument, job, job.step, now):
                return job
        return None

    def _next(self, instrument: InstrumentState, now: float) -> Job | None:
        """The job whose turn it is. If it can't yet secure its next instrument, this one stands idle for it."""

        def usable(job: Job) -> bool:
            if not self._takes(instrument, job, now):
                return False
            return self._secure(job, instrument, now) is not None or self._worth_a_wait(job, instrument, now)

        pool, firsts = self.lab.pools[instrument.kind], dict[Rank, list[Job]]()
        for rank, waiting in self._waiting(instrument, now):
            if job := next(filter(usable, waiting), None):
                firsts.setdefault(rank, []).append(job)
        if not firsts:
            return None
        best = {
            rank: min(found, key=lambda job: (pool.shares[job.rank].used(job.campaign.owner), job.state.served_at))
            for rank, found in firsts.items()
        }
        return best[pool.turn({rank: job.state.served_at for rank, job in best.items()})]

    def _waiting(self, instrument: InstrumentState, now: float) -> Iterator[tuple[Rank, Iterable[Job]]]:
        """For each rank in each of the instrument's lanes, its jobs in order."""
        if instrument.held and not instrument.draining:
            return
        if state := instrument.reservation(now):
            own = self._filed[state.name].values()
            yield from ((job.rank, [job]) for job in own if instrument.addressed(job.campaign, job.step))
            return
        for lane in self._lanes_of(instrument):
            for rank, owners in lane.items():
                if rank.under_way or not instrument.draining:
                    order = sorted(owners, key=self.lab.pools[instrument.kind].shares[rank].used)
                    yield rank, (job for waiting in map(owners.__getitem__, order) for job in waiting.values())

    def _takes(self, instrument: InstrumentState, job: Job, now: float) -> bool:
        """A sample keeps to the slot that was secured for it, unless that instrument can no longer run it."""
        if job.booking and self._suits(job.booking.instrument, job, job.step, now):
            return False
        return self._suits(instrument, job, job.step, now) and not (job.step == 0 and stop_reason(job.state, now))

    def _suits(self, instrument: InstrumentState, job: Job, step: int, now: float) -> bool:
        return (
            instrument.addressed(job.campaign, step)
            and not instrument.closed_to(job.experiments[0], now, job.booked_on(instrument))
            and not instrument.objection_to(job.campaign, step, job.experiments)
        )

    def _able(self, job: Job, step: int, now: float) -> Iterator[InstrumentState]:
        instruments = self.lab.of_kind(job.campaign.steps[step].kind)
        return (other for other in instruments if not self._silent(other.name) and self._suits(other, job, step, now))

    def _secure(self, job: Job, own: InstrumentState, now: float) -> tuple[str, ...] | None:
        """A free slot for each step that the job must secure, or None if there isn't one."""
        chosen = [own.name]
        for step in job.to_secure:
            free = (other for other in self._able(job, step, now) if self._free(other) > chosen.count(other.name))
            if (found := next((other for other in free if not self._owed(other, job, now)), None)) is None:
                return None
            chosen.append(found.name)
        return tuple(chosen[1:])

    def _owed(self, instrument: InstrumentState, job: Job, now: float) -> bool:
        """An instrument alternates between secured samples and its other work, so that neither starves."""
        return instrument.secured_last and any(
            (not other.to_secure or other.state.served_at < job.state.served_at) and self._takes(instrument, other, now)
            for _, waiting in self._waiting(instrument, now)
            for other in waiting
        )

    def _worth_a_wait(self, job: Job, own: InstrumentState, now: float) -> bool:
        """Two busy instruments may never be free at one moment, so in the end the last free one waits for the other."""
        if not self.lab.pools[own.kind].passed_over(job.state.served_at):
            return False
        if any(other is not own and self._free(other) > 0 for other in self._able(job, job.step, now)):
            return False
        needed = Counter(job.campaign.steps[step].kind for step in job.to_secure)
        return all(
            sum(self._in_service(other) - (other is own) for other in self._able(job, step, now))
            >= needed[job.campaign.steps[step].kind]
            for step in job.to_secure
        )

    def _in_service(self, instrument: InstrumentState) -> int:
        """The slots that will come free without an operator."""
        runs = instrument.runs.values()
        stuck = sum(all(self.lab.experiments[id].state is not State.RUNNING for id in run.experiments) for run in runs)
        lost = sum(
            any(self.lab.experiments[id].state is State.UNKNOWN for id in b.experiments) for b in instrument.bookings
        )
        return instrument.equipment.slots - stuck - lost


def _place(job: Job) -> tuple[object, ...]:
    return job.wanted.kind, job.wanted.name, job.rank, job.campaign.owner, job.step
