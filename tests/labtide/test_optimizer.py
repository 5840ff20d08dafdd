import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from botorch.acquisition import LogExpectedImprovement

from labtide import Campaign, InvalidInput, NotFound, Optimizer, Refused, ask_together
from labtide_campaign.tables import rows_of
from tests.support.campaigns import SQUARE, bowl, campaign, drive, warmed
from tests.support.labs import EXAMPLES


def conditions(experiments):
    return [experiment.parameters for experiment in experiments]


def test_it_finds_the_bottom_of_a_bowl():
    assert warmed(20).best().parameters == pytest.approx({"x": 0.3, "y": 0.7}, abs=0.01)


def test_the_budget_counts_what_started_except_faults_cancellations_and_imports():
    optimizer = Optimizer(campaign(budget=4))
    optimizer.add({"x": 0, "y": 0}, {"result": 0})
    told, infeasible, faulted, cancelled = optimizer.ask(9)
    assert optimizer.ask() == []
    optimizer.tell(told, {"result": 1})
    optimizer.infeasible(infeasible)
    optimizer.fault(faulted)
    optimizer.cancel(cancelled.id)
    assert len(optimizer.ask(9)) == 2
    assert optimizer.stop_reason == "the budget of 4 is spent"


def test_a_result_is_told_once_and_what_is_returned_is_a_copy():
    optimizer = Optimizer(campaign())
    (experiment,) = optimizer.ask()
    asked, experiment.parameters["x"] = dict(experiment.parameters), 99
    assert optimizer.tell(experiment, {"result": np.float32(1)}) == optimizer.tell(experiment, {"result": 1})
    assert optimizer.best().parameters == asked
    with pytest.raises(Refused, match="already completed"):
        optimizer.tell(experiment, {"result": 2})
    with pytest.raises(NotFound, match="goes to add"):
        optimizer.tell(asked, {"result": 2})


def test_a_loaded_optimizer_goes_on_exactly_as_the_saved_one():
    optimizer = warmed(advice=[{"where": {"x": 0.2}}])
    optimizer.advise({"y": {"range": [0.5, 1]}}, 0.6)
    (running,) = optimizer.ask()
    optimizer.save("bowl.labtide")
    loaded = Optimizer.load("bowl.labtide")
    assert loaded.experiments == optimizer.experiments
    for each in (optimizer, loaded):
        each.tell(running, {"result": 0})
    assert conditions(loaded.ask(3)) == conditions(optimizer.ask(3))
    Path("bowl.labtide").write_text("[{")
    with pytest.raises(InvalidInput, match="damaged"):
        Optimizer.load("bowl.labtide")


def test_a_correction_and_a_retraction_change_the_model_and_keep_the_original():
    optimizer = warmed(10)
    typo = optimizer.add({"x": 0.9, "y": 0.1}, {"result": 7272})
    assert optimizer.best().id == typo.id
    optimizer.correct(typo, {"result": -0.72}, "a slipped point")
    assert optimizer.predict([typo.parameters])[0].results["result"].mean == pytest.approx(-0.72, abs=0.05)
    best = optimizer.retract(optimizer.best(), "wrong vial")
    assert (optimizer.best().id not in (typo.id, best.id), len(optimizer._state.evidence)) == (True, 10)
    optimizer.save("bowl.labtide")
    assert "7272" in Path("bowl.labtide").read_text()


def test_ranges_choices_and_constraints_can_change_in_mid_run():
    def measure(p):
        return {"result": bowl(p)["result"] + (p["s"] == "a")}

    optimizer = warmed(10, measure, parameters=SQUARE | {"s": {"choices": ["a", "b"]}}, budget=10)
    parameters = {"x": {"range": [0.5, 2]}, "y": SQUARE["y"], "s": {"choices": ["c", "b"]}}
    optimizer.update(parameters=parameters, constraints=["y <= x"], budget=16)
    later = conditions(drive(optimizer, measure, 9))
    assert len(later) == 6
    assert all(p["x"] >= max(0.5, p["y"]) and p["s"] != "a" for p in [*later, optimizer.best().parameters])
    with pytest.raises(Refused, match=r"parameters\.s can't be added, removed"):
        optimizer.update(parameters=SQUARE)
    with pytest.raises(InvalidInput, match="infeasible"):
        optimizer.update(constraints=["x <= 0"])


