import copy
import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from labtide import Optimizer, ask_together
from labtide_scheduler.core import decisions
from labtide_workers.planning import batch as batch_module
from labtide_workers.planning import rounds
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.domain import domain_of
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.planner import plan
from labtide_workers.planning.problem import Problem
from labtide_workers.planning.regions import grid_of
from labtide_workers.surrogate.acquisition import Acquisition
from tests.support.campaigns import SQUARE, bowl, campaign, drive, warmed

MIXED = SQUARE | {"solvent": {"choices": ["water", "ethanol", "toluene"]}, "n": {"range": [1, 9], "step": 1}}


def mixed(parameters):
    return {"result": bowl(parameters)["result"] + 0.2 * (parameters["solvent"] == "ethanol") - 0.01 * parameters["n"]}


def request_of(optimizer, count=2):
    return decisions.decide(optimizer._state, count).request


@pytest.fixture(scope="module")
def requests():
    """Different sizes, spaces, advice and running experiments. Several share a padded shape."""
    optimizers = [warmed(9 + seed, seed=seed) for seed in range(4)]
    optimizers += [warmed(10 + seed, mixed, parameters=MIXED, seed=seed) for seed in range(3)]
    optimizers += [warmed(11, parameters=SQUARE | {"z": {"range": [1, 100], "log": True}})]
    for optimizer in optimizers[2:6]:
        optimizer.advise({"x": {"range": [0.5, 0.9]}}, confidence=0.7)
    for optimizer in optimizers[::2]:
        optimizer.ask(1)
    return [request_of(optimizer, 2 if optimizer in optimizers[::2] else 3) for optimizer in optimizers]


def solved(requests):
    with torch.no_grad():
        batch = Batch([Problem.of(Picker(request)) for request in requests], torch.device("cpu"))
        return batch, batch.acquisition()


def test_values_in_a_batch_are_those_of_the_campaign_alone(requests):
    points = [domain_of(request.campaign).sampler.sample(50, np.random.default_rng(0)) for request in requests]
    batch, acquisition = solved(requests)
    together = acquisition(batch.features(points))
    for index, request in enumerate(requests):
        alone, own = solved([request])
        assert np.allclose(alone.fitted_hyperparameters()[0], batch.fitted_hyperparameters()[index], atol=2e-4)
        assert_close(together[index], own(alone.features([points[index]]))[0], atol=1e-6, rtol=1e-6)


def test_choices_in_a_batch_are_as_good_as_those_of_the_campaign_alone(requests):
    assert len({Problem.of(Picker(request)).shape for request in requests}) < len(requests) - 2
    for request, together in zip(requests, plan(requests), strict=True):
        (alone,) = plan([request])
        assert len(together.conditions) == request.count
        for turn in range(request.count):
            earlier = request.campaign.space.encode(alone.conditions[:turn])
            batch, acquisition = solved([replace(request, pending=np.concatenate([request.pending, earlier]))])
            points = request.campaign.space.encode([alone.conditions[turn], together.conditions[turn]])
            values = acquisition(batch.features([points]))[0].tolist()
            assert values[0] == pytest.approx(values[1], abs=0.01)


@pytest.mark.parametrize("step", [0.1, None])
def test_rounds_find_nearly_all_of_the_gain_for_late_wells(monkeypatch, step):
    draft, last_drafts = rounds._draft, {}

    def noted(batch, acquisition, points, draws, counts):
        drafts = draft(batch, acquisition, points, draws, counts)
        last_drafts[batch, len(batch.pickers[0].picked)] = acquisition, drafts, draws
        return drafts

    monkeypatch.setattr(rounds, "_draft", noted)
    cube = {name: {"range": [0, 1], "step": step} for name in "xyz"}
    for seed in range(4):
        plan([request_of(warmed(8, parameters=cube, seed=seed), 48)])
    gains = []
    for (batch, picked), (acquisition, drafts, draws) in last_drafts.items():
        everywhere, wells = batch.features([batch.pickers[0].fresh(11**3)]), batch.features(drafts)
        for turn, well in enumerate(wells.split(1, 1)):
            if picked + turn >= 16:
                gains.append((acquisition(well).item(), acquisition(everywhere).max().item()))
            acquisition = acquisition.after(well, draws[:, :, [turn]], torch.tensor([[True]]))
    assert len(gains) == 4 * (48 - 16)
    found, best = np.exp(gains).sum(axis=0)
    assert found > 0.9 * best


