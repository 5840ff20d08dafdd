"""Points as the model sees them: numbers scaled to [0, 1], choices as one-hot vectors and descriptors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from labtide_campaign.axis import Array, Mask
from labtide_campaign.campaign import Campaign

UNLISTED = 4
"""Spare categories, for choices that were withdrawn or that only a related campaign used."""

# The mean and standard deviation of a log lengthscale, for a space of one parameter.
NUMBER = (-1.0, 1.0)
NUMBER_ON_A_FRONT = (-1.0, 0.5)  # a gain in hypervolume is a product, so one overconfident model would hide an area
CHOICE = (0.5, 0.5)
RELATED = (0.7, 1.0)


class Features:
    """Features come in groups that share a lengthscale. The axes that a gradient may move come first."""

    def __init__(self, campaign: Campaign, smooth: Mask, embeddings: Mapping[str, Sequence[Array]]) -> None:
        axes = list(campaign.space.axes.values())[: len(campaign.parameters)]  # without the label
        numeric = [column for column, axis in enumerate(axes) if not axis.labels]
        self.numeric = [(column, axes[column]) for column in sorted(numeric, key=lambda column: not smooth[column])]
        self.smooth = self.numeric[: int(smooth.sum())]
        scale = 0.5 * math.log(len(axes))  # distances grow with the root of the number of parameters
        number = NUMBER_ON_A_FRONT if len(campaign.objectives) > 1 and not campaign.goals.weighted else NUMBER
        priors = [(number[0] + scale, number[1])] * len(numeric)
        self.tables: list[tuple[int, Array]] = []
        for column, name in enumerate(campaign.parameters):
            if count := len(axes[column].labels):
                described = embeddings[name]
                self.tables.append((column, np.eye(count + UNLISTED) * math.sqrt(0.5)))
                self.tables += [(column, np.pad(table, ((0, UNLISTED), (0, 0)))) for table in described]
                longer = 0.5 * math.log(1 + len(described))
                priors += [(CHOICE[0] + scale + longer, CHOICE[1])] * (1 + len(described))
        widths = [1] * len(numeric) + [table.shape[1] for _, table in self.tables]
        if campaign.related is not None:  # the last feature is 1 in a related campaign's results
            widths.append(1)
            priors.append(RELATED)
        self.width = sum(widths)
        self.groups = np.repeat(np.eye(len(widths)), widths, axis=1)
        """(lengthscales, features)"""
        self.prior = np.array(priors)

    def __call__(self, points: Array, out: Array | None = None) -> Array:
        """(n, axes) → (n, features). `out` may be wider and longer, and must start as zeros."""
        features = np.zeros((len(points), self.width)) if out is None else out[: len(points)]
        for position, (column, axis) in enumerate(self.numeric):
            features[:, position] = axis.to_unit(points[:, column])
        start = len(self.numeric)
        for column, table in self.tables:
            features[:, start : start + table.shape[1]] = table.take(points[:, column].astype(int), axis=0, mode="clip")
            start += table.shape[1]
        return features
