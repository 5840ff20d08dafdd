"""Points as the model sees them: numbers scaled to [0, 1], choices as rows of their tables."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from labtide_campaign.axis import Array, Mask
from labtide_campaign.campaign import Campaign

# The mean and standard deviation of a log lengthscale, for a space of one parameter.
NUMBER = (-1.25, 0.5)
CHOICE = (0.6, 0.4)
RELATED = (0.7, 1.0)


class Features:
    """Features come in groups that share a lengthscale. The axes that a gradient may move come first."""

    def __init__(self, campaign: Campaign, smooth: Mask, embeddings: Mapping[str, Sequence[Array]]) -> None:
        axes = list(campaign.space.axes.values())[: len(campaign.parameters)]  # without the label
        numeric = [column for column, axis in enumerate(axes) if not axis.labels]
        self.numeric = [(column, axes[column]) for column in sorted(numeric, key=lambda column: not smooth[column])]
        scale = 0.5 * math.log(len(axes))  # distances grow with the root of the number of parameters
        priors = [(NUMBER[0] + scale, NUMBER[1])] * len(numeric)
        self.tables: list[tuple[int, Array]] = []
        for column, name in enumerate(campaign.parameters):
            for table in embeddings[name]:
                self.tables.append((column, table))
                priors.append((CHOICE[0] + scale + 0.5 * math.log(len(embeddings[name])), CHOICE[1]))
        widths = [1] * len(numeric) + [table.shape[1] for _, table in self.tables]
        if campaign.related is not None:  # the last feature is 1 in a related campaign's results
            widths.append(1)
            priors.append(RELATED)
        self.width = sum(widths)
        self.groups = np.repeat(np.eye(len(widths)), widths, axis=1)
        """(lengthscales, features)"""
        self.prior = np.array(priors)
        listed = campaign.space.candidates
        self._ranks = [] if listed is None else [_ranks(listed[:, column]) for column, _ in self.numeric]
        self.ratios = [
            axis.high / axis.low if axis.low > 0 and not axis.log and listed is None else 1.0
            for _, axis in self.numeric
        ]
        """Of each number's ends, where its feature is linear and could be logarithmic. Otherwise 1."""

    def __call__(self, points: Array, out: Array | None = None) -> Array:
        """(n, axes) → (n, features). `out` may be wider and longer, and must start as zeros."""
        features = np.zeros((len(points), self.width)) if out is None else out[: len(points)]
        for position, (column, axis) in enumerate(self.numeric):
            features[:, position] = axis.to_unit(points[:, column])
        for position, ranks in enumerate(self._ranks):  # a list may crowd at one end, and have a few rows far out
            features[:, position] += np.interp(points[:, self.numeric[position][0]], *ranks)
            features[:, position] /= 2
        start = len(self.numeric)
        for column, table in self.tables:
            features[:, start : start + table.shape[1]] = table.take(points[:, column].astype(int), axis=0, mode="clip")
            start += table.shape[1]
        return features


def _ranks(column: Array) -> tuple[Array, Array]:
    """The distinct values, and where each stands among all, from 0 to 1."""
    values, counts = np.unique(column, return_counts=True)
    ranks = counts.cumsum() - counts / 2
    return values, (ranks - ranks[0]) / (np.ptp(ranks) or 1.0)