def test_narrowing_a_candidate_list_drops_its_rows_and_widening_a_space_reopens_it():
    optimizer = Optimizer(campaign(candidates=[{"x": n / 10, "y": 0} for n in range(10)]))
    optimizer.update(parameters=SQUARE | {"x": {"range": [0, 0.25]}})
    assert sorted(e.parameters["x"] for e in drive(optimizer, bowl, 1, 9)) == [0, 0.1, 0.2]
    optimizer.update(candidates=[{"x": 0.1, "y": 0}, {"x": 0.1, "y": 1}])
    assert conditions(optimizer.ask(9)) == [{"x": 0.1, "y": 1}]


@pytest.mark.parametrize(
    ("keys", "results", "reason"),
    [
        ({"stop": {"target": {"result": 5}}}, [1, 2, 5], "the target was reached"),
        ({"stop": {"target": {"result": 2}}, "objectives": {"result": "minimize"}}, [5, 1], "the target was reached"),
        (
            {"stop": {"target": {"result": 1}}, "objectives": {"result": {"goal": "match", "value": 7}}},
            [0, 9, 6.5],
            "the target was reached",
        ),
        ({"stop": {"patience": 3}}, [1, 0, 0, 2, 2, 1, 0], "no progress in 3 experiments"),
        ({"stop": {"deadline": "2001-01-01T00:00Z"}}, [], "the deadline of 2001-01-01 00:00 UTC has passed"),
    ],
)
def test_it_stops_when_told_to_and_says_why(keys, results, reason):
    optimizer, answers = Optimizer(campaign(**keys)), iter(results)
    assert len(drive(optimizer, lambda p: {"result": next(answers)}, 20)) == len(results)
    assert optimizer.stop_reason == reason


def test_a_target_value_is_hit():
    optimizer = warmed(
        12, lambda p: {"pH": 3 + 9 * p["x"] ** 2 + p["y"]}, objectives={"pH": {"goal": "match", "value": 7.4}}
    )
    assert optimizer.best().results["pH"] == pytest.approx(7.4, abs=0.02)


def trade_off(p):
    return {"a": p["x"] - p["y"], "b": p["x"] ** 2 + p["y"]}


def test_a_pareto_front_is_spread_out_and_holds_nothing_dominated():
    front = warmed(20, trade_off, objectives={"a": "maximize", "b": "minimize"}).front()
    a, b = np.array([list(e.results.values()) for e in front]).T
    assert len(front) >= 12
    assert (np.diff(a) < 0).all() and (np.diff(b) < 0).all()
    assert -np.diff([1, *a, 0]).min() < 0.2


def test_weights_pick_one_point_of_the_front():
    objectives = {
        "a": {"goal": "maximize", "weight": 1, "bounds": [0, 1]},
        "b": {"goal": "minimize", "weight": 4, "bounds": [0, 2]},
    }
    (best,) = warmed(15, trade_off, objectives=objectives).front()
    assert best.parameters == pytest.approx({"x": 0.25, "y": 0}, abs=0.03)


def test_the_search_goes_to_the_edge_of_a_limit_on_a_result():
    keys = {"measurements": ["impurity", "colour"], "constraints": ["impurity <= 2"]}
    optimizer = warmed(15, lambda p: {"result": p["x"] + p["y"], "impurity": 5 * p["x"]}, **keys)
    assert optimizer.best().parameters == pytest.approx({"x": 0.4, "y": 1}, abs=0.02)


@pytest.mark.parametrize("constraints", [["x + y <= 0.6"], ["x + y == 0.6"], ["x + y <= 0.6", "y - 2 * x <= 0.3"]])
def test_a_best_point_on_a_constraint_is_found(constraints):
    optimizer = warmed(20, constraints=constraints)
    assert optimizer.best().parameters == pytest.approx({"x": 0.1, "y": 0.5}, abs=0.01)
    assert all(p["x"] + p["y"] <= 0.6 + 1e-9 * ("==" in constraints[0]) for p in conditions(optimizer.experiments))


def test_the_right_ingredients_are_found_under_a_limit_on_their_number():
    names = list("abcdefgh")
    rules = [f"{' + '.join(names)} == 1", f"ingredients({', '.join(names)}) <= 2"]
    optimizer = warmed(
        40,
        lambda p: {"result": p["c"] + p["f"] + 2 * p["c"] * p["f"]},
        parameters=dict.fromkeys(names, SQUARE["x"]),
        constraints=rules,
    )
    assert {name: value for name, value in optimizer.best().parameters.items() if value} == pytest.approx(
        {"c": 0.5, "f": 0.5}, abs=0.05
    )