def test_rounds_in_a_batch_pick_what_they_would_alone():
    coarse = {name: {"range": [0, 1], "step": 0.05} for name in "xy"}
    fine = {name: {"range": [0, 1], "step": 0.01} for name in "xyz"}
    optimizers = [warmed(9, parameters=coarse), warmed(10, parameters=fine), warmed(11, parameters=fine, seed=3)]
    requests = [request_of(optimizer, count) for optimizer, count in zip(optimizers, (31, 18, 24), strict=True)]
    assert len({Problem.of(Picker(request)).shape for request in requests}) == 1
    for request, together in zip(requests, plan(requests), strict=True):
        assert together.origins == ["model"] * request.count
        assert together.conditions == plan([request])[0].conditions


def test_rounds_stop_when_the_space_is_used_up():
    (planned,) = plan(
        [request_of(warmed(5, parameters={name: {"levels": [0, 0.2, 0.5, 0.7, 1]} for name in "xy"}), 96)]
    )
    assert planned.origins == ["model"] * 20


def test_rounds_without_finite_predictions_give_a_labelled_fallback(monkeypatch):
    request = request_of(warmed(9), 20)
    monkeypatch.setattr(Acquisition, "_utility", lambda self, mean, deviation: (mean + deviation)[..., 0] * torch.nan)
    (planned,) = plan([request])
    assert (planned.origins, planned.fallback) == (["fallback"] * 20, "the model's predictions aren't finite")


def test_a_request_can_be_repeated(requests):
    assert plan(requests) == plan(copy.copy(requests))


def test_a_fit_that_raises_gives_a_labelled_fallback_and_no_other_campaign_notices(requests, monkeypatch):
    healthy = plan(requests)
    observations = Batch._observations

    def failing(batch):
        if any(picker.request is requests[1] for picker in batch.pickers):
            raise torch.linalg.LinAlgError("singular")
        return observations(batch)

    monkeypatch.setattr(Batch, "_observations", failing)
    plans = plan(requests)
    assert plans[1].origins == ["fallback"] * 3
    assert "singular" in plans[1].fallback
    for index in (0, 2, 3, 4, 5, 6, 7):
        assert (plans[index].fallback, plans[index].origins) == ("", healthy[index].origins)


def test_a_fit_that_ends_in_nan_gives_a_labelled_fallback(requests, monkeypatch):
    fit = batch_module.fit
    monkeypatch.setattr(batch_module, "fit", lambda *given: fit(*given).index_fill(0, torch.tensor([0]), torch.nan))
    first, second = plan([requests[1], replace(requests[1], decision=99)])
    assert (first.origins, first.fallback) == (["fallback"] * 3, "the model's fit failed")
    assert (second.origins, second.fallback) == (["model"] * 3, "")


def test_no_tensor_strays_from_the_planners_device(requests):
    """Any tensor that is made without naming a device lands on `meta`, and can't be used with the others."""
    two = warmed(
        6,
        lambda p: {"a": p["x"], "b": p["y"], "c": p["x"]},
        parameters=SQUARE | {"z": {"range": [1, 4]}},
        objectives={"a": "maximize", "b": {"goal": "match", "value": 0.5}},
        measurements=["c"],
        constraints=["c <= 0.8"],
    )
    with torch.device("meta"):
        plans = plan([*requests, request_of(two), request_of(two, 20)], "cpu")
    assert {origin for answer in plans for origin in answer.origins} == {"model"}


def test_advice_without_confidence_is_plain_bo():
    plain, advised = warmed(), warmed()
    advised.advise({"x": 0.9}, confidence=0)
    assert [e.parameters for e in plain.ask(3)] == [e.parameters for e in advised.ask(3)]


