"""The planner's actor, without Ray."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import psutil

from labtide_scheduler.ray_workers import _parcel
from labtide_workers import actors
from labtide_workers.planning.requests import Evidence, Request
from tests.support.campaigns import scheduled

NONE = np.empty((0, 2))


def worker():
    with mock.patch("ray.get_gpu_ids", list):
        return actors.PlannerWorker("planner-0", "cpu")


def request(campaign, number=0):
    points = np.random.default_rng(number).random((5, 2))
    return Request(campaign, Evidence(points, points.sum(axis=1, keepdims=True), np.zeros(5, bool)), NONE, NONE)


def memory_over(decisions, batch):
    """In MiB, after each batch. Campaigns come and go, five decisions each."""
    actors._KEPT, planner, sent, memory = 2 * batch, worker(), {}, []
    for first in range(0, decisions, batch):
        if first % (5 * batch) == 0:
            campaigns = [scheduled(f"c{first + n}", seed=first + n) for n in range(batch)]
        plans = planner.plan([_parcel(request(each, first + n), sent) for n, each in enumerate(campaigns)])
        assert {origin for plan in plans for origin in plan.origins} == {"model"}
        memory.append(psutil.Process().memory_info().rss / 2**20)
    return memory


def test_memory_levels_off_over_10000_decisions():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        memory = pool.submit(memory_over, 10_000, 100).result()
    assert min(memory[-20:]) - max(memory[20:40]) < 10  # a leak of 2 KiB a decision would exceed it


def test_a_worker_asks_again_for_a_campaign_that_it_has_lost_or_that_has_changed():
    planner, sent = worker(), {}
    whole, short = (_parcel(request(scheduled()), sent) for _ in range(2))
    assert (short.campaign, planner.plan([short])) == (None, None)
    assert planner.plan([whole]) == planner.plan([short]) != None  # noqa: E711
    _parcel(changed := request(scheduled(seed=1)), sent)
    assert planner.plan([_parcel(changed, sent)]) is None
