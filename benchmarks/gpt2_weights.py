"""GPT-2's checkpoint, for the peers."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from benchmarks.workloads import GPT2_MODEL, Array


def read_text(filename: str) -> str:
    return Path(hf_hub_download(GPT2_MODEL, filename)).read_text(encoding="utf-8")


def load_config() -> Any:
    return json.loads(read_text("config.json"))


def load_weights(*, transposed: bool) -> dict[str, Array]:
    """A layer's matrices are (inputs, outputs), or else `transposed`."""
    weights = load_file(hf_hub_download(GPT2_MODEL, "model.safetensors"))
    matrices = "c_attn.weight", "c_proj.weight", "c_fc.weight"
    return {
        name: tensor.T.copy() if transposed and name.endswith(matrices) else tensor
        for name, tensor in weights.items()
        # That is the causal mask.
        if not name.endswith(".attn.bias")
    }
