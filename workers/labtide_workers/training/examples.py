"""Reads training files: one JSON object a line, with `prompt` and `completion`, or `question` and `answer`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import read_text
from labtide_workers.training.simulations import simulation

Example = dict[str, Any]
"""`prompt` and `completion` are lists of messages. A reward needs `seed`, of a simulation, or a final `answer`."""

_ANSWER = "Reason step by step, then give the final answer on a last line that starts with ####."


def read_examples(paths: Sequence[Path]) -> list[Example]:
    examples = []
    for path in paths:
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if line.strip():
                try:
                    examples.append(_example(json.loads(line)))
                except ValueError as error:
                    raise InvalidInput(f"{path}: line {number}: {error}") from None
    return examples


def _example(row: Any) -> Example:
    match row:
        case {"question": str(question), "answer": str() | int() | float() as answer}:
            prompt = [{"role": "system", "content": _ANSWER}, {"role": "user", "content": question}]
            worked = str(answer) if "####" in str(answer) else f"#### {answer}"
            return example(prompt, worked, answer=final_answer(worked))
        case {"prompt": [{"role": str(), "content": str()}, *_] as prompt, "completion": [{"content": str(reply)}]}:
            return example(prompt, reply)
    raise ValueError("expected question and answer, or prompt and completion as lists of messages")


def example(prompt: Sequence[dict[str, str]], reply: str, answer: str = "", seed: int = -1) -> Example:
    return {
        "prompt": list(prompt),
        "completion": [{"role": "assistant", "content": reply}],
        "answer": answer,
        "seed": seed,
    }


def simulated(seeds: range) -> list[Example]:
    return [example(simulation(seed).messages, simulation(seed).rule_based_reply(), seed=seed) for seed in seeds]


def final_answer(text: str) -> str:
    found = re.findall(r"####\s*(.+)", text)
    return re.sub(r"[,\s$]|\.0*$", "", found[-1].strip()).casefold() if found else ""


def reward(reply: str, answer: str, seed: int) -> float:
    """A third for a valid reply, and two thirds for its quality or for the right answer."""
    if seed >= 0:
        quality = simulation(seed).quality(reply)
    else:
        quality = float(final_answer(reply) == answer) if final_answer(reply) else None
    return 0.0 if quality is None else (1 + 2 * quality) / 3
