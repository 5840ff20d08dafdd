"""What all simulators share: a duration, noise and faults."""

import asyncio
import random
import time
from collections.abc import Sequence

from labtide_campaign.errors import InvalidInput
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument, Results, Verdict, only


class Simulator(Instrument):
    """Subclasses write `measure`.

    `duration` is in seconds, `noise` is a standard deviation relative to each result, and `faults` is the share of
    attempts that end in a fault after which a retry is safe.
    """

    def __init__(
        self, *, duration: float = 0.0, noise: float = 0.0, faults: float = 0.0, seed: int | None = None
    ) -> None:
        if not all(isinstance(value, int | float) and value >= 0 for value in (duration, noise, faults)):
            raise InvalidInput("duration, noise and faults must be numbers of 0 or more")
        self.duration, self.noise, self.faults = duration, noise, faults
        self._rng = random.Random(seed)

    def measure(self, experiment: Experiment) -> dict[str, float]:
        """The results without noise."""
        raise NotImplementedError

    async def run(self, experiment: Experiment) -> Results:
        return only(await self.run_plate([experiment]))

    async def run_plate(self, experiments: Sequence[Experiment]) -> Sequence[Verdict]:
        end = time.monotonic() + self.duration
        while (left := end - time.monotonic()) > 0:
            if experiments[0].cancelled:
                raise Cancelled
            experiments[0].progress(1 - left / self.duration)
            await asyncio.sleep(min(left, 0.25))
        return [self._verdict(experiment) for experiment in experiments]

    def recover(self, experiments: Sequence[Experiment]) -> Sequence[Verdict]:
        """Nothing physical happened, so an interrupted run can simply be finished."""
        return [self._verdict(experiment) for experiment in experiments]

    def _verdict(self, experiment: Experiment) -> Verdict:
        if self._rng.random() < self.faults:
            return Fault("a simulated fault", retry=True)
        try:
            results = self.measure(experiment).items()
            return {name: v if isinstance(v, str) else v * self._rng.gauss(1, self.noise) for name, v in results}
        except (Fault, Infeasible) as verdict:
            return verdict
