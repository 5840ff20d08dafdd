"""What to ask the model so as to show what it believes, and its answers in that form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

import numpy as np

from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Conditions, Experiment, State, Value
from labtide_campaign.views import Insight, ModelReport, Prediction
from labtide_scheduler.core import decisions
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_workers.planning.requests import OPENING, Evidence, Question, Request

_STEPS = 25
_MOST_CHOICES = 200


@dataclass(frozen=True)
class Beliefs:
    campaign: Campaign
    """As it was when the model was asked."""
    models: dict[str, ModelReport]
    through: Conditions
    slices: dict[str, list[Prediction]]
    """For each parameter: predictions along it, with the others as in `through`."""

    @classmethod
    def of(cls, campaign: Campaign, answer: Insight) -> Self:
        """From the answer to `overview`."""
        predictions = iter(answer.predictions)
        through = next(predictions).parameters
        slices = {name: list(islice(predictions, len(_along(campaign, name)))) for name in campaign.parameters}
        return cls(campaign, answer.models, through, slices)


def has_model(state: CampaignState) -> bool:
    return len(list(islice(_completed(state), OPENING))) == OPENING


def overview(state: CampaignState) -> tuple[Request, Question] | None:
    if not has_model(state):
        return None
    campaign, request = state.campaign, decisions.decide(state, 0).request
    through = next(chain(state.front(), _completed(state))).parameters
    sweeps = [through | {name: value} for name in campaign.parameters for value in _along(campaign, name)]
    return request, Question([through, *sweeps], reports=True)


def forecast(state: CampaignState, experiment: Experiment) -> tuple[Request, Question] | None:
    """For its prediction from the results that came before it was proposed, if those were enough for a model."""
    request = decisions.decide(state, 0).request
    earlier = np.array([e.finished_at <= experiment.proposed_at for e in state.evidence.values()], dtype=bool)
    points, values, infeasible = request.evidence.points, request.evidence.values, request.evidence.infeasible
    if (earlier & ~infeasible).sum() < OPENING:
        return None
    evidence = Evidence(points[earlier], values[earlier], infeasible[earlier])
    return replace(request, evidence=evidence, hyperparameters=()), Question([experiment.parameters])


def _completed(state: CampaignState) -> Iterator[Experiment]:
    return (experiment for experiment in state.evidence.values() if experiment.state is State.COMPLETED)


def _along(campaign: Campaign, name: str) -> list[Value]:
    axis = campaign.space.axes[name]
    if axis.labels:
        return list(axis.labels[:_MOST_CHOICES])
    return list(np.unique(axis.from_unit(np.linspace(0, 1, _STEPS))).tolist())
