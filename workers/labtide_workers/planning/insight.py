"""What the model believes: predictions, which parameters matter, and how well it fits. Advice plays no part."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import ndtr

from labtide_campaign.axis import Array
from labtide_campaign.errors import Refused
from labtide_campaign.experiments import Conditions
from labtide_campaign.views import Estimate, Insight, ModelReport, Prediction
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.outputs import Output, limit_outputs, objective_output, standard_errors
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.problem import Problem, with_related
from labtide_workers.planning.requests import Question, Request
from labtide_workers.surrogate.posterior import Posterior

if TYPE_CHECKING:
    from labtide_workers.surrogate.botorch_model import ShiftedGP

_Z95 = 1.959964
_SAMPLES = 512


class _Model:
    """One GP for each objective and each measurement that has values, then those of the limits."""

    def __init__(self, request: Request, device: torch.device) -> None:
        _need_results(request)
        self.picker, goals = Picker(request), request.campaign.goals
        points, values = with_related(self.picker)
        own, errors = len(request.evidence.points), standard_errors(goals, values)
        self.results: dict[str, tuple[Output, int]] = {}
        """With the sign that turns an output back into the result."""
        for k, (name, objective) in enumerate(goals.objectives.items()):
            self.results[name] = (
                objective_output(objective, values[:, k], errors[k], own, faithful=True),
                -1 if objective.goal == "minimize" else 1,
            )
        for name in goals.measurements:
            column = values[:, goals.names.index(name)]
            if not np.isnan(column[:own]).all():
                middle = float(np.nanmedian(column[:own]))
                self.results[name] = Output.of(column, own, np.full(own, np.nan), pivot=middle, faithful=True), 1
        outputs = [*(output for output, _ in self.results.values()), *limit_outputs(goals, values, request.evidence)]
        self.batch = Batch([Problem(self.picker, points, outputs, len(goals.objectives))], device)
        self.posterior = Posterior.of(self.batch.fitted)

    def moments(self, points: Array) -> tuple[Array, Array]:
        """Standardised means and standard deviations: (outputs, points)."""
        features = self.batch.features([points]).expand(self.batch.outputs, -1, -1)
        pieces = [torch.stack(self.posterior.moments(piece)) for piece in features.split(1024, 1)]
        mean, deviation = torch.cat(pieces, 2)[:, :, : len(points), 0].cpu().numpy()
        return mean, deviation

    def predictions(self, conditions: Sequence[Conditions]) -> list[Prediction]:
        mean, deviation = self.moments(self.picker.space.encode(conditions))
        feasible = ndtr(mean / deviation)[len(self.results) :].prod(axis=0)
        noise = self.batch.fitted.noise[:, 0].tolist()
        estimates = {}
        for k, (name, (output, sign)) in enumerate(self.results.items()):
            centres = (sign * (output.offset + output.scale * mean[k])).tolist()
            widths = (_Z95 * output.scale * np.sqrt(deviation[k] ** 2 + noise[k])).tolist()
            estimates[name] = [Estimate(mean=c, low=c - w, high=c + w) for c, w in zip(centres, widths, strict=True)]
        return [
            Prediction(
                parameters=own,
                results={name: column[row] for name, column in estimates.items()},
                feasible=float(feasible[row]),
            )
            for row, own in enumerate(conditions)
        ]

    def importance(self) -> Array:
        """Total-effect indices of the predicted mean, by shuffling one parameter at a time: (outputs, parameters)."""
        rng = np.random.default_rng(0)
        points = self.picker.sampler.sample(_SAMPLES, rng)
        points = points[np.resize(np.arange(len(points)), _SAMPLES)]
        base, effects = self.moments(points)[0], []
        for column in range(len(self.picker.request.campaign.parameters)):
            shuffled = points.copy()
            shuffled[:, column] = rng.permutation(points[:, column])
            effects.append(np.square(self.moments(shuffled)[0] - base).mean(axis=1) + 1e-30)
        return np.asarray((effects / np.sum(effects, axis=0)).T)

    def reports(self) -> dict[str, ModelReport]:
        """Leave-one-out errors have a closed form, αᵢ / K⁻¹ᵢᵢ, with the hyperparameters held as fitted."""
        fitted, importance = self.batch.fitted, self.importance()
        precision = fitted.whitener.square().sum(1)
        tensors = fitted.weights / precision, precision, fitted.data.outcomes, fitted.data.sources[..., 0] > 0
        errors, precisions, outcomes, own = (tensor.cpu().numpy() for tensor in tensors)
        reports = {}
        for k, (name, (output, sign)) in enumerate(self.results.items()):
            error, variance = errors[k, own[k]], float(outcomes[k, own[k]].var())
            measured = sign * (output.offset + output.scale * outcomes[k, own[k]])
            reports[name] = ModelReport(
                importance=dict(zip(self.picker.request.campaign.parameters, importance[k].tolist(), strict=True)),
                r2=1 - float(np.mean(error**2)) / variance if variance > 1e-16 else 0.0,
                rmse=output.scale * float(np.mean(error**2)) ** 0.5,
                coverage=float(np.mean(error**2 * precisions[k, own[k]] <= _Z95**2)),
                measured=measured.tolist(),
                left_out=(measured - sign * output.scale * error).tolist(),
            )
        return reports


def explain(request: Request, question: Question, device: torch.device | str = "cpu") -> Insight:
    with torch.no_grad():
        model = _Model(request, torch.device(device))
        return Insight(
            predictions=model.predictions(question.conditions) if question.conditions else [],
            models=model.reports() if question.reports else {},
        )


def shifted_model(request: Request, device: torch.device | str = "cpu") -> "ShiftedGP":
    """The planner's own model of the first objective."""
    from labtide_workers.surrogate.botorch_model import ShiftedGP  # BoTorch takes seconds to import

    _need_results(request)
    with torch.no_grad():
        return ShiftedGP(Batch([Problem.of(Picker(request))], torch.device(device)).posterior)


def _need_results(request: Request) -> None:
    if request.evidence.infeasible.all():
        raise Refused(f"{request.campaign.name} has no results yet, so there is no model")
