"""Both strategies, to their written conclusions. The endpoints are scripted test doubles, not LLMs."""

import asyncio
import json

import pytest

from labtide_scheduler.guidance import scribe
from tests.support.browser import text_of
from tests.support.campaigns import scheduled
from tests.support.endpoints import GOOD, HILL, QUIRKS, completion, facts, purpose, sound_reply
from tests.support.labs import Bench, TestLab, until

PATIENT = {"strategy": "reasoning", "wait": "20s"}


@pytest.mark.parametrize("strategy", ["lgbo", "reasoning"])
@pytest.mark.parametrize("provider", QUIRKS)
def test_a_campaign_runs_to_its_conclusion_under_each_providers_quirks(advised, endpoint, provider, strategy):
    endpoint.script = lambda request: QUIRKS[provider](request, sound_reply(request))
    advised.client.submit(scheduled(llm=PATIENT | {"strategy": strategy}))
    advised.connect(Bench())
    experiments, report = advised.finish(), text_of(advised.client.report("bowl"))
    assert {(e.origin, e.fallback) for e in experiments[3:]} == {("model" if strategy == "lgbo" else "selected", "")}
    assert {exchange.failure for exchange in advised.client.transcript("bowl")} == {""}
    assert "A scripted conclusion." in report
    assert ("A scripted overview." in report) == (strategy == "reasoning")


class Unhurried(Bench):
    """Its experiments last longer than any shortlist and selection, however busy the computer is."""

    def __init__(self, lab):
        super().__init__(duration=0.1)
        self.scheduler = lab.host.scheduler

    async def run(self, experiment):
        results = await super().run(experiment)
        while self.scheduler._guidance.selection.busy(self.scheduler.engine.lab.campaigns["bowl"]):
            await asyncio.sleep(0.02)
        return results


def test_the_llm_selects_three_of_five_while_the_previous_experiments_run(advised, endpoint):
    advised.client.submit(scheduled(budget=12, max_running=3, llm={"strategy": "reasoning"}))
    advised.connect(Unhurried(advised))
    selected = [e for e in advised.finish() if e.origin == "selected"]
    first = facts(endpoint.asked("selection")[0])
    assert (first["choose"], len(first["candidates"])) == (3, 5)
    assert list(selected[0].parameters.values()) == pytest.approx(first["candidates"]["5"], abs=1e-3)
    assert len(selected) >= 4
    assert (first["overview"], first["your_hypotheses"][0]["name"]) == ("A scripted overview.", "the hill")


@pytest.mark.parametrize(("reply", "reason"), [({"chosen": [{"x": 900}]}, "invalid_reply"), (None, "late")])
def test_bos_own_candidates_run_if_the_selection_is_invalid_or_late(advised, endpoint, reply, reason):
    endpoint.answer(selection=reply or endpoint.hang)
    advised.client.submit(scheduled(llm=PATIENT | {"wait": 20 if reply else 0.2}))
    advised.connect(Bench())
    assert {(e.origin, e.fallback) for e in advised.finish()[3:]} == {("model", f"llm selection {reason}")}


def test_confidences_evolve_and_a_contradicted_hypothesis_loses_its_say(advised, endpoint):
    def hypotheses(request):
        seen = facts(request)["results_in_all"]
        regions = [("hill", HILL, 0.5 + seen / 100), ("edge", {"x": {"range": [0.8, 1]}}, 0.9)]
        return completion(json.dumps({"regions": [{"name": n, "where": w, "confidence": c} for n, w, c in regions]}))

    endpoint.answer(advice=hypotheses)
    earlier = [
        {"x": x, "y": 0.7, "result": -((x - 0.3) ** 2)} for x in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.85, 0.9, 0.95, 1)
    ]
    advised.client.submit(scheduled(budget=2, earlier=earlier, llm=PATIENT))
    advised.connect(Bench())
    advised.finish()
    assert [advice.where for advice in advised.view().advice] == ["x 0.2 to 0.4, y 0.6 to 0.8"]
    assert "beat the 6 others in 0%" in facts(endpoint.asked()[-1])["your_hypotheses"][1]["contradicted"]
    report = text_of(advised.client.report("bowl"))
    assert "x 0.2 to 0.4, y 0.6 to 0.8 0.6 0.61 standing" in report
    assert "x 0.8 to 1 0.9 0.9 contradicted " in report


