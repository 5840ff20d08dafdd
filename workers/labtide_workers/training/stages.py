"""The two training stages, on TRL and PEFT, and the evaluation. Each stage saves a whole model, ready to be served."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from labtide_campaign.errors import InvalidInput
from labtide_workers.training.examples import Example, reward
from labtide_workers.training.simulations import HELD_OUT, simulation

LONGEST_REPLY = 192
GROUP = 4
"""Replies that GRPO samples for each prompt, and compares."""


def tune(model: str, examples: Sequence[Example], out: Path, steps: int, learning_rate: float) -> None:
    """LoRA on the replies alone."""
    rows = [{key: example[key] for key in ("prompt", "completion")} for example in examples]
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(**_options(scratch, steps, learning_rate), per_device_train_batch_size=1, max_length=8192)
        _train(SFTTrainer, model, config, rows, out)


def reinforce(model: str, examples: Sequence[Example], out: Path, steps: int, learning_rate: float) -> None:
    """GRPO, with rewards that a program can check."""
    if not all(example["answer"] or example["seed"] >= 0 for example in examples):
        raise InvalidInput(
            "GRPO needs answers that can be checked: give it question-and-answer files, not recorded replies"
        )

    def verifiable(
        completions: list[list[dict[str, str]]], answer: list[str], seed: list[int], **_: Any
    ) -> list[float]:
        return list(map(reward, (completion[0]["content"] for completion in completions), answer, seed))

    rows = [{key: example[key] for key in ("prompt", "answer", "seed")} for example in examples]
    with tempfile.TemporaryDirectory() as scratch:
        sampling = {"num_generations": GROUP, "max_completion_length": LONGEST_REPLY, "temperature": 0.8}
        config = GRPOConfig(**_options(scratch, steps, learning_rate), per_device_train_batch_size=GROUP, **sampling)
        _train(GRPOTrainer, model, config, rows, out, reward_funcs=verifiable)


@dataclass(frozen=True)
class Evaluation:
    campaigns: int
    valid: int
    quality: float | None
    """The mean over the valid replies."""
    error: float | None


def evaluate(model: str, campaigns: int) -> Evaluation:
    """The most likely reply for each of some simulated campaigns that training never sees."""
    network, tokenizer = _load(model)
    network.to("cuda" if torch.cuda.is_available() else "cpu")
    qualities = []
    for start in range(HELD_OUT, HELD_OUT + campaigns, 16):
        cases = [simulation(seed) for seed in range(start, min(start + 16, HELD_OUT + campaigns))]
        batch = tokenizer.apply_chat_template(
            [case.messages for case in cases],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
            return_dict=True,
        ).to(network.device)
        written = network.generate(**batch, max_new_tokens=LONGEST_REPLY, do_sample=False, use_cache=True)
        replies = tokenizer.batch_decode(written[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
        qualities += [case.quality(reply) for case, reply in zip(cases, replies, strict=True)]
    valid = [quality for quality in qualities if quality is not None]
    error = float(np.std(valid, ddof=1) / len(valid) ** 0.5) if len(valid) > 1 else None
    return Evaluation(campaigns, len(valid), float(np.mean(valid)) if valid else None, error)


def _options(scratch: str, steps: int, learning_rate: float) -> dict[str, Any]:
    gpu = torch.cuda.is_available()
    return {
        "output_dir": scratch,
        "max_steps": steps,
        "learning_rate": learning_rate,
        "use_cpu": not gpu,
        "bf16": gpu and torch.cuda.is_bf16_supported(),
        "gradient_checkpointing": gpu,
        "logging_steps": max(1, steps // 10),
        "save_strategy": "no",
        "report_to": "none",
    }


def _load(model: str) -> tuple[Any, Any]:
    try:
        tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
        return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32), tokenizer
    except (OSError, ValueError) as error:
        raise InvalidInput(f"the model {model} can't be loaded: {str(error).splitlines()[0]}") from None


def _train(trainer_class: Any, model: str, config: Any, rows: list[Example], out: Path, **more: Any) -> None:
    set_seed(0)
    network, tokenizer = _load(model)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    data = Dataset.from_list(rows)
    trainer = trainer_class(
        network, args=config, train_dataset=data, processing_class=tokenizer, peft_config=lora, **more
    )
    trainer.train()
    trainer.model.merge_and_unload().save_pretrained(out)
    tokenizer.save_pretrained(out)
