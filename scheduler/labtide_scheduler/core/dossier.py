"""All that a campaign's page and its report tell, copied from the state so that it can be laid out at leisure."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Experiment, State
from labtide_campaign.notes import Hypothesis, Note
from labtide_campaign.views import CampaignView
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Written
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.views import campaign_view
from labtide_scheduler.core.waiting import Live

_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Milestone:
    number: int
    """How many results there were."""
    experiment: Experiment
    """With the means of its replicates as its results."""


@dataclass(frozen=True)
class Career:
    """A hypothesis over time."""

    last: Hypothesis
    confidence: dict[int, float]
    """By the number of results."""
    held: bool


@dataclass(frozen=True)
class Dossier:
    campaign: Campaign
    view: CampaignView
    experiments: list[Experiment]
    results: list[Experiment]
    """Completed and infeasible, in the order in which they came."""
    eligible: set[str]
    """Those of them that lie in today's space and meet its limits."""
    milestones: dict[str, list[Milestone]]
    """For each objective, each result that was the best so far."""
    rounds: list[int]
    """The numbers of results at which the hypotheses are shown."""
    hypotheses: list[Career]
    notes: list[Note]
    written: dict[str, Written]
    tokens: int


def dossier(lab: Lab, state: CampaignState, live: Live) -> Dossier:
    copies = {id: replace(experiment) for id, experiment in state.experiments.items()}
    results, evidence, goals = [copies[id] for id in state.evidence], state.arrays(), state.campaign.goals
    allowed = state.campaign.space.allows(evidence.points) & ~evidence.infeasible
    groups, means = goals.pooled(evidence.points, evidence.values, allowed)
    scores, order = goals.scores(means), np.argsort([rows[-1] for rows in groups])

    def milestones(column: int) -> Iterator[Milestone]:
        ranked = scores[order, 0 if goals.weighted else column]
        for group in order[ranked > np.maximum.accumulate([-np.inf, *ranked])[:-1]].tolist():
            rows, values = groups[group], dict(zip(goals.names, means[group].tolist(), strict=True))
            measured = {name: value for name, value in values.items() if not np.isnan(value)}
            yield Milestone(rows[-1] + 1, replace(results[rows[0]], results=measured, replicates=len(rows)))

    rounds = state.dialogue.hypotheses
    times = list(rounds)
    confidence: dict[str, dict[int, float]] = {}
    for time in times:
        for hypothesis in rounds[time]:
            confidence.setdefault(hypothesis.name, {})[time] = hypothesis.confidence
    shown = np.unique(np.linspace(0, len(times) - 1, min(len(times), _MOST_ROUNDS)).round().astype(int))
    return Dossier(
        campaign=state.campaign,
        view=campaign_view(lab, state, live),
        experiments=list(copies.values()),
        results=results,
        eligible={results[row].id for rows in groups for row in rows if results[row].state is State.COMPLETED},
        milestones={name: list(milestones(column)) for column, name in enumerate(goals.objectives)},
        rounds=[times[position] for position in shown],
        hypotheses=[
            Career(last, confidence[name], times[-1] in confidence[name])
            for name, last in {h.name: h for time in times for h in rounds[time]}.items()
        ],
        notes=[lab.notes[id] for id in state.notes if id in lab.notes],
        written=dict(state.dialogue.written),
        tokens=state.dialogue.tokens,
    )
