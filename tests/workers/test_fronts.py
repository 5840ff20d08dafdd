import math

import numpy as np
import pytest

from labtide import Optimizer
from labtide_scheduler.core import decisions
from labtide_workers.planning.planner import plan
from tests.support.campaigns import campaign

CUBE = {name: {"range": [0, 1]} for name in "xyz"}
BOTH = {"a": "maximize", "b": "maximize"}


def request(measure, parameters=CUBE, **keys):
    """The same 14 conditions, whatever is measured."""
    optimizer = Optimizer(campaign(parameters=parameters, **{"objectives": BOTH} | keys))
    for row in np.random.default_rng(0).random((14, len(parameters))).tolist():
        optimizer.add(dict(zip(parameters, row, strict=True)), measure(*row[:3]))
    return decisions.decide(optimizer._state, 1).request


def log_lengthscales(measure, **keys):
    (answer,) = plan([request(measure, **keys)])
    return np.array(answer.hyperparameters)[:, :3]


def test_an_objective_learns_from_another_that_a_parameter_matters():
    shown = log_lengthscales(lambda x, y, z: {"a": x + 0.2 * y, "b": math.sin(7 * y)})
    hidden = log_lengthscales(lambda x, y, z: {"a": x + 0.2 * y, "b": math.sin(7 * z)})
    assert shown[0, 1] < hidden[0, 1] - 1
    assert hidden[0, 2] < shown[0, 2] - 1


def test_a_plain_objective_does_not_make_a_rugged_one_look_smooth():
    beside_a_price = log_lengthscales(lambda x, y, z: {"a": math.sin(7 * y), "b": x + y + z})
    beside_itself = log_lengthscales(lambda x, y, z: {"a": math.sin(7 * y), "b": -math.sin(7 * y)})
    assert beside_a_price[0, 1] == pytest.approx(beside_itself[0, 1], abs=0.05)


def test_limits_and_objectives_do_not_learn_from_each_other():
    def fitted(objective, limit):
        return log_lengthscales(
            lambda x, y, z: {"a": x, "b": math.sin(objective * y), "c": math.sin(limit * z)},
            measurements=["c"],
            constraints=["c <= 0.5"],
        )

    assert fitted(1, 1)[:2] == pytest.approx(fitted(1, 7)[:2], abs=1e-3)
    assert fitted(1, 1)[2] == pytest.approx(fitted(7, 1)[2], abs=1e-3)


def test_fronts_in_one_batch_are_fitted_as_they_are_alone():
    requests = [
        request(lambda x, y, z: {"a": x, "b": math.sin(7 * y)}),
        request(lambda x, y, z: {"a": math.sin(7 * z), "b": y}, CUBE | {"w": {"range": [0, 1]}}),
    ]
    for own, together in zip(requests, plan(requests), strict=True):
        assert np.allclose(plan([own])[0].hyperparameters, together.hyperparameters, atol=2e-4)
