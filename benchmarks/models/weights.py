"""Reads GPT-2's checkpoint for the peers."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from benchmarks.harness.measurement import (
    Array,
)
from benchmarks.models.workloads import GPT2_MODEL


def load_config() -> Any:
    return json.loads(Path(hf_hub_download(GPT2_MODEL, "config.json")).read_bytes())


def load_weights(*, transposed: bool) -> dict[str, Array]:
    """Matrices have the shape (inputs, outputs), or the reverse if `transposed`."""
    weights = load_file(hf_hub_download(GPT2_MODEL, "model.safetensors"))
    matrices = "c_attn.weight", "c_proj.weight", "c_fc.weight"
    return {
        name: tensor.T.copy() if transposed and name.endswith(matrices) else tensor
        for name, tensor in weights.items()
        # Despite its name, this tensor is the causal mask and not a weight.
        if not name.endswith(".attn.bias")
    }
