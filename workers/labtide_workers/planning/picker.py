"""One campaign's side of a decision: where it may still look, what is taken, and what it has picked."""

import numpy as np
from scipy.spatial.distance import cdist

from labtide_campaign.advice import Condition
from labtide_campaign.axis import Array, Mask
from labtide_campaign.experiments import Origin
from labtide_campaign.space import keys
from labtide_workers.planning.domain import domain_of
from labtide_workers.planning.regions import Grid, grid_of
from labtide_workers.planning.requests import Counsel, Plan, Request

RESOLUTION = 1e-4
"""On a continuous axis, points closer than this share of the range are the same experiment."""
HEDGE = 3
"""Every third experiment is chosen without favour for advised regions, so that there is something to judge them by."""
_MOST_SUPPORT = 4.0


class Picker:
    def __init__(self, request: Request) -> None:
        self.request, self.space = request, request.campaign.space
        self.domain = domain_of(request.campaign)
        self.sampler = self.domain.sampler
        """Narrows to the shared values once a plate has its first well."""
        self.rng = np.random.default_rng([request.campaign.seed, request.decision])
        self.taken = np.concatenate([request.evidence.points, request.pending, request.barred])
        self.plan = Plan()
        laid = [(counsel, grid_of(counsel.advice.where, self.sampler)) for counsel in request.advice]
        self.regions: list[tuple[Counsel, Grid]] = [(counsel, grid) for counsel, grid in laid if grid is not None]
        self._shared = [name for name, parameter in request.campaign.parameters.items() if parameter.shared]
        self._smooth = [(column, axis) for column, axis in enumerate(self.sampler.axes) if axis.values is None]
        self._exhausted = False

    @property
    def wants_more(self) -> bool:
        return len(self.plan.conditions) < self.request.count and not self._exhausted

    @property
    def picked(self) -> Array:
        return self.taken[len(self.taken) - len(self.plan.conditions) :]

    def hedges(self, ahead: int = 0) -> bool:
        """Whether the next pick, or the one so many after it, is chosen without favour."""
        return self.request.campaign.trust == "earned" and (len(self.taken) + ahead) % HEDGE == HEDGE - 1

    def support(self, points: Array, adviser: str | None = None) -> Array:
        """The summed confidence of the regions that hold each point: as it counts now, or as one adviser stated it."""
        support, total = np.zeros(len(points)), 0.0
        for counsel, grid in self.regions if self.request.campaign.trust == "earned" else ():
            weight = counsel.advice.confidence * (counsel.weight if adviser is None else counsel.adviser == adviser)
            support += weight * grid.covers(points)
            total += weight
        return support * _MOST_SUPPORT / max(total, _MOST_SUPPORT)

    def new(self, points: Array) -> Mask:
        """Which points haven't been run, and fit the plate."""
        if self.sampler.listed is None and self._smooth:
            gaps = cdist(self._located(points), self._located(self.taken), "chebyshev")
            new = np.asarray(np.all(gaps > RESOLUTION, axis=1))
        else:
            taken = set(keys(self.taken))
            new = np.array([key not in taken for key in keys(points)], dtype=bool)
        if self.plan.conditions and self._shared:
            columns = [self.space.columns[name] for name in self._shared]
            new &= (points[:, columns] == self.taken[-1, columns]).all(axis=1)
        return new

    def fresh(self, count: int) -> Array:
        """Up to `count` new points in random order. If the space is listed, none means that it is exhausted."""
        if self.sampler.listed is None:
            points = self.sampler.sample(count, self.rng)
            return points if self._smooth else points[self.new(points)]
        points = self.sampler.sample(count + len(self.taken), self.rng)
        return points[self.new(points)][:count]

    def take(self, ranked: Array, origin: Origin) -> bool:
        """Pick the first of these points that is allowed and new."""
        for chunk in (ranked[:1], *(ranked[start : start + 32] for start in range(1, len(ranked), 32))):
            points = self._tidied(chunk)
            if len(usable := points[self.space.allows(points) & self.new(points)]):
                self._keep(usable[0], origin)
                return True
        return False

    def give_up(self) -> None:
        self._exhausted = True

    def _keep(self, point: Array, origin: Origin) -> None:
        self.taken = np.concatenate([self.taken, point[None]])
        self.plan.conditions.append(conditions := self.space.decode(point))
        self.plan.origins.append(origin)
        self.plan.backing.append({})
        if self._shared and len(self.plan.conditions) == 1:
            plate = {name: Condition(value=conditions[name]) for name in self._shared}
            if (narrowed := self.sampler.within(plate)) is None:
                return self.give_up()
            self.sampler = narrowed
        return None

    def _tidied(self, points: Array) -> Array:
        """Free continuous values keep about six digits of their range, so that they can be read and typed."""
        points = points.copy()
        for column, axis in self._smooth:
            if self.sampler.smooth[column]:
                digits = 6 - int(np.ceil(np.log10(axis.low if axis.log else axis.high - axis.low)))
                points[:, column] = points[:, column].round(digits).clip(axis.low, axis.high)
        return points

    def _located(self, points: Array) -> Array:
        located = points / RESOLUTION**2  # any difference on a discrete axis counts
        for column, axis in self._smooth:
            located[:, column] = axis.to_unit(points[:, column])
        return located