def test_a_known_standard_error_sets_how_far_each_result_is_believed():
    means = []
    for error in (0.01, 10):
        optimizer = Optimizer(
            campaign(objectives={"result": {"goal": "maximize", "standard_error": "se"}}, measurements=["se"])
        )
        for x in np.linspace(0, 1, 8):
            optimizer.add({"x": x, "y": 0}, {"result": x, "se": 0.01})
        optimizer.add({"x": 0.5, "y": 0}, {"result": 0.9, "se": error})
        means.append(optimizer.predict([{"x": 0.5, "y": 0}])[0].results["result"].mean)
    assert means == pytest.approx([0.9, 0.5], abs=0.03)


def test_replicates_repeat_each_set_of_conditions():
    optimizer = Optimizer(campaign(replicates=3, budget=14))
    xs = [e.parameters["x"] for e in drive(optimizer, bowl, 10, 2)]
    assert [xs.count(x) for x in dict.fromkeys(xs)] == [3, 3, 3, 3, 2]


def test_the_planner_chooses_a_plates_shared_value():
    optimizer = Optimizer(campaign({"x": {"range": [0, 1], "shared": True}, "y": SQUARE["y"]}, plate_size=8))
    plates = [drive(optimizer, bowl, 1, None) for _ in range(7)]
    assert all(len({(e.plate, e.parameters["x"]) for e in plate}) == 1 for plate in plates)
    assert all(len({e.parameters["y"] for e in plate}) == len({e.well for e in plate}) == 8 for plate in plates)
    assert optimizer.best().parameters["x"] == pytest.approx(0.3, abs=0.05)


def test_large_plates_work_with_a_mixture_a_front_a_limit_failures_advice_and_a_running_plate():
    def measure(p):
        return None if p["u"] > 0.7 else {"a": p["u"] + p["t"] / 100, "b": p["v"], "impurity": p["w"]}

    optimizer = Optimizer(
        campaign(
            {name: {"range": [0, 1]} for name in "uvw"}
            | {"t": {"levels": [20, 30], "shared": True}, "s": {"choices": ["p", "q", "r"]}},
            {"a": "maximize", "b": {"goal": "match", "value": 0.6}},
            measurements=["impurity"],
            constraints=["u + v + w == 1", "impurity <= 0.2"],
            forbid=[{"s": "r", "v": {"range": [0.5, 1]}}],
            plate_size=32,
            max_running=64,
        )
    )
    for row, shares in enumerate(np.random.default_rng(0).dirichlet([1, 1, 1], 64).tolist()):
        conditions = dict(zip("uvw", shares, strict=True)) | {"t": [20, 30][row % 2], "s": "pqr"[row % 3]}
        optimizer.add(conditions, measure(conditions))
    optimizer.advise({"s": "q"}, confidence=0.8)
    plates = optimizer.ask(32), optimizer.ask(32)
    assert [len({(well.plate, well.parameters["t"]) for well in plate}) for plate in plates] == [1, 1]
    assert [well.origin for plate in plates for well in plate] == ["model"] * 64
    wells = [well.parameters for plate in plates for well in plate]
    assert len({tuple(p.values()) for p in wells}) == 64
    assert all(abs(p["u"] + p["v"] + p["w"] - 1) < 1e-6 and not (p["s"] == "r" and p["v"] >= 0.5) for p in wells)
    assert sum(p["w"] <= 0.21 and p["u"] <= 0.7 for p in wells) >= 56
    assert 40 <= sum(p["s"] == "q" for p in wells) < 64


def test_a_plate_is_short_when_its_shared_value_has_few_conditions_left():
    optimizer = Optimizer(campaign({"x": {"levels": [0, 1], "shared": True}, "y": {"levels": [0, 1, 2]}}, plate_size=4))
    done = drive(optimizer, bowl, 3, 3)
    assert (len(done), len({(e.plate, e.parameters["x"]) for e in done}), optimizer.stop_reason) == (
        6,
        2,
        "the space is exhausted",
    )


@pytest.mark.parametrize("describe", [lambda n: {"descriptors": {"size": n}}, lambda n: {"smiles": "C" * n + "O"}])
def test_described_choices_let_the_model_predict_untried_ones(describe):
    optimizer = Optimizer(campaign({"alcohol": {"choices": {f"c{n}": describe(n) for n in range(1, 13)}}}))
    for n in (1, 3, 5, 7, 9, 12):
        optimizer.add({"alcohol": f"c{n}"}, {"result": n})
    predicted = [p.results["result"].mean for p in optimizer.predict([{"alcohol": "c4"}, {"alcohol": "c11"}])]
    assert predicted == pytest.approx([4, 11], abs=1.5)


def test_bad_smiles_are_refused_by_name():
    with pytest.raises(InvalidInput, match=r"parameters\.s\.choices\.odd: 'C1CC' is not valid SMILES"):
        Optimizer(campaign({"s": {"choices": {"ethanol": {"smiles": "CCO"}, "odd": {"smiles": "C1CC"}}}}))


