"""Packs problems of one shape into tensors, and refits their GPs together."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from labtide_campaign.axis import Array
from labtide_workers.planning.fronts import BOLDNESS, fit_fronts, with_bends
from labtide_workers.planning.problem import Problem
from labtide_workers.planning.sampler import sobol
from labtide_workers.surrogate.acquisition import Acquisition
from labtide_workers.surrogate.bend import bent, straightened
from labtide_workers.surrogate.boxes import Boxes
from labtide_workers.surrogate.fit import EXTRA, FIT_ROWS, Factorised, Observations, fit
from labtide_workers.surrogate.posterior import Posterior, Regions
from labtide_workers.surrogate.rays import Rays


class Batch:
    def __init__(self, problems: Sequence[Problem], device: torch.device) -> None:
        self.problems, self.device = problems, device
        self.pickers = [problem.picker for problem in problems]
        self.outputs, self.matched = len(problems[0].outputs), problems[0].matched
        self.width = max(picker.domain.features.width for picker in self.pickers)
        data = self._observations()
        previous = self.previous_hyperparameters()
        self._bends: Tensor | None = None
        if problems[0].front:
            self.hyperparameters, bends = fit_fronts(problems, data, previous)
            if bends.any():
                self._bends, data = bends, with_bends(data, bends)
        else:
            self.hyperparameters = fit(data, previous)
        self.fitted = Factorised(data, self.hyperparameters)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def features(self, points: Sequence[Array], length: int = 1) -> Tensor:
        """Each campaign's points, padded with zeros: (B, at least `length`, F)."""
        features = np.zeros((len(points), max(length, *map(len, points)), self.width))
        for picker, own, out in zip(self.pickers, points, features, strict=True):
            if len(own):
                picker.domain.features(own, out)
        return self.tensor(features) if self._bends is None else bent(self.tensor(features), self._bends)

    def positions(self, features: Tensor) -> Tensor:
        """Where the first D features, (B, R, D), lie on their axes' own scales."""
        return features if self._bends is None else straightened(features, self._bends[..., : features.shape[-1]])

    def fitted_hyperparameters(self) -> list[list[list[float]]]:
        """For each campaign, without padding. NaN marks a fit that failed."""
        fitted = self.hyperparameters.masked_fill(self.fitted.failed[:, None], torch.nan)
        rows = fitted.cpu().numpy().round(4).reshape(len(self.pickers), self.outputs, -1).tolist()
        counts = [len(picker.domain.features.groups) for picker in self.pickers]
        return [[row[:count] + row[-EXTRA:] for row in own] for own, count in zip(rows, counts, strict=True)]

    @cached_property
    def posterior(self) -> Posterior:
        """Shifted by the advice."""
        posterior = Posterior.of(self.fitted)
        confidences = [[c.advice.confidence * c.weight for c, _ in picker.regions] for picker in self.pickers]
        return posterior.shifted(self.regions(confidences)) if any(confidences) else posterior

    def acquisition(self) -> Acquisition:
        """With the running experiments, and those picked so far, taken into account."""
        boldness = BOLDNESS if self.problems[0].front else 1.0
        acquisition = Acquisition(self.posterior, self._gains(), self.matched, self.problems[0].cautious, boldness)
        running = [np.concatenate([picker.request.pending, picker.picked]) for picker in self.pickers]
        counts = np.array([len(points) for points in running])
        if not counts.any():
            return acquisition
        real = self.tensor(np.arange(counts.max()) < counts[:, None])
        return acquisition.after(self.features(running), self.draws(counts.tolist()), real)

    def draws(self, counts: Sequence[int]) -> Tensor:
        """Standard normal draws for this many experiments of each campaign: (B, M, most, S)."""
        samples = self.problems[0].samples
        draws = []
        for picker, count in zip(self.pickers, counts, strict=True):
            uniform = sobol(samples, count * self.outputs, picker.rng) if count else np.empty((samples, 0))
            if count and len(picker.request.pending) + len(picker.picked):
                uniform = picker.rng.permutation(uniform)  # two shifts of one sequence would be correlated
            draws.append(ndtri(uniform.T.clip(1e-6, 1 - 1e-6)).reshape(count, self.outputs, samples))
        return self.tensor(_stacked(draws, 0.0)).transpose(1, 2)

    def _gains(self) -> Boxes | Rays:
        """The outcomes that would improve on the results."""
        references, fronts, _ = zip(*(problem.incumbents for problem in self.problems), strict=True)
        reference, leaders = self.tensor(np.array(references)), self.tensor(_stacked(fronts, -np.inf))[:, None]
        if not self.problems[0].by_rays:
            return Boxes.above(reference).without(leaders)
        origins, directions = zip(*(problem.rays() for problem in self.problems), strict=True)
        return Rays.above(reference, self.tensor(np.array(origins)), self.tensor(np.array(directions))).without(leaders)

    def _observations(self) -> Observations:
        count, rows = len(self.problems), max(len(problem.points) for problem in self.problems)
        features = np.zeros((count, rows, self.width))
        outcomes, noise = np.full((2, count, self.outputs, rows), np.nan)
        related = np.zeros((count, 1, rows), dtype=bool)
        for index, problem in enumerate(self.problems):
            size, own = len(problem.points), problem.own
            order: np.ndarray | slice = slice(None)
            if size > FIT_ROWS:  # the fit sees only the first rows, so they must be a fair sample
                shuffle = np.random.default_rng(0).permutation
                order = np.concatenate([shuffle(own), own + shuffle(size - own)])
            problem.picker.domain.features(problem.points[order], features[index])
            features[index, own:size, problem.picker.domain.features.width - 1] = 1
            related[index, 0, own:] = True
            for position, output in enumerate(problem.outputs):
                outcomes[index, position, :size] = output.outcomes[order]
                noise[index, position, :size] = output.noise[order]
        sources = np.stack([~related, related], axis=-1) & ~np.isnan(outcomes)[..., None]
        layouts = [picker.domain.features for picker in self.pickers]
        prior = _stacked([layout.prior for layout in layouts], 1.0)[:, None].repeat(self.outputs, axis=1)
        if self.problems[0].cautious:  # fitted freely, a sharp edge shortens them until no failure warns of the next
            prior[:, -1, :, 0] += 0.5
            prior[:, -1, :, 1] = 0.25
        return Observations(
            features=self.each_output(self.tensor(features)),
            outcomes=self.tensor(np.nan_to_num(outcomes)).flatten(0, 1),
            sources=self.tensor(sources.astype(float)).flatten(0, 1),
            known_noise=self.tensor(noise).flatten(0, 1),
            groups=self.each_output(self.tensor(_stacked([layout.groups for layout in layouts], 0.0))),
            lengthscale_prior=self.tensor(prior).flatten(0, 1),
        )

    def previous_hyperparameters(self) -> Tensor:
        """Those of each campaign's last plan, or NaN."""
        lengthscales = max(len(picker.domain.features.groups) for picker in self.pickers)
        previous = np.full((len(self.pickers), self.outputs, lengthscales + EXTRA), np.nan)
        for picker, rows in zip(self.pickers, previous, strict=True):
            count = len(picker.domain.features.groups)
            for row, last in zip(rows, picker.request.hyperparameters, strict=False):
                if len(last) == count + EXTRA:
                    row[:count], row[-EXTRA:] = last[:count], last[count:]
        return self.tensor(previous).flatten(0, 1)

    def regions(self, confidences: Sequence[Sequence[float]]) -> Regions:
        """Each campaign's advised regions, at these confidences."""
        points, weights = [], []
        for picker in self.pickers:
            grids = [grid for _, grid in picker.regions]
            points.append(np.concatenate([picker.taken[:0], *(grid.points for grid in grids)]))
            membership = np.repeat(np.eye(len(grids)), [len(grid.points) for grid in grids], axis=0)
            weights.append(membership * np.concatenate([[], *(grid.weights for grid in grids)])[:, None])
        confidence = _stacked([np.array(own) for own in confidences], 0.0)
        is_objective = np.arange(self.outputs) < len(self.matched)
        matched = np.array([output.matched for problem in self.problems for output in problem.outputs])
        return Regions(
            grid=self.each_output(self.features(points)),
            weights=self.each_output(self.tensor(_stacked(weights, 0.0))),
            confidence=self.tensor(confidence[:, None] * is_objective[:, None]).flatten(0, 1),
            matched=self.tensor(matched),
        )

    def each_output(self, tensor: Tensor) -> Tensor:
        return tensor.repeat_interleave(self.outputs, 0)


def _stacked(arrays: Sequence[Array], filler: float) -> Array:
    stacked = np.full((len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True))), filler)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked
