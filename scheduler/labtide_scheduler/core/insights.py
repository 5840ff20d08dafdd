"""What an LLM is told about a campaign, and which of its hypotheses stand."""

from itertools import islice, zip_longest

import msgspec

from labtide_campaign.advice import describe
from labtide_campaign.experiments import Experiment, State
from labtide_campaign.notes import Hypothesis
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Consulted
from labtide_workers.advice.prompts import Briefing
from labtide_workers.advice.queries import Purpose
from labtide_workers.advice.replies import Insights
from labtide_workers.knowledge.verifier import DECISIVE, compare

_SHOWN = 100
"""Of the best results and of the latest, before the prompt's own limit."""


def briefing(state: CampaignState) -> Briefing:
    dialogue, last = state.dialogue, state.dialogue.last_advice
    held = last.hypotheses if last and state.campaign.llm.strategy == "reasoning" else ()
    return Briefing(
        campaign=state.campaign,
        results=_best_and_latest(state),
        total=len(state.evidence),
        reasoning=last.reasoning if last else "",
        overview=dialogue.written[Purpose.OVERVIEW].text if Purpose.OVERVIEW in dialogue.written else "",
        hypotheses=[{key: value for key, value in msgspec.structs.asdict(h).items() if value} for h in held],
    )


def weighed(state: CampaignState, query: Consulted, insights: Insights, thinking: str) -> Consulted:
    """Under the reasoning strategy, a hypothesis that the results contradict stays on record but has no say."""
    evidence = state.arrays() if state.campaign.llm.strategy == "reasoning" else None
    hypotheses, standing = [], []
    for name, advice in insights.advice.items():
        finding = evidence and compare(state.campaign, evidence, advice.where)
        against = finding.evidence if finding and finding.z <= -DECISIVE else ""
        where = describe(advice.where)
        hypotheses.append(
            Hypothesis(name=name, where=where, confidence=advice.confidence, reason=advice.reason, contradicted=against)
        )
        if not against:
            standing.append(advice.model_dump(mode="json", exclude_none=True))
    return msgspec.structs.replace(
        query,
        advice=standing,
        hypotheses=hypotheses,
        reasoning=insights.reasoning,
        thinking=thinking[-4000:],
        keywords=insights.keywords,
        detail=insights.dropped,
    )


def _best_and_latest(state: CampaignState) -> list[Experiment]:
    goals, completed = state.campaign.goals, [e for e in state.evidence.values() if e.state is State.COMPLETED]
    scores = goals.scores(goals.values([experiment.results for experiment in completed]))[:, 0]
    best = [*state.front()[:_SHOWN], *(completed[row] for row in (-scores).argsort()[:_SHOWN].tolist())]
    pairs = zip_longest(best, islice(reversed(state.evidence.values()), _SHOWN))
    return [
        state.evidence[id] for id in dict.fromkeys(experiment.id for pair in pairs for experiment in pair if experiment)
    ]