def test_a_labelled_list_of_100_000_candidates():
    x, y = np.random.default_rng(0).random((2, 100_000)).tolist()
    optimizer = Optimizer(campaign(label="id", candidates={"id": [f"m{n}" for n in range(len(x))], "x": x, "y": y}))
    drive(optimizer, bowl, 6, 3)
    best = optimizer.best().parameters
    assert (best["x"], best["y"]) == (x[int(best["id"][1:])], y[int(best["id"][1:])])
    assert bowl(best)["result"] > -1e-3


def test_a_related_campaign_helps_and_an_unrelated_one_does_little_harm():
    def wavy(p, shift=0.0):  # its middle, where a campaign without results begins, is neither good nor bad
        return math.sin(9 * p["x"] + shift) * math.cos(9 * p["y"]) + p["x"]

    rng = np.random.default_rng(0)
    points = [{"x": x, "y": y} for x, y in rng.random((60, 2)).tolist()]
    results = [30 + 5 * wavy(p, 0.2) for p in points]
    means = []
    for columns in ([None] * 24, [results] * 24, [rng.permutation(results).tolist() for _ in range(24)]):
        tables = [column and [p | {"result": r} for p, r in zip(points, column, strict=True)] for column in columns]
        optimizers = [Optimizer(campaign(related=table, seed=seed)) for seed, table in enumerate(tables)]
        for _ in range(5):
            for optimizer, (experiment,) in zip(optimizers, ask_together(optimizers), strict=True):
                optimizer.tell(experiment, {"result": wavy(experiment.parameters)})
        means.append(np.mean([optimizer.best().results["result"] for optimizer in optimizers]))
    alone, helped, misled = means
    assert helped > max(1.8, alone + 0.1)
    assert misled > alone - 0.25


def test_insight_names_what_matters_and_its_intervals_hold_new_results():
    rng = np.random.default_rng(0)
    optimizer = Optimizer(
        campaign(SQUARE | {"s": {"choices": ["a", "b"]}}, {"cost": "minimize"}, measurements=["mass"])
    )
    rows = [{"x": x, "y": y, "s": "ab"[int(s > 0.5)]} for x, y, s in rng.random((360, 3)).tolist()]
    costs = [100 + 10 * row["x"] + 3 * (row["s"] == "b") + rng.normal(0, 0.5) for row in rows]
    with pytest.raises(Refused, match="no results yet"):
        optimizer.explain()
    for row, cost in zip(rows[:60], costs, strict=False):
        optimizer.add(row, {"cost": cost, "mass": rng.normal()})
    report, noise = optimizer.explain().values()
    assert report.importance == pytest.approx({"x": 0.79, "y": 0, "s": 0.21}, abs=0.06)
    assert (report.r2 > 0.95, noise.r2 < 0.3, report.rmse) == (True, True, pytest.approx(0.5, abs=0.15))
    estimates = [prediction.results["cost"] for prediction in optimizer.predict(rows[60:])]
    assert 0.88 <= np.mean([e.low <= cost <= e.high for e, cost in zip(estimates, costs[60:], strict=True)]) < 1


def test_botorchs_acquisition_functions_run_on_the_model():
    points = torch.tensor([[[0.3, 0.7]], [[0.9, 0.1]]], dtype=torch.float64, requires_grad=True)
    values = LogExpectedImprovement(warmed(10).botorch_model(), best_f=0.5)(points)
    values.sum().backward()
    assert values[0] > values[1]
    assert points.grad.isfinite().all()


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_runs_to_its_end_with_advice_and_running_experiments(path):
    example = Campaign.load(path)
    optimizer, running = Optimizer(example), []
    name, parameter = next(iter(example.parameters.items()))
    optimizer.advise({name: next(iter(parameter.choices or parameter.range or parameter.levels))})
    while (asked := optimizer.ask(example.plate_size or 2)) or running:
        for e in running:
            optimizer.tell(
                e, {name: zlib.crc32(f"{name}{e.parameters}".encode()) % 400 / 100 for name in example.goals.names}
            )
        running = asked
    own = [e for e in optimizer.experiments if e.origin != "imported"]
    assert optimizer.stop_reason and optimizer.best()
    assert len(optimizer.experiments) - len(own) == len(rows_of(example.earlier or {}))
    assert example.space.allows(example.space.encode(conditions(own))).all()
    assert {e.fallback for e in own} == {""}
    assert ("model", ("expert",)) in {(e.origin, e.advisers[-1:]) for e in own}
