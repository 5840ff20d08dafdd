"""Embeds text on this machine, with a small model that is downloaded on first use."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
"""sentence-transformers/all-MiniLM-L6-v2 in ONNX form, which runs without torch."""


@cache
def _load() -> tuple[Any, Any]:
    import onnxruntime
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from tokenizers import Tokenizer

    def fetch(name: str) -> str:
        return (
            cached if isinstance(cached := try_to_load_from_cache(MODEL, name), str) else hf_hub_download(MODEL, name)
        )

    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.no_padding()
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return tokenizer, onnxruntime.InferenceSession(
        fetch("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
    )


def embed(texts: Sequence[str]) -> list[list[float]]:
    tokenizer, session = _load()
    vectors = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(session.run(None, inputs)[0][0].mean(axis=0).tolist())
    return vectors
