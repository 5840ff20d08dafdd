import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from botorch import test_functions
from scipy.integrate import solve_ivp

from labtide_instruments import Experiment, Fault
from labtide_instruments.simulators import Replay, Synthetic
from labtide_instruments.simulators.flow_reactor import react
from tests.support.campaigns import campaign


@pytest.mark.parametrize(
    ("name", "dimensions"), [("hartmann", 6), ("levy", 5), ("ackley", 2), ("ackley", 15), ("rosenbrock", 3)]
)
def test_a_synthetic_function_is_botorchs(name, dimensions):
    x = np.random.default_rng(0).random(dimensions)
    experiment = Experiment("A", dict(sorted((f"x{n + 1}", value) for n, value in enumerate(x))), {"function": name})
    expected = getattr(test_functions, name.title())(dim=dimensions)(torch.from_numpy(x)[None]).item()
    assert Synthetic().measure(experiment)["value"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("minutes", "equivalents", "molar", "celsius"), [(0.5, 1, 0.1, 30), (1, 2, 0.3, 90), (2, 5, 0.5, 120)]
)
def test_the_reactor_follows_its_kinetics(minutes, equivalents, molar, celsius):
    k = np.array([57.9, 2.70, 0.865, 1.63]) / 100
    k *= np.exp(-np.array([33.3, 35.3, 38.9, 44.8]) * 1000 / 8.314462 * (1 / (celsius + 273.15) - 1 / 363.15))
    steps = np.array([[-1, -1, 1, 0, 0], [-1, -1, 0, 1, 0], [0, -1, -1, 0, 1], [0, -1, 0, -1, 1]])
    start = [molar, molar * equivalents, 0, 0, 0]
    end = solve_ivp(
        lambda _, c: k * c[[0, 0, 2, 3]] * c[1] @ steps, (0, 60 * minutes), start, rtol=1e-10, atol=1e-12
    ).y[:, -1]
    grams = end * [159.09, 71.12, 210.21, 210.21, 261.33]
    expected = {
        "yield": 100 * end[2] / molar,
        "space_time_yield": grams[2] * 60 / minutes,
        "e_factor": (789 + grams.sum()) / grams[2] - 1,
    }
    assert react(minutes, equivalents, molar, celsius) == pytest.approx(expected, rel=1e-3)


async def test_noise_and_faults_are_as_set():
    verdicts = await Synthetic("rosenbrock", noise=0.1, faults=0.2, seed=0).run_plate(
        [Experiment("A", {"a": 0, "b": 0})] * 2000
    )
    values = [verdict["value"] for verdict in verdicts if not isinstance(verdict, Fault)]
    assert (len(values), statistics.mean(values), statistics.stdev(values)) == pytest.approx((1600, 1, 0.1), rel=0.05)


def test_a_replay_averages_repeats_and_answers_nothing_else():
    Path("t.csv").write_text("x,y,result\n0.1,0,1\n0.1,0,3\n0.2,1,5\n7,0,9\n0.3,0,\n")
    replay = Replay("t.csv", campaign())
    assert (len(replay.conditions), replay.left_out) == (2, 1)
    assert replay.measure(Experiment("A", {"y": 0, "x": 0.1})) == {"result": 2}
    with pytest.raises(Fault):
        replay.measure(Experiment("A", {"x": 0.3, "y": 0}))