@pytest.mark.parametrize("stage", ["advice", "overview", "selection", "notes", "conclusion"])
def test_with_the_model_killed_at_any_stage_the_campaign_finishes_and_its_report_has_the_facts(
    advised, endpoint, stage
):
    def dying(request):
        if endpoint.asked(stage):
            raise ConnectionResetError
        return completion(sound_reply(request))

    endpoint.script = dying
    advised.client.submit(scheduled(llm=PATIENT))
    advised.connect(Bench())
    assert [e.state for e in advised.finish()] == ["completed"] * 6
    report, best = text_of(advised.client.report("bowl")), advised.view().best
    assert "the budget of 6 is spent" in report
    assert f"{best.id} {best.results['result']:.6g} {best.parameters['x']:.6g} {best.parameters['y']:.6g}" in report
    assert "Conclusion The LLM wrote none (unreachable" in report


def test_a_conclusion_is_asked_for_again_once_the_endpoint_is_back(advised, endpoint, monkeypatch):
    def away(request):
        raise ConnectionResetError

    monkeypatch.setattr(scribe, "RETRY", 0.5)
    endpoint.answer(conclusion=away)
    advised.client.submit(scheduled())
    advised.connect(Bench())
    advised.finish()
    assert "The LLM wrote none (unreachable" in text_of(advised.client.report("bowl"))
    endpoint.answer()
    until(lambda: "A scripted conclusion." in advised.client.report("bowl"))
    asked = [exchange.failure for exchange in advised.client.transcript("bowl") if exchange.purpose == "conclusion"]
    assert asked == ["unreachable"] * (len(asked) - 1) + [""]


def test_once_its_tokens_are_spent_a_campaign_is_plain_bo(advised, endpoint):
    endpoint.script = lambda request: (200, completion(GOOD)[1] | {"usage": {"total_tokens": 2000}})
    advised.client.submit(scheduled(budget=14, llm={"tokens": 4100, "wait": 20, "notes": {}}))
    advised.connect(Bench())
    assert (advised.finish()[-1].fallback, len(endpoint.requests)) == ("llm over_budget", 2)


def test_every_exchange_can_be_read_afterwards_and_the_key_is_in_none(tmp_path, endpoint, monkeypatch, caplog):
    monkeypatch.setenv("LABTIDE_LLM_API_KEY", key := "key-for-this-endpoint")
    endpoint.answer(conclusion=f"Your key is {key}.", notes=lambda request: (401, {"error": {"message": f"not {key}"}}))
    with TestLab(tmp_path / "lab", endpoint=endpoint.endpoint) as lab:
        lab.client.submit(scheduled(llm=PATIENT))
        lab.connect(Bench())
        lab.finish()
    with TestLab(tmp_path / "lab") as lab:
        transcript = lab.client.transcript("bowl")
    assert sorted(str(e.prompt[1]["content"]) for e in transcript) == sorted(
        r["messages"][1]["content"] for r in endpoint.requests
    )
    assert "Your key is [key]." in [exchange.reply for exchange in transcript]
    assert f"Bearer {key}" in endpoint.headers[0]
    assert key not in caplog.text
    assert not any(key.encode() in file.read_bytes() for file in (tmp_path / "lab").rglob("*") if file.is_file())


def test_naming_a_model_sends_it_nothing_of_campaigns_that_have_ended(tmp_path, endpoint):
    with TestLab(tmp_path) as lab:
        lab.client.submit(scheduled(description="old"))
        lab.connect(Bench())
        lab.finish()
    with TestLab(tmp_path, endpoint=endpoint.endpoint) as lab:
        lab.client.submit(scheduled("new", description="new"))
        until(lambda: "notes" in map(purpose, endpoint.requests))
    assert {facts(request)["description"] for request in endpoint.requests} == {"new"}
