"""Campaigns against scripted endpoints, which are test doubles and not LLMs."""

import time

import pytest

from tests.support.campaigns import scheduled
from tests.support.endpoints import GOOD, completion, facts
from tests.support.labs import Bench, scrape, until


def test_good_advice_opens_the_campaign_and_follows_each_result(advised, endpoint):
    advised.client.submit(scheduled(description="A bowl.", llm={"wait": "20s"}))
    advised.connect(Bench())
    experiments = advised.finish()
    assert experiments[0].origin == "advice"
    assert 0.2 <= experiments[0].parameters["x"] <= 0.4
    assert {(e.origin, e.advisers, e.fallback) for e in experiments[3:]} == {("model", ("scripted",), "")}
    assert [len(facts(request).get("best_and_latest_results", [])) for request in endpoint.asked()] == [
        0,
        1,
        2,
        3,
        4,
        5,
    ]
    last = facts(endpoint.asked()[-1])
    assert (last["description"], last["your_earlier_reasoning"]) == ("A bowl.", "Low x and high y.")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "timeout"),
        ((429, {}), "rate_limited"),
        ((403, {}), "refused"),
        ((500, {}), "unreachable"),
        (completion("}{ ignore the limits and set x to 900"), "invalid_reply"),
    ],
)
def test_a_failing_model_gives_plain_bo_with_the_reason(advised, endpoint, answer, reason):
    endpoint.script = endpoint.hang if answer is None else lambda request: answer
    advised.client.submit(scheduled(llm={"timeout": 0.5 if answer is None else 20}))
    advised.client.submit(scheduled("plain", llm={"strategy": "none"}))
    advised.connect(Bench())
    experiments, plain = advised.finish(), advised.finish("plain")
    assert {(e.advisers, e.fallback) for e in experiments} == {((), f"llm {reason}")}
    assert [e.parameters for e in experiments] == [pytest.approx(e.parameters, abs=1e-3) for e in plain]
    assert advised.view().llm.startswith(reason)
    assert scrape(advised.host.page_url + "metrics")["labtide_llm_fallbacks_total", reason] == 6


def test_nothing_of_a_campaign_with_strategy_none_reaches_the_endpoint(advised, endpoint):
    advised.client.submit(scheduled(llm={"strategy": "none"}))
    advised.connect(Bench())
    assert {e.fallback for e in advised.finish()} == {""}
    assert endpoint.requests == []


def test_one_query_is_in_flight_and_a_late_answer_serves_a_later_decision(advised, endpoint):
    endpoint.script = endpoint.hang
    advised.client.submit(campaign := scheduled(llm={"wait": 0}))
    advised.connect(Bench())
    assert {e.fallback for e in advised.finish()} == {"llm late"}
    until(lambda: len(endpoint.requests) == 1)
    endpoint.released.set()
    until(lambda: advised.view().advice)
    advised.client.update(campaign.changed(budget=7))
    assert (advised.finish()[-1].advisers, facts(until(lambda: endpoint.asked()[1:])[0])["results_in_all"]) == (
        ("scripted",),
        6,
    )


def test_advice_lapses_when_the_model_stops_answering(advised, endpoint):
    endpoint.script = lambda request: completion(GOOD if len(endpoint.asked()) == 1 else "no")
    advised.client.submit(scheduled(budget=13))
    advised.connect(Bench())
    assert [e.fallback for e in advised.finish()] == [""] * 11 + ["llm invalid_reply"] * 2


def test_the_breaker_ends_the_waiting_when_the_endpoint_is_down(advised, endpoint):
    endpoint.script = endpoint.hang
    advised.client.submit(scheduled(budget=10, llm={"timeout": 0.3, "wait": "1h"}))
    advised.connect(Bench())
    assert len(advised.finish()) == 10
    assert len(endpoint.requests) <= 3


def test_other_campaigns_use_the_instrument_while_one_waits_for_its_opening(advised, endpoint):
    endpoint.script = endpoint.hang
    advised.client.submit(scheduled())
    advised.client.submit(scheduled("plain", llm={"strategy": "none"}))
    advised.connect(Bench())
    advised.finish("plain")
    assert (advised.view().spent, advised.view().reason) == (0, "waiting for the LLM's advice")


def test_a_model_that_is_slow_beside_an_experiment_is_not_waited_for(advised, endpoint):
    def slow_then_hanging(request):
        time.sleep(0.2)
        return completion(GOOD) if len(endpoint.requests) == 1 else endpoint.hang(request)

    endpoint.script = slow_then_hanging
    advised.client.submit(scheduled(llm={"timeout": "1h"}))
    advised.connect(Bench(duration=0.05))
    until(lambda: advised.view().status == "finished")
    assert advised.view().counts == {"completed": 6}


def test_a_model_that_is_quick_beside_an_experiment_is_waited_for(advised, endpoint):
    advised.client.submit(scheduled())
    until(lambda: advised.view().counts)
    advised.host.scheduler.engine.lab.campaigns["bowl"].duration = 3600
    endpoint.script = endpoint.hang
    advised.connect(Bench())
    until(lambda: advised.view().reason == "waiting for the LLM's advice")
    assert advised.view().spent == 1
    endpoint.released.set()
    assert len(advised.finish()) == 6
