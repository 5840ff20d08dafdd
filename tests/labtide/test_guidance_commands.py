import json
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from labtide import Campaign
from labtide_workers.knowledge.embedder import MODEL
from labtide_workers.training.examples import read_examples
from tests.support.campaigns import scheduled
from tests.support.endpoints import QUIRKS, completion, sound_reply
from tests.support.labs import Bench, labtide

DRAFT = {
    "name": "../my screen",
    "parameters": {"t": {"range": [20, 80]}, "s": {"choices": ["no", "01"]}},
    "objectives": {"yield": "maximize"},
}


def at(endpoint, model="scripted"):
    return "--llm-model", model, "--llm-url", endpoint.url


def pdf(text):
    """The least that a PDF reader accepts."""
    stream = f"BT /F1 12 Tf 20 700 Td ({text}) Tj ET"
    font = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    page = f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources{font}>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        page,
        f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        body, table = f"{body}{number} 0 obj\n{content}\nendobj\n", f"{table}{len(body):010} 00000 n \n"
    return f"{body}{table}trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF"


def test_a_draft_is_sent_back_until_it_is_valid_and_overwrites_nothing(endpoint):
    replies = iter(
        [DRAFT | {"parameters": {"t": {"range": [80, 20]}}}, *[DRAFT | {"candidates": "other.csv", "priority": 9}] * 2]
    )
    endpoint.script = lambda request: completion(json.dumps(next(replies)))
    for name in ("my-screen.yaml", "my-screen-2.yaml"):
        assert name in labtide("draft", "Warm it up.", *at(endpoint)).stdout
        campaign = Campaign.load(name)
        assert (campaign.description, campaign.llm.strategy, campaign.priority) == ("Warm it up.", "reasoning", 0)
        assert list(campaign.parameters["s"].choices) == ["no", "01"]
    assert "larger end first" in endpoint.requests[1]["messages"][-1]["content"]
    assert "exists" in labtide("draft", "Again.", "-o", "my-screen.yaml", *at(endpoint), code=2).stderr


def test_no_file_is_written_if_no_draft_is_valid(endpoint):
    assert "no valid campaign in 3 tries" in labtide("draft", "Warm it up.", *at(endpoint), code=1).stderr
    assert list(Path().glob("*.yaml")) == []


@pytest.mark.parametrize(
    ("answer", "finding"),
    [
        ((401, {}), "check the key"),
        ((404, {}), "no such model; did you mean 'scripted'?"),
        ((429, {}), "credit"),
        ((502, {}), "check that the server is running"),
        ((200, b"<html>"), "ends in /v1"),
        (completion("Hello!"), "its advice can't be used"),
    ],
)
def test_the_doctor_says_what_is_wrong(endpoint, answer, finding):
    endpoint.script = lambda request: answer
    assert finding in labtide("doctor", *at(endpoint, "scriptd"), code=1).stdout


def test_the_doctor_describes_a_healthy_endpoint(endpoint):
    advice = json.dumps({"regions": [{"where": {"catalyst": "sulfuric acid"}, "confidence": 0.9}]})
    endpoint.script = lambda request: QUIRKS["Qwen"](request, advice)
    found = labtide("doctor", *at(endpoint), "--llm-embedding-model", "e", "--llm-notes-model", "cheap").stdout
    assert ("format text, streaming, shows its reasoning" in found, found.count("ok: ")) == (True, 4)


def test_documents_are_added_found_by_meaning_and_removed(lab):
    if not try_to_load_from_cache(MODEL, "onnx/model.onnx"):
        pytest.skip(f"{MODEL} hasn't been downloaded")
    Path("paper.pdf").write_text(pdf("The catalyst decomposes when it is heated strongly."))
    Path("log.md").write_text("# Pumps\n\nThe syringe pump leaks at its valve.\n")
    Path("broken.pdf").write_text("not a PDF")
    assert "broken.pdf: not a readable PDF" in labtide("knowledge", "add", "log.md", "broken.pdf", code=2).stderr
    assert labtide("knowledge", "list").stdout == ""
    labtide("knowledge", "add", "paper.pdf", "log.md")
    labtide("knowledge", "add", "--text", "Order more vials.", "--triple", "vials", "are", "scarce")
    assert len(json.loads(labtide("knowledge", "list", "--json").stdout)) == 3
    assert (
        "from paper.pdf: The catalyst"
        in labtide("knowledge", "search", "thermal", "degradation").stdout.splitlines()[0]
    )
    labtide("knowledge", "remove", "paper.pdf")
    assert "paper.pdf" not in labtide("knowledge", "search", "thermal", "degradation").stdout


def test_the_report_the_transcript_and_the_training_export(advised, endpoint):
    endpoint.script = lambda request: completion(sound_reply(request), reasoning="thought")
    advised.client.submit(scheduled())
    advised.connect(Bench())
    advised.finish()
    assert labtide("report", "bowl").stdout == "Wrote bowl.html\n"
    assert "A scripted conclusion." in Path("bowl.html").read_text()
    assert "reply: A scripted conclusion." in labtide("transcript", "bowl").stdout
    labtide("train", "export", "recorded.jsonl")
    examples = read_examples([Path("recorded.jsonl")])
    assert len(examples) == len(endpoint.requests)
    assert examples[0]["completion"][0]["content"].startswith('<think>thought</think>{"reasoning"')


def test_knowledge_can_be_added_before_a_lab_has_ever_run():
    labtide("knowledge", "add", "--text", "Order more vials.")
    (note,) = json.loads(labtide("knowledge", "list", "--json").stdout)
    assert (note["text"], note["triples"], note["evidence"]) == ("Order more vials.", [], "")
