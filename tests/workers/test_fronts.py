import math
from collections import Counter

import numpy as np
import pytest
import torch

from labtide import Optimizer
from labtide_scheduler.core import decisions
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.planner import plan
from labtide_workers.planning.problem import Problem
from labtide_workers.surrogate.bend import bent
from tests.support.campaigns import campaign, drive

CUBE = {name: {"range": [0, 1]} for name in "xyz"}
POSITIVE = {name: {"range": [1, 5]} for name in "xyz"}
BOTH = {"a": "maximize", "b": "maximize"}


def request(measure, parameters=CUBE, rows=14, **keys):
    """The same conditions, whatever is measured."""
    optimizer = Optimizer(campaign(parameters=parameters, **{"objectives": BOTH} | keys))
    lows, highs = zip(*(parameter["range"] for parameter in parameters.values()), strict=True)
    for row in np.random.default_rng(0).uniform(lows, highs, (rows, len(parameters))).tolist():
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


def by_ratio(x, y, z):
    return {"a": math.sin(3 * math.log(x)), "b": math.log(y / z)}


def by_difference(x, y, z):
    return {"a": math.sin(x), "b": y - z}


def middle_as_modelled(asked):
    batch = Batch([Problem.of(Picker(asked))], torch.device("cpu"))
    features = batch.features([np.full((1, 3), 3.0)])
    assert batch.positions(features)[0, 0].tolist() == pytest.approx([0.5] * 3)
    return features[0, 0].tolist()


@pytest.mark.parametrize(("measure", "expected"), [(by_ratio, math.log(3) / math.log(5)), (by_difference, 0.5)])
def test_the_results_decide_whether_positive_parameters_act_by_ratio(measure, expected):
    assert middle_as_modelled(request(measure, POSITIVE)) == pytest.approx([expected] * 3)


def test_a_bent_scale_keeps_results_from_below_the_range_finite_and_in_order():
    features = bent(torch.tensor([-50.0, -0.25, 0.0, 1.0, 9.0]), torch.tensor(4.0))
    assert features.isfinite().all()
    assert (features.diff() > 0).all()
    assert features[2:4].tolist() == [0, 1]


def test_a_pick_on_a_bent_scale_is_where_the_gain_is_highest():
    def narrow_front(x, y, z):
        return {
            "a": -(math.log(x / 2) ** 2) - math.log(y / 2) ** 2,
            "b": -(math.log(x / 2.2) ** 2) - math.log(y / 2) ** 2,
        }

    asked = request(narrow_front, POSITIVE, rows=40)
    assert middle_as_modelled(asked)[0] > 0.6
    (picked,) = plan([asked])[0].conditions
    assert (picked["x"], picked["y"]) == pytest.approx((2.1, 2), abs=0.25)


def test_fronts_in_one_batch_are_fitted_as_they_are_alone():
    requests = [
        request(lambda x, y, z: {"a": math.sin(7 * z), "b": y}, CUBE | {"w": {"range": [0, 1]}}),
        request(by_ratio, POSITIVE),
        request(by_difference, POSITIVE),
    ]
    for own, together in zip(requests, plan(requests), strict=True):
        assert np.allclose(plan([own])[0].hyperparameters, together.hyperparameters, atol=2e-4)


@pytest.mark.parametrize("count", [4, 24])
def test_a_slight_gap_in_a_large_front_is_filled(count):
    optimizer = Optimizer(campaign(objectives=BOTH))
    for x in np.r_[0:0.492:100j, 0.508:1:100j].tolist():
        optimizer.add({"x": x, "y": 0.5}, {"a": x, "b": 1 - x})
    for x, y in np.random.default_rng(0).random((40, 2)).tolist():
        optimizer.add({"x": x, "y": y}, {"a": x - (y - 0.5) ** 2, "b": 1 - x - (y - 0.5) ** 2})
    picks = [experiment.parameters for experiment in optimizer.ask(count)]
    assert any(0.492 < pick["x"] < 0.508 and abs(pick["y"] - 0.5) < 0.03 for pick in picks)


@pytest.mark.parametrize(("members", "margin"), [(10, 0.03), (200, 0)])
def test_a_front_counts_whole_and_has_a_margin_only_while_it_is_small(members, margin):
    problem = Problem.of(Picker(request(lambda x, y, z: {"a": x, "b": -x}, rows=members, budget=1000)))
    assert np.sort(problem.incumbents[1][:, 0]) == pytest.approx(np.sort(problem.outputs[0].outcomes) + margin)


def test_a_plate_spreads_over_a_front_of_three_objectives():
    def measure(p):
        shares = [p["x"], (1 - p["x"]) * p["y"], (1 - p["x"]) * (1 - p["y"])]
        return {name: share - (p["z"] - 0.4) ** 2 for name, share in zip("abc", shares, strict=True)}

    objectives = {name: {"goal": "maximize", "bounds": [0, 1]} for name in "abc"}
    wells = drive(Optimizer(campaign(CUBE, objectives, plate_size=48)), measure, 2, None)[48:]
    assert np.median([abs(well.parameters["z"] - 0.4) for well in wells]) < 0.03
    leading = Counter(max(well.results, key=well.results.get) for well in wells)
    assert min(leading[name] for name in "abc") >= 10
