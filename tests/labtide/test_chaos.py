"""A short chaos run. `benchmarks/chaos.py` has the long one."""

from types import SimpleNamespace

import pytest

from tests.support import chaos
from tests.support.hardware import violations

pytestmark = pytest.mark.timeout(600)


def test_on_sqlite_nothing_is_lost_or_repeated_unless_a_controller_has_no_disk():
    volleys = [[chaos.kill_scheduler, chaos.strand_agent], [chaos.kill_planner, chaos.kill_agent, chaos.cut_agents]]
    with chaos.ChaosLab(instruments=2) as lab:
        verdict = chaos.batter(lab, volleys, seed=1, measurements=10, campaigns=3)
        assert (verdict.violations, verdict.dosed >= 30) == ({}, True)
        lab.disk = "forgets"
        verdict = chaos.batter(lab, [[chaos.strand_agent]], seed=1, measurements=10, campaigns=3)
        assert list(verdict.violations) == ["measurements lost"]


@pytest.mark.usefixtures("redis_server")
def test_on_redis_a_standby_takes_over_and_nothing_is_lost_or_repeated():
    volleys = [[chaos.freeze_scheduler, chaos.strand_agent], [chaos.kill_redis, chaos.kill_ray, chaos.freeze_agent]]
    with chaos.ChaosLab(redis=True, instruments=2) as lab:
        verdict = chaos.batter(lab, volleys, seed=1, measurements=10, campaigns=3)
        assert (verdict.violations, verdict.dosed >= 30) == ({}, True)
        assert "No longer in charge" in "".join(scheduler.output for scheduler in lab.schedulers.values())


def test_the_judge_finds_each_kind_of_wrong():
    ledger = [{"what": "dosed", "by": "bench", "id": id, "campaign": "c", "slots": 1} for id in "AAB"]
    ledger.append({"what": "measured", "by": "bench", "id": "A", "value": 1.0})
    stored = [SimpleNamespace(id=id, state="completed", results={"result": 2.0}) for id in "AC"]
    assert violations(ledger, stored, [SimpleNamespace(name="c", status="running", spent=2, budget=2)]) == {
        "measurements lost": ["A"],
        "run twice": ["A"],
        "slots exceeded": ["B"],
        "run without a record": ["B"],
        "results never measured": ["C"],
        "budgets exceeded": ["c"],
        "unfinished": ["c"],
    }
