"""GPT-2 reading a long prompt in PyTorch, on every core."""

from typing import Any

import torch
from torch.nn import functional

from benchmarks.harness.measurement import (
    Measurement,
)
from benchmarks.models import workloads
from benchmarks.models.weights import load_config, load_weights

torch.set_grad_enabled(False)


def version() -> str:
    return str(torch.__version__)


def long_prompt() -> Measurement:
    """GPT-2 from torch's fused operators, without the overhead of transformers."""
    config = load_config()
    weights = {
        name: torch.from_numpy(array)
        for name, array in load_weights(transposed=True).items()
    }

    def linear(x: Any, name: str) -> Any:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: Any, name: str) -> Any:
        pair = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(
            x, x.shape[-1:], *pair, config["layer_norm_epsilon"]
        )

    def next_token(prompt: list[int]) -> int:
        count = len(prompt)
        x = weights["wte.weight"][prompt] + weights["wpe.weight"][:count]
        for h in (f"h.{layer}" for layer in range(config["n_layer"])):
            qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
            qkv = qkv.view(1, count, 3, config["n_head"], -1).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
            x += linear(mixed.transpose(1, 2).reshape(count, -1), f"{h}.attn.c_proj")
            hidden = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
            x += linear(functional.gelu(hidden, approximate="tanh"), f"{h}.mlp.c_proj")
        return int((weights["wte.weight"] @ norm(x[-1], "ln_f")).argmax())

    return workloads.measure_reading(next_token)