@pytest.mark.parametrize(
    ("where", "inside"),
    [
        ({"x": {"range": [0.7, 0.9]}}, lambda p: 0.7 <= p["x"] <= 0.9),
        ({"x": 0.85, "y": 0.1}, lambda p: abs(p["x"] - 0.85) < 0.2 and abs(p["y"] - 0.1) < 0.2),
        ({"solvent": "toluene", "n": {"range": [7, 9]}}, lambda p: p["solvent"] == "toluene" and p["n"] >= 7),
    ],
)
def test_advice_draws_the_models_choices_to_its_region(where, inside):
    hits = []
    for confidence in (0, 1):
        optimizers = [warmed(4, mixed, parameters=MIXED, seed=seed) for seed in range(24)]
        for optimizer in optimizers:
            optimizer.advise(where, confidence)
        chosen = [experiment for batch in ask_together(optimizers, 2) for experiment in batch]
        assert {(e.origin, e.advisers) for e in chosen} == {("model", ("expert",) if confidence else ())}
        hits.append(sum(inside(experiment.parameters) for experiment in chosen))
    assert hits[1] >= hits[0] + 4


def test_each_region_gives_one_opening_experiment_the_most_confident_first():
    advice = [
        {"where": {"solvent": "water", "x": {"range": [0, 0.1]}}, "confidence": 0.4},
        {"where": {"x": 0.55, "n": 3}, "confidence": 0.9},
    ]
    optimizer = Optimizer(campaign(MIXED, advice=advice))
    first, second, third = (optimizer.ask()[0] for _ in range(3))
    assert (first.origin, first.parameters["x"], first.parameters["n"]) == ("advice", 0.55, 3)
    assert (second.origin, second.parameters["solvent"]) == ("advice", "water")
    assert second.parameters["x"] <= 0.1
    assert (third.origin, third.advisers) == ("opening", ())


def test_a_grid_fits_inside_a_region_of_any_size_and_meets_the_constraints():
    tiny = campaign(
        constraints=["x + y <= 1"],
        advice=[
            {"where": {"x": {"range": [0.5, 0.5001]}}},
            {"where": {"x": {"range": [0.9, 1]}, "y": {"range": [0.9, 1]}}},
        ],
    )
    grid, impossible = (grid_of(advice.where, domain_of(tiny).sampler) for advice in tiny.advice)
    assert grid.weights.sum() == pytest.approx(1)
    assert ((grid.points[:, 0] >= 0.5) & (grid.points[:, 0] <= 0.5001) & (grid.points.sum(axis=1) <= 1)).all()
    assert np.ptp(grid.points[:, 1]) > 0.4
    assert impossible is None
    assert len(drive(Optimizer(tiny), bowl, 6)) == 6


def test_the_opening_covers_the_choices():
    for seed in range(5):
        optimizer = Optimizer(campaign({"a": {"choices": list("ABCD")}, "b": {"choices": list("WXYZ")}}, seed=seed))
        opening = optimizer.ask(4)
        assert len({e.parameters["a"] for e in opening}) == len({e.parameters["b"] for e in opening}) == 4


def test_ties_between_unseen_choices_are_broken_at_random():
    picks = set()
    for seed in range(12):
        optimizer = Optimizer(campaign({"a": {"choices": [f"c{n}" for n in range(20)]}}, seed=seed))
        for n in range(3):
            optimizer.add({"a": f"c{n}"}, {"result": n})
        picks.add(optimizer.ask()[0].parameters["a"])
    assert len(picks) > 5


def test_the_planner_keeps_nothing_of_a_campaign_that_is_gone():
    optimizer = warmed(advice=[{"where": {"x": 0.5}}])
    domain = weakref.ref(domain_of(optimizer.campaign))
    del optimizer
    gc.collect()
    assert domain() is None


def test_the_last_experiments_of_a_budget_seek_any_gain_at_all():
    levels = []
    for budget in (None, 40, 1):
        optimizer = Optimizer(campaign({"a": {"choices": list("ABCDEF")}}, budget=budget))
        for result, choice in enumerate("ABC"):
            optimizer.add({"a": choice}, {"result": result})
        levels.append(Problem.of(Picker(request_of(optimizer, 1))).incumbents[0].item())
    assert levels == pytest.approx([1.8, 1.8, 1 + 0.8 / 30])
