import numpy as np
import pytest

from labtide import Optimizer, ask_together
from labtide_scheduler.core.trust import trust
from tests.support.campaigns import bowl, campaign, drive, warmed

NEAR = [
    {"x": {"range": [0.2, 0.4]}, "y": {"range": [0.6, 0.8]}},
    {"x": {"range": [0.1, 0.5]}, "y": {"range": [0.5, 0.9]}},
]
FAR = [{"x": {"range": [0.8, 1]}, "y": {"range": [0, 0.2]}}, {"x": {"range": [0.7, 1]}, "y": {"range": [0, 0.4]}}]


def hill(parameters):
    return {"result": bowl(parameters)["result"] + np.random.default_rng(int(1e6 * parameters["x"])).normal(0, 0.03)}


def trusts(advice, **keys):
    optimizers = [Optimizer(campaign(seed=seed, **keys)) for seed in range(12)]
    for optimizer in optimizers:
        for adviser, where in advice:
            optimizer.advise(where, 0.9, by=adviser)
    for _ in range(4):
        for optimizer, experiments in zip(optimizers, ask_together(optimizers, 3), strict=True):
            for experiment in experiments:
                optimizer.tell(experiment, hill(experiment.parameters))
    return {adviser: np.median([optimizer.trust[adviser] for optimizer in optimizers]) for adviser, _ in advice}


def test_trust_holds_under_good_advice_and_falls_under_wrong_advice():
    assert trusts([("right", where) for where in NEAR])["right"] > 0.9
    assert trusts([("wrong", where) for where in FAR])["wrong"] < 0.3


def test_each_adviser_earns_its_own_trust():
    found = trusts([("wrong", FAR[0]), ("wrong", FAR[1]), ("right", NEAR[0])])
    assert found["wrong"] < 0.7 < 0.9 < found["right"]


def test_lost_trust_returns():
    backings, scores = [{"a": 1.0}] * 2 + [{}] * 60, np.arange(62.0)[:, None]
    assert trust(backings[:6], scores[:6])["a"] < 0.2
    assert trust(backings, scores)["a"] == 1


def test_trust_follows_a_correction():
    optimizer = warmed(9, advice=[{"where": where, "confidence": 0.9} for where in FAR])
    assert optimizer.trust["campaign file"] < 0.5
    for experiment in optimizer.experiments[:2]:
        optimizer.correct(experiment, {"result": 1})
    assert optimizer.trust["campaign file"] == 1


def test_advice_ages():
    optimizer = warmed(6)
    optimizer.advise(NEAR[0])
    assert optimizer._state.advice()[0].weight == 1
    drive(optimizer, hill, 5, 4)
    assert optimizer._state.advice()[0].weight == pytest.approx(optimizer.trust["expert"] * 0.5**0.5)


@pytest.mark.parametrize(
    ("setting", "opening"), [("earned", ["advice", "advice", "opening"]), ("stated", ["advice"] * 3)]
)
def test_one_setting_gives_the_method_as_published(setting, opening):
    optimizer = Optimizer(campaign(trust=setting, advice=[{"where": where, "confidence": 0.9} for where in FAR * 2]))
    assert [experiment.origin for experiment in drive(optimizer, bowl, 3, 3)[:3]] == opening
    assert ({counsel.weight for counsel in optimizer._state.advice()} == {1}) == (setting == "stated")
