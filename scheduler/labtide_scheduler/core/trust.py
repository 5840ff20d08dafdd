"""How far each adviser is believed, by how the experiments that it backed turned out.

When an experiment is proposed, the journal gets each adviser's *backing*: how many standard deviations its advice, at
full stated confidence, adds to the prediction. That can't wait, because after a refit the shift at a measured point is
about 0. The result is then scored by its standing z among the campaign's results: backing × z is half the log of the
likelihood ratio between "the advice is right" and "it is the wrong way round".

The model's own forecast would be a poor yardstick. Experiments are chosen where it is most hopeful, so results fall
short of it even under good advice, and the opening experiments, which tell most, have no forecast.
"""

import math
from collections.abc import Mapping, Sequence

from labtide_campaign.axis import Array
from labtide_campaign.goals import net_wins

MEMORY = 0.97
"""What is left of earlier evidence after each result, so that lost trust can return."""
_GOODWILL = 0.5
"""What evidence fades towards."""
_MOST_PER_RESULT = 1.0
_MOST_CREDIT = 2.0


def trust(backings: Sequence[Mapping[str, float]], scores: Array) -> dict[str, float]:
    """For results in order: who backed each, and its scores, NaN if it was infeasible. Unlisted advisers have 1."""
    evidence: dict[str, float] = {}
    standings = math.sqrt(3) * net_wins(scores) / max(1, len(scores))  # a mean of 0, and a deviation of about 1
    for backing, standing in zip(backings, standings.tolist(), strict=True):
        for adviser in evidence:
            evidence[adviser] = MEMORY * evidence[adviser] + (1 - MEMORY) * _GOODWILL
        for adviser, push in backing.items():
            ratio = max(-_MOST_PER_RESULT, min(_MOST_PER_RESULT, push * standing))
            evidence[adviser] = min(_MOST_CREDIT, evidence.get(adviser, 0.0) + ratio)
    return {adviser: min(1.0, math.exp(2 * total)) for adviser, total in evidence.items()}
