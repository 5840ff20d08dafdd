"""The benchmark's own arithmetic, and its command on a small scale."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import experiments_needed
from benchmarks.functions import SYNTHETIC, synthetic
from benchmarks.llm_runs import shuffling
from benchmarks.tasks import Table
from benchmarks.variants import VARIANTS
from labtide_scheduler.core.insights import briefing
from labtide_workers.advice import prompts
from labtide_workers.advice.chat import Chat
from labtide_workers.advice.queries import Endpoint
from tests.support.campaigns import warmed
from tests.support.endpoints import facts


def test_the_score_is_the_first_result_in_the_top_hundredth_with_repeats_averaged():
    table = Table("t", [{"x": float(n), "y": n} for n in range(201)] + [{"x": 200.0, "y": 0}], ["x"], "y")
    assert (table.best, table.top) == (199, 197)
    assert experiments_needed.needed(table, [[197], [0, 196, 198, 0], [196] * 60]).tolist() == [1, 3, 61]


@pytest.mark.parametrize("name", SYNTHETIC)
def test_no_function_is_at_its_best_in_the_middle(name):
    task, rng = synthetic(name), np.random.default_rng(0)
    middle = task.measure(dict.fromkeys(task.parameters, 0.5))["value"]
    others = [task.measure({x: rng.random() for x in task.parameters})["value"] for _ in range(3000)]
    assert middle < max(others) <= task.best


def test_one_command_runs_every_variant_and_writes_tables_and_plots(data, monkeypatch):
    monkeypatch.setattr("logging.disable", lambda _: None)  # the peers would silence every later test's log
    regions = [{"where": {"n": {"range": [10, 12]}}, "confidence": 0.5}] * 3
    Path("crossed_barrel.json").write_text(json.dumps({"regions": regions}))
    options = "--advice . --tasks crossed_barrel ackley-2 --seeds 2 --few 2 --peers Random --peer-seeds 2 --out out"
    monkeypatch.setattr(sys, "argv", ["", str(data), *options.split()])
    experiments_needed.main()
    assert all(f"| {name} | 2 |" in Path("out/results.md").read_text() for name in (*VARIANTS, "Best peer"))
    assert sorted(file.name for file in Path("out").glob("*.png")) == ["functions.png", "tables.png"]


async def test_the_relay_shuffles_the_results_that_the_model_is_shown_and_nothing_else(endpoint):
    prompt = prompts.advice(briefing(warmed(8)._state))
    with shuffling(endpoint.url) as url:
        assert not (await Chat(Endpoint("scripted", url)).complete(prompt)).failure
    true, shown = (facts(sent)["best_and_latest_results"] for sent in (vars(prompt), endpoint.requests[-1]))
    assert (true != shown, [row[:-1] for row in true]) == (True, [row[:-1] for row in shown])
    assert sorted(row[-1] for row in true) == sorted(row[-1] for row in shown)
