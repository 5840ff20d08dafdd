"""A real small model: trained for a few steps, served, and used as the adviser."""

import csv
import json
import socket
from pathlib import Path

import pytest

from tests.support.browser import text_of
from tests.support.campaigns import scheduled
from tests.support.labs import BIN, Program, free_port, labtide, until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = [
    pytest.mark.timeout(1500),
    pytest.mark.xdist_group("model"),  # so that it is trained once
    pytest.mark.skipif(
        not (BIN / "trl").exists(), reason="the train extra is missing; `make model-server` installs it"
    ),
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "sums.jsonl").write_text('{"question": "What is 2 + 3?", "answer": "2 + 3 = 5\\n#### 5"}\n')
    labtide("train", "lora", MODEL, folder / "lora", folder / "sums.jsonl", "--simulated", 1, "--steps", 2)
    labtide("train", "grpo", folder / "lora", folder / "grpo", folder / "sums.jsonl", "--steps", 1)
    return folder / "grpo"


def test_training_changes_the_model_and_it_can_be_evaluated(trained):
    from transformers import AutoModelForCausalLM

    before, after = (
        AutoModelForCausalLM.from_pretrained(name).model.layers[0].mlp.up_proj.weight for name in (MODEL, trained)
    )
    assert 0 < (after - before).abs().max() < 0.1
    assert " of 1 replies are valid" in labtide("train", "evaluate", trained, "--campaigns", 1).stdout


def test_the_count_of_tokens_is_no_lower_than_a_real_tokenisers():
    from transformers import AutoTokenizer

    from labtide import Campaign
    from labtide_workers.advice import prompts
    from labtide_workers.advice.budget import count_tokens
    from labtide_workers.training.simulations import simulation
    from tests.support.labs import EXAMPLES

    arylation = prompts.advice(prompts.Briefing(Campaign.load(EXAMPLES / "direct_arylation.yaml")))
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for text in (message["content"] for message in (*arylation.messages, *simulation(0).messages)):
        assert len(tokenizer(text).input_ids) <= count_tokens(text)


def test_both_strategies_run_to_their_conclusions_against_a_real_model_server(trained):
    port = free_port()

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    for strategy in ("lgbo", "reasoning"):
        options = {"strategy": strategy, "timeout": "10m", "wait": "10m" if strategy == "reasoning" else "auto"}
        campaign = scheduled(
            strategy, objectives={"value": "minimize"}, instrument="synthetic", budget=4, llm=options, max_running=3
        )
        Path(f"{strategy}.yaml").write_text(json.dumps(campaign.document()))
    served = ["serve", trained, "--host", "127.0.0.1", "--port", port]
    simulator = ["labtide_instruments.simulators:Synthetic", "--set", "function=levy"]
    with Program(*served, program="transformers") as server, Program(*simulator, program="labtide-instrument"):
        until(lambda: answers() or server.process.poll() is not None, 300)
        endpoint = ["--llm-model", trained, "--llm-url", f"http://127.0.0.1:{port}/v1"]
        with Program("run", "lgbo.yaml", "reasoning.yaml", *endpoint, "--export", "out.csv") as run:
            assert run.wait(1200) == 0
    with Path("out.csv").open() as file:
        assert [row["state"] for row in csv.DictReader(file)] == ["completed"] * 8
    for strategy in ("lgbo", "reasoning"):
        assert "Conclusion Written by the LLM" in text_of(labtide("report", strategy, "-").stdout)
        transcript = json.loads(labtide("transcript", strategy, "--json").stdout)
        assert {exchange["failure"] for exchange in transcript} <= {"", "invalid_reply"}
