"""Decides when a driver's `safe_state` is called."""

import asyncio
import logging

from labtide_campaign.errors import LabtideError
from labtide_campaign.text import printable
from labtide_instruments.driving import Job, call
from labtide_instruments.instrument import Fault, Instrument
from labtide_protos.v1.common_pb2 import Outcome
from labtide_protos.v1.instrument_pb2 import ReportRequest

log = logging.getLogger("labtide.instrument")


class Safety:
    """The safe state concerns the whole instrument, so it waits for the runs in other slots, and new runs wait for it.

    One that failed is tried again only before the next run, that is, after an operator has released the instrument.
    """

    def __init__(self, instrument: Instrument) -> None:
        self._instrument = instrument
        self._has_hook = instrument.has_safe_state
        self._due = self._has_hook
        self._touched = False
        self._running = 0
        self._changed = asyncio.Condition()

    async def reach(self) -> None:
        """Raises a `Fault` that says why not."""
        self._due = self._has_hook
        try:
            if self._has_hook:
                await call(self._instrument.safe_state)
        except Exception as error:
            cause = error if isinstance(error, LabtideError) else f"{type(error).__name__}: {error}"
            raise Fault(f"the safe state wasn't reached: {printable(cause, 2000)}") from error
        self._due, self._touched = False, True

    def adopt(self) -> None:
        """Count a run that began before this program did."""
        self._running, self._touched = self._running + 1, True

    async def begin(self) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: not (self._due and self._running))
            if self._due:
                await self.reach()
            self._running += 1

    async def end(self, troubled: bool) -> Fault | None:
        async with self._changed:
            self._running -= 1
            self._due |= troubled and self._has_hook
            self._changed.notify_all()
            return await self._try() if self._due and not self._running else None

    async def end_run(self, job: Job, report: ReportRequest) -> None:
        """If the safe state isn't reached, what has no result becomes a fault that holds the instrument."""
        troubled = job.cancelled or any(outcome.state != Outcome.COMPLETED for outcome in report.outcomes)
        if failure := await self.end(troubled):
            for outcome in report.outcomes:
                if outcome.state in (Outcome.FAULTED, Outcome.CANCELLED):
                    outcome.state, outcome.retry = Outcome.FAULTED, False
                    outcome.detail = "; ".join(filter(None, [outcome.detail, str(failure)]))

    async def leave(self) -> None:
        if self._touched:
            await self._try()

    async def _try(self) -> Fault | None:
        try:
            await self.reach()
        except Fault as failure:
            log.error("%s", failure)
            return failure
        return None
