"""The usual synthetic test functions, all to be minimised."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.errors import InvalidInput, suggest
from labtide_instruments.instrument import Experiment
from labtide_instruments.simulators.simulator import Simulator

_HARTMANN_DEPTHS = np.array([1, 1.2, 3, 3.2])
_HARTMANN_WIDTHS = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x: Array) -> float:
    """Six parameters in [0, 1]. The minimum is −3.32237."""
    return -float(_HARTMANN_DEPTHS @ np.exp(-(_HARTMANN_WIDTHS * (x - _HARTMANN_CENTRES) ** 2).sum(axis=1)))


def levy(x: Array) -> float:
    """Usually on [−10, 10]. The minimum is 0, where every parameter is 1."""
    w = 1 + (x - 1) / 4
    middle = ((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)).sum()
    return float(np.sin(np.pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2))


def ackley(x: Array) -> float:
    """Usually on [−32.768, 32.768]. The minimum is 0, at the origin."""
    return float(20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x))))


def rosenbrock(x: Array) -> float:
    """Usually on [−5, 10]. The minimum is 0, where every parameter is 1."""
    return float((100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2).sum())


FUNCTIONS: dict[str, Callable[[Array], float]] = {f.__name__: f for f in (hartmann, levy, ackley, rosenbrock)}


class Synthetic(Simulator):
    """Reports `value`. Parameters are taken in the order of their names: x1, x2, …, x10.

    A campaign can choose its own function with the setting `function`.
    """

    kind = "synthetic"

    def __init__(self, function: str = "hartmann", **options: Any) -> None:
        super().__init__(**options)
        self.function = _known(function)

    def measure(self, experiment: Experiment) -> dict[str, float]:
        names = sorted(experiment.parameters, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
        function = FUNCTIONS[_known(experiment.settings.get("function", self.function))]
        return {"value": function(np.array([experiment.parameters[name] for name in names], dtype=float))}


def _known(function: str) -> str:
    if function not in FUNCTIONS:
        raise InvalidInput(f"unknown function {function!r}; {suggest(str(function), FUNCTIONS)}")
    return function
