"""Small inputs of the kinds on which optimisers are known to break."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from labtide import InvalidInput, Optimizer, ask_together
from labtide_workers.planning.domain import domain_of
from tests.support.campaigns import SQUARE, bowl, campaign, drive, warmed


def fractions(count, relation="==", **keys):
    names = [f"f{n}" for n in range(count)]
    return {name: {"range": [0, 1], **keys} for name in names}, f"{' + '.join(names)} {relation} 1"


def values(experiments):
    return np.array([list(experiment.parameters.values()) for experiment in experiments])


def closest_pair(points):
    return min(math.dist(a, b) for a, b in itertools.combinations(points, 2))


def test_integer_constraints_hold_whatever_chose_the_values():
    integers = {name: {"range": [1, 9], "step": 1} for name in "abc"}
    optimizer = Optimizer(
        campaign(integers, constraints=["a + b + c <= 14"], advice=[{"where": {"a": 9, "b": 9, "c": 9}}])
    )
    done = drive(optimizer, lambda p: {"result": 0}, 5)
    for experiment in done:
        optimizer.retract(experiment)
    done += drive(optimizer, lambda p: {"result": p["a"] * p["b"] * p["c"]}, 20)
    assert {e.origin for e in done} == {"advice", "opening", "fallback", "model"}
    assert all(sum(e.parameters.values()) <= 14 and {type(v) for v in e.parameters.values()} == {int} for e in done)
    optimizer.add({"a": 9, "b": 9, "c": 9}, {"result": 729})
    assert optimizer.best().results == {"result": 100}


@pytest.mark.parametrize("relation", ["==", "<="])
def test_ten_fractions_give_feasible_points_that_favour_no_ingredient(relation):
    parameters, rule = fractions(10, relation)
    points = np.concatenate(
        [values(Optimizer(campaign(parameters, constraints=[rule], seed=s)).ask(8)) for s in range(25)]
    )
    assert points.shape == (200, 10)
    assert points.min() >= 0
    assert np.allclose(points.sum(axis=1), 1, atol=1e-9, rtol=0) if relation == "==" else points.sum(axis=1).max() <= 1
    assert np.abs(points.mean(axis=0) - points.mean()).max() < 0.035


@pytest.mark.parametrize(
    "keys",
    [
        {"constraints": ["x + y >= 3"]},
        {"constraints": ["x < y", "y < x"]},
        {"parameters": {n: {"range": [0, 100_000], "step": 2} for n in "xy"}, "constraints": ["x + y == 1001"]},
        {"parameters": fractions(3, step=0.3)[0], "constraints": [fractions(3)[1]]},
        {"constraints": ["x + y == 1.5", "ingredients(x, y) <= 1"]},
        {"forbid": [{"x": {"range": [0, 0.6]}}, {"x": {"range": [0.5, 1]}}]},
    ],
)
def test_a_space_that_nothing_satisfies_is_refused_as_infeasible(keys):
    with pytest.raises(InvalidInput, match="the space is infeasible"):
        Optimizer(campaign(**keys))


def test_a_stepped_mixture_stays_on_its_grid():
    parameters, rule = fractions(3, step=0.05)
    optimizer = Optimizer(campaign(parameters, constraints=[rule]))
    points = values(drive(optimizer, lambda p: {"result": -sum((v - 1 / 3) ** 2 for v in p.values())}, 20))
    assert set(points.ravel()) <= {n / 20 for n in range(21)}
    assert np.allclose(points.sum(axis=1), 1)
    assert sorted(optimizer.best().parameters.values()) == [0.3, 0.35, 0.35]


@pytest.mark.parametrize(
    ("parameters", "constraints"),
    [
        (fractions(8, step=0.1)[0], [fractions(8)[1]]),
        (fractions(12, step=0.02)[0], [fractions(12)[1]]),
        ({f"p{n}": {"levels": list(range(20))} for n in range(12)}, []),
    ],
)
def test_a_huge_grid_is_searched_and_never_built(parameters, constraints):
    optimizer = Optimizer(campaign(parameters, constraints=constraints))
    done = drive(optimizer, lambda p: {"result": list(p.values())[1] - list(p.values())[2]}, 25)
    listed = domain_of(optimizer.campaign).sampler.listed
    assert listed is None or len(listed) == math.comb(17, 7)
    assert optimizer.best().results["result"] == (1 if constraints else 19)
    assert not constraints or np.allclose(values(done).sum(axis=1), 1)


def test_a_noiseless_bowl_never_gets_the_same_point_twice():
    parameters = {"x": {"range": [0, 10], "step": 1}, "y": {"range": [0, 10], "step": 1}, "s": {"choices": ["a", "b"]}}
    for space in (parameters, parameters | {name: {"range": [0, 10]} for name in "xy"}):
        done = drive(Optimizer(campaign(space)), lambda p: {"result": -((p["x"] - 3) ** 2) - (p["y"] - 6) ** 2}, 40)
        assert len({tuple(e.parameters.values()) for e in done}) == 40


@pytest.mark.parametrize("objectives", [{"result": "maximize"}, {"result": "maximize", "cost": "minimize"}])
@pytest.mark.parametrize("seed", range(3))
def test_new_points_stand_apart_from_each_other_and_from_running_ones(objectives, seed):
    def wavy(p):
        return {"result": math.sin(6 * p["x"]) * math.cos(5 * p["y"]), "cost": p["x"] + p["y"]}

    optimizer = warmed(8, wavy, objectives=objectives, seed=seed)
    assert closest_pair(values([*optimizer.ask(3), *optimizer.ask(4)])) > 0.01


def test_a_small_space_ends_as_exhausted():
    optimizer = Optimizer(campaign({"c": {"choices": ["Pd", "Ni"]}, "s": {"choices": ["THF", "DMF"]}}, budget=10))
    sizes = [
        len(drive(optimizer, lambda p: {"result": len(p["c"] + p["s"]) + (p == {"c": "Ni", "s": "THF"})}, 1, 3))
        for _ in range(3)
    ]
    assert sizes == [3, 1, 0]
    assert optimizer.stop_reason == "the space is exhausted"
    assert optimizer.best().parameters == {"c": "Ni", "s": "THF"}


@pytest.mark.parametrize("count", [1, 8])
def test_flat_results_give_spread_out_points_and_finite_predictions(count):
    optimizer = warmed(count, lambda p: {"result": 0})
    optimizer.ask(4)
    assert closest_pair(values(optimizer.experiments)) > 0.08
    estimate = optimizer.predict([{"x": 0.5, "y": 0.5}])[0].results["result"]
    assert -math.inf < estimate.low < estimate.mean == 0 < estimate.high < math.inf


def test_results_within_rounding_of_each_other_give_a_labelled_fallback():
    optimizer, rng = Optimizer(campaign()), np.random.default_rng(0)
    for x, y, jitter in rng.random((60, 3)):
        optimizer.add({"x": x, "y": y}, {"result": 5 + 1e-9 * jitter})
    assert [(e.origin, e.fallback) for e in optimizer.ask(2)] == [("fallback", "the results so far don't differ")] * 2


def test_conditions_within_rounding_of_each_other_are_taken_as_noise():
    optimizer, rng = Optimizer(campaign()), np.random.default_rng(0)
    for x, y, noise in rng.random((60, 3)):
        optimizer.add({"x": 0.5 + 1e-9 * x, "y": 0.5 + 1e-9 * y}, {"result": noise})
    assert closest_pair([*values(optimizer.ask(3)), (0.5, 0.5)]) > 0.01


@pytest.mark.parametrize("scale", [1e-15, 1e200])
def test_results_of_any_size_are_modelled(scale):
    optimizer = warmed(20, lambda p: {"result": scale * bowl(p)["result"]})
    assert optimizer.best().results["result"] / scale > -1e-3


def test_repeated_conditions_are_three_records_and_evidence_of_noise():
    widths = []
    for results in ([41, 47, 44], [44, 44, 44]):
        optimizer = Optimizer(campaign())
        for x, result in [*((0.5, result) for result in results), (0.1, 30), (0.9, 35), (0.3, 39)]:
            optimizer.add({"x": x, "y": 0.5}, {"result": result})
        estimate = optimizer.predict([{"x": 0.5, "y": 0.5}])[0].results["result"]
        widths.append(estimate.high - estimate.low)
        assert len(optimizer.experiments) == 6
        assert (optimizer.best().results, optimizer.best().replicates) == ({"result": 44}, 3)
    assert widths[0] > 2 * widths[1]


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ({"result": math.inf}, "is inf"),
        ({"result": math.nan}, "is nan"),
        ({}, "is missing"),
        ({"result": None}, "is None"),
    ],
)
def test_an_invalid_result_is_recorded_with_its_cause_and_never_reaches_the_model(results, cause):
    optimizer = Optimizer(campaign(budget=2))
    bad, zero = optimizer.ask(2)
    with pytest.warns(UserWarning, match=cause):
        told = optimizer.tell(bad, results)
    assert (told.state, cause in told.detail) == ("faulted", True)
    assert optimizer.tell(zero, {"result": 0}).state == "completed"
    assert optimizer._state.arrays().values.tolist() == [[0]]
    assert len(optimizer.ask(2)) == 1


def test_one_wild_value_is_kept_and_does_not_flatten_the_model():
    optimizer = warmed(12, lambda p: {"result": -bowl(p)["result"]}, objectives={"result": "minimize"})
    wild = optimizer.add({"x": 0.97, "y": 0.02}, {"result": 1e50})
    near, far = (p.results["result"].mean for p in optimizer.predict([{"x": 0.3, "y": 0.7}, {"x": 0.8, "y": 0.3}]))
    assert wild.results == {"result": 1e50}
    assert abs(near) < 0.05 < 0.2 < far < 10
    drive(optimizer, lambda p: {"result": -bowl(p)["result"]}, 10)
    assert optimizer.best().results["result"] < 1e-3


def test_minimising_is_maximising_the_negative():
    advice = [{"where": {"x": {"range": [0.5, 0.8]}}, "confidence": 0.8}]
    up = warmed(12, advice=advice)
    down = warmed(12, lambda p: {"result": -bowl(p)["result"]}, objectives={"result": "minimize"}, advice=advice)
    assert [e.parameters for e in up.experiments] == [e.parameters for e in down.experiments]
    assert down.best().results["result"] == -up.best().results["result"] > 0


def test_a_level_is_matched_despite_rounding_and_steps_print_cleanly():
    optimizer = Optimizer(campaign({"a": {"levels": [0.1, 0.2, 0.3]}, "b": {"range": [0.1, 0.8], "step": 0.1}}))
    assert optimizer.add({"a": 0.30000000000000004, "b": 0.1 * 7}, {"result": 1}).parameters == {"a": 0.3, "b": 0.7}
    rest = optimizer.ask(100)
    assert len(rest) == 23
    assert {repr(e.parameters["b"]) for e in rest} == {f"0.{n}" for n in range(1, 9)}


def test_earlier_results_outside_the_range_inform_the_model_and_are_never_the_best():
    optimizer = Optimizer(campaign({"t": {"range": [50, 80]}}))
    for t in (30, 40, 95):
        optimizer.add({"t": t}, {"result": t})
    assert optimizer.best() is None
    done = drive(optimizer, lambda p: {"result": p["t"]}, 5)
    assert (done[0].origin, done[0].parameters) == ("model", {"t": 80})
    assert all(50 <= e.parameters["t"] <= 80 for e in done)
    assert optimizer.best().parameters == {"t": 80}


def test_an_import_gives_a_verdict_for_each_row_and_is_never_half_done():
    optimizer = Optimizer(campaign({"t": {"levels": [20, 40, 60]}, "s": {"choices": ["THF", "DMF"]}}))
    rows = [
        {"t": 40.3, "s": "THF", "result": 1},
        {"t": 400, "s": "THF", "result": 2},
        {"t": 20, "s": "NMP", "result": 3},
    ]
    with pytest.raises(InvalidInput, match=r"(?s)nothing was imported.*row 1.*40\.3.*row 2.*400.*row 3: refused.*NMP"):
        optimizer.import_results(rows)
    assert optimizer.experiments == []
    assert [(v.outcome, "outside the space" in v.detail) for v in optimizer.import_results(rows[:2])] == [
        ("imported", True)
    ] * 2
    assert [e.parameters["t"] for e in optimizer.experiments] == [40.3, 400]
    assert [v.outcome for v in optimizer.import_results(rows[:2])] == ["skipped"] * 2


def test_the_best_result_meets_the_limits_on_outcomes():
    optimizer = Optimizer(
        campaign(objectives={"yield": "maximize"}, measurements=["impurity"], constraints=["impurity <= 2"])
    )
    optimizer.add({"x": 0.1, "y": 0.1}, {"yield": 95, "impurity": 8})
    assert (optimizer.best(), optimizer.front()) == (None, [])
    optimizer.add({"x": 0.2, "y": 0.2}, {"yield": 70, "impurity": 1})
    assert optimizer.front() == [optimizer.best()]
    assert optimizer.best().results == {"yield": 70, "impurity": 1}


@pytest.mark.parametrize("seed", range(3))
def test_it_learns_to_stay_under_an_infeasible_temperature(seed):
    optimizer = Optimizer(campaign({"t": {"range": [20, 150]}, "x": SQUARE["x"]}, seed=seed))
    done = drive(optimizer, lambda p: None if p["t"] > 100 else {"result": p["t"] - 30 * (p["x"] - 0.5) ** 2}, 30)
    assert optimizer.best().parameters["t"] > 96
    assert sum(e.parameters["t"] > 105 for e in done[12:]) <= 2
    cool, hot = (p.feasible for p in optimizer.predict([{"t": 60, "x": 0.5}, {"t": 120, "x": 0.5}]))
    assert hot < 0.3 < 0.7 < cool


def test_an_equipment_fault_teaches_nothing():
    optimizer = Optimizer(campaign({"t": {"levels": [20, 40, 60, 80, 100]}}, advice=[{"where": {"t": 60}}]))
    (first,) = optimizer.ask()
    optimizer.fault(first, "no vial")
    drive(optimizer, lambda p: {"result": -abs(p["t"] - 60)}, 5)
    assert first.parameters == optimizer.best().parameters == {"t": 60}
    assert optimizer.predict([{"t": 60}])[0].feasible == 1


@st.composite
def spaces(draw):
    """A random space that holds at least one point, and a check of its rules that doesn't use Labtide's."""
    kinds = [
        ({"range": [0, 10]}, None),
        ({"range": [0.001, 5], "log": True}, None),
        ({"range": [-3, 40], "step": 1}, list(range(-3, 41))),
        ({"range": [0, 1], "step": 0.05}, [n / 20 for n in range(21)]),
        ({"levels": [0, 0.5, 2, 7]}, [0, 0.5, 2, 7]),
    ]
    numeric = dict(enumerate(draw(st.lists(st.sampled_from(kinds), min_size=2, max_size=6))))
    witness = [draw(st.sampled_from(grid or [1.0, 2.5])) for _, grid in numeric.values()]
    parameters = {f"p{n}": declared for n, (declared, _) in numeric.items()} | {"s": {"choices": ["a", "b", "c"]}}
    rules = []
    for relation in draw(st.lists(st.sampled_from(["<=", ">=", "=="]), max_size=3)):
        factors = draw(st.lists(st.sampled_from([0, 1, 1, -1, 2, 0.5]), min_size=len(numeric), max_size=len(numeric)))
        assume(any(factors))
        rules.append((factors, relation, float(np.dot(factors, witness)) + {"<=": 1, ">=": -1, "==": 0}[relation]))
    constraints = [
        " + ".join(f"{f} * p{n}" for n, f in enumerate(fs)) + f" {rel} {bound!r}" for fs, rel, bound in rules
    ]
    most = draw(st.sampled_from([None, max(1, np.count_nonzero(witness))]))
    if most:
        constraints.append(f"ingredients({', '.join(list(parameters)[:-1])}) <= {most}")
    keys = {
        "constraints": constraints,
        "forbid": [{"s": "b", "p0": {"range": [1, 100]}}],
        "seed": draw(st.integers(0, 99)),
    }
    if draw(st.booleans()):
        keys["advice"] = [{"where": {"p1": witness[1], "s": ["b", "c"]}, "confidence": 0.9}]

    def check(point):
        numbers = [point[f"p{n}"] for n in numeric]
        for number, (declared, grid) in zip(numbers, numeric.values(), strict=True):
            assert number in grid if grid else declared["range"][0] <= number <= declared["range"][1]
        for factors, relation, bound in rules:
            excess = np.dot(factors, numbers) - bound
            assert {"<=": excess, ">=": -excess, "==": abs(excess)}[relation] <= 1e-6
        assert np.count_nonzero(numbers) <= (most or 99)
        assert not (point["s"] == "b" and point["p0"] >= 1)

    return campaign(parameters, **keys), check


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(spaces(), st.sampled_from([2, 20]))
def test_every_suggestion_in_a_random_space_is_feasible_on_its_grid_and_new(drawn, last):
    space, check = drawn
    optimizer = Optimizer(space)
    done = drive(optimizer, lambda p: {"result": math.sin(p["p0"]) + p["p1"] + ord(p["s"])}, 3, 3)
    done += optimizer.ask(last)
    for experiment in done:
        check(experiment.parameters)
        assert "failed" not in experiment.fallback
    assert len({tuple(e.parameters.values()) for e in done}) == len(done) >= 2
    assert len(done) == 9 + last or optimizer.stop_reason == "the space is exhausted"


def test_a_front_in_the_middle_of_the_space_is_found_although_every_corner_looks_alike():
    def distance(experiment):
        return sum((experiment.parameters[name] - 0.5) ** 2 for name in "abcd")

    parameters = {name: {"levels": [0, 0.25, 0.5, 0.75, 1]} for name in "tabcd"}
    objectives = {name: {"goal": "minimize", "bounds": [0, 1.3]} for name in "fg"}
    optimizers = [
        Optimizer(campaign(parameters=parameters, objectives=objectives, seed=n, budget=40)) for n in range(8)
    ]
    for _ in range(40):
        for optimizer, (e,) in zip(optimizers, ask_together(optimizers), strict=True):
            radius, angle = 1 + distance(e), e.parameters["t"] * math.pi / 2
            optimizer.tell(e, {"f": radius * math.cos(angle), "g": radius * math.sin(angle)})
    assert sum(min(map(distance, optimizer.experiments)) == 0 for optimizer in optimizers) >= 5
