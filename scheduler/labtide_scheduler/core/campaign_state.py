"""One campaign's state."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from msgspec.structs import replace

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.views import Status
from labtide_scheduler.core.dialogue import Dialogue
from labtide_scheduler.core.trust import trust
from labtide_workers.planning.requests import Counsel, Evidence

MEASURED = (State.COMPLETED, State.INFEASIBLE)
FILE_ADVISER = "campaign file"
MOST_ADVICE = 20
"""Of the advice that people give during a run, the newest this many count."""
HALF_LIFE = 40
"""Advice counts half as much after this many further results."""
_REMEMBERED = 100


@dataclass(eq=False)
class CampaignState:
    campaign: Campaign
    status: Status = Status.RUNNING
    reason: str = ""
    status_at: float = 0.0
    experiments: dict[str, Experiment] = field(default_factory=dict)
    by_state: dict[State, dict[str, Experiment]] = field(default_factory=lambda: {state: {} for state in State})
    evidence: dict[str, Experiment] = field(default_factory=dict)
    """Completed and infeasible experiments, in the order of their results."""
    in_doubt: dict[str, Experiment] = field(default_factory=dict)
    """Those that would be evidence, had a control not failed."""
    replaced: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    """The earlier results of experiments that have been corrected. None at all if it was infeasible."""
    started_on: dict[str, list[Experiment]] = field(default_factory=dict)
    """By instrument, in order. Kept while the campaign has controls."""
    spent: int = 0
    origins: Counter[Origin] = field(default_factory=Counter)
    revision: int = 0
    """Rises whenever a plan could come out differently."""
    planned_on: int = 0
    """The revision that the last plan saw."""
    decisions: int = 0
    exhausted: bool = False
    hyperparameters: list[list[float]] = field(default_factory=list)
    given: list[tuple[str, Advice, int]] = field(default_factory=list)
    """By people, each with its adviser and the number of own results before it."""
    backing: dict[str, dict[str, float]] = field(default_factory=dict)
    dialogue: Dialogue = field(default_factory=Dialogue)
    notes: list[str] = field(default_factory=list)
    """The ids of those that the LLM took from this campaign."""
    duration: float | None = None
    """A running mean of an experiment's seconds."""
    served_at: float = 0.0
    _front: list[Experiment] | None = None

    @property
    def name(self) -> str:
        return self.campaign.name

    @property
    def proposed(self) -> dict[str, Experiment]:
        return self.by_state[State.PROPOSED]

    @property
    def running(self) -> dict[str, Experiment]:
        return self.by_state[State.RUNNING]

    @property
    def waiting(self) -> dict[str, Experiment]:
        return self.by_state[State.WAITING]

    @property
    def under_way(self) -> int:
        """What counts against `max_running`."""
        return len(self.running) + len(self.waiting)

    @property
    def unknown(self) -> dict[str, Experiment]:
        return self.by_state[State.UNKNOWN]

    @property
    def budget_left(self) -> int:
        return (self.campaign.budget or 2**62) - self.spent

    def needs_approval(self, proposal: Experiment) -> bool:
        return self.campaign.approval == "required" and not proposal.approved and not proposal.attempts

    def enter(self, experiment: Experiment) -> None:
        """Count an experiment in its present state. `leave` undoes this."""
        self.experiments[experiment.id] = self.by_state[experiment.state][experiment.id] = experiment
        self.spent += _uses_budget(experiment)
        self.origins[experiment.origin] += 1
        if experiment.state in MEASURED and experiment.origin is not Origin.CONTROL:
            (self.in_doubt if experiment.review else self.evidence)[experiment.id] = experiment
            self._front = None

    def leave(self, experiment: Experiment) -> None:
        del self.by_state[experiment.state][experiment.id]
        self.spent -= _uses_budget(experiment)
        self.origins[experiment.origin] -= 1
        self.in_doubt.pop(experiment.id, None)
        if self.evidence.pop(experiment.id, None) is not None:
            self._front = None

    def redefine(self, campaign: Campaign) -> None:
        if campaign.objectives != self.campaign.objectives:
            self.backing = {}
        kept = [entry for entry in self.given if entry[0] != FILE_ADVISER or entry[1] in campaign.advice]
        new = [advice for advice in campaign.advice if (FILE_ADVISER, advice) not in [entry[:2] for entry in kept]]
        self.given = [*((FILE_ADVISER, advice, self._own_results) for advice in new), *kept]
        self.campaign, self.exhausted, self._front = campaign, False, None
        self.revision += 1

    def hear(self, adviser: str, advice: Advice) -> None:
        """It replaces the same adviser's advice on the same region."""
        others = [entry for entry in self.given if (entry[0], entry[1].where) != (adviser, advice.where)]
        in_file = [entry for entry in others if entry[0] == FILE_ADVISER]
        later = [*(entry for entry in others if entry[0] != FILE_ADVISER), (adviser, advice, self._own_results)]
        self.given = [*in_file, *later[-MOST_ADVICE:]]
        self.revision += 1

    def advice(self) -> list[Counsel]:
        """What counts now, and how much."""
        aged = [(adviser, advice, self._own_results - since) for adviser, advice, since in self.given]
        if (last := self.dialogue.last_advice) is not None and self.has_model_advice:
            aged += [(last.adviser, advice, len(self.evidence) - last.results) for advice in self.dialogue.advice]
        earned, trusted = self.campaign.trust == "earned", self.trust() if aged else {}
        return [
            Counsel(adviser, advice, trusted.get(adviser, 1.0) * 0.5 ** (max(0, age) / HALF_LIFE) if earned else 1.0)
            for adviser, advice, age in aged
            if advice.confidence > 0
        ]

    def trust(self) -> dict[str, float]:
        """Worked out from the results as they now stand, so a correction also corrects the trust."""
        if self.campaign.trust == "stated" or not self.backing:
            return {}
        goals, latest = self.campaign.goals, list(islice(reversed(self.evidence.values()), _REMEMBERED))[::-1]
        values = goals.values([e.results if e.state is State.COMPLETED else {} for e in latest])
        scores = np.where(goals.within_limits(values)[:, None], goals.scores(values), np.nan)
        return trust([self.backing.get(e.id, {}) for e in latest], scores)

    @property
    def _own_results(self) -> int:
        return self.spent - self.under_way - len(self.unknown)

    @property
    def has_model_advice(self) -> bool:
        """A model's advice lapses once several rounds of results have passed it."""
        if (last := self.dialogue.last_advice) is None or self.campaign.llm.strategy == "none":
            return False
        return len(self.evidence) - last.results <= max(10, 3 * self.campaign.in_flight)

    def arrays(self) -> Evidence:
        evidence = self.evidence.values()
        infeasible = [experiment.state is State.INFEASIBLE for experiment in evidence]
        results = [
            {} if failed else experiment.results for experiment, failed in zip(evidence, infeasible, strict=True)
        ]
        points = self.campaign.space.encode([experiment.parameters for experiment in evidence])
        return Evidence(points, self.campaign.goals.values(results), np.array(infeasible, dtype=bool))

    def front(self) -> list[Experiment]:
        """The best feasible result, or the Pareto front. Replicates count as their mean."""
        if self._front is None:
            goals, evidence, experiments = self.campaign.goals, self.arrays(), list(self.evidence.values())
            allowed = self.campaign.space.allows(evidence.points) & ~evidence.infeasible
            self._front = []
            for leader in goals.front(evidence.points, evidence.values, allowed):
                first = experiments[leader.rows[0]]
                means = {
                    name: mean for name, mean in zip(goals.names, leader.values.tolist(), strict=True) if mean == mean
                }
                self._front.append(replace(first, results=first.results | means, replicates=len(leader.rows)))
        return self._front


def _uses_budget(experiment: Experiment) -> bool:
    if experiment.origin is Origin.IMPORTED or experiment.state in (State.PROPOSED, State.FAULTED, State.REJECTED):
        return False
    return experiment.state is not State.CANCELLED or bool(experiment.run)
