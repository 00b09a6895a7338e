"""GPT-2 with a key-value cache, as one jitted step."""

from collections.abc import Sequence
from typing import Any

import kernels
import numpy as np
from checkpoint import Checkpoint, CheckpointError

import runtime_core as rc

ACTIVATIONS = {
    "gelu_new": kernels.gelu_tanh,
    "gelu_pytorch_tanh": kernels.gelu_tanh,
    "gelu": kernels.gelu_erf,
    "relu": kernels.relu,
}
NORMS = ("ln_1", "ln_2")
LINEARS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")

Pair = tuple[rc.Buffer, rc.Buffer]


def context_length(checkpoint: Checkpoint) -> int:
    """The most tokens that the model can attend to."""
    return int(checkpoint.config.get("n_positions", 1024))


def place_layers(
    devices: Sequence[rc.Device], count: int, embeddings: float
) -> list[rc.Device]:
    """Each layer's device, so that all hold about as much.

    `embeddings` is their size in layers, of which each has 12 x width² weights.
    """
    share = (embeddings + count) / len(devices)
    return [devices[int((embeddings + i + 0.5) / share)] for i in range(count)]


def move(x: rc.Buffer, device: rc.Device) -> rc.Buffer:
    return x if x.device is device else x.to(device)


def lanes(x: rc.Buffer) -> int:
    return x.device.capabilities.subgroup_size


class GPT2:
    """The weights and the cache, on one device or divided among several.

    Each device holds a run of layers. The first also has the embeddings and the head.

    Attributes:
        step: `step(token, position, predict)` adds a token to the cache. If `predict`
            is 1, the buffer that it returns holds the likeliest next token.
    """

    def __init__(self, checkpoint: Checkpoint, devices: Sequence[rc.Device]) -> None:
        config = checkpoint.config
        self.device = device = devices[0]
        self.heads = config.get("n_head", 12)
        self.epsilon = config.get("layer_norm_epsilon", 1e-5)
        activation = config.get("activation_function", "gelu_new")
        if activation not in ACTIVATIONS:
            raise CheckpointError(f"the activation {activation} is not supported")
        self.activation = ACTIVATIONS[activation]

        def upload(
            key: str, to: rc.Device = device, transpose: bool = False
        ) -> rc.Buffer:
            tensor = checkpoint.tensor(key)
            return to.array(tensor.T if transpose else tensor, np.float32)

        def pair(name: str, to: rc.Device = device, transpose: bool = False) -> Pair:
            return upload(f"{name}.weight", to, transpose), upload(f"{name}.bias", to)

        # The largest tensor goes first, while there is room for its copies.
        self.tokens, self.positions = upload("wte.weight"), upload("wpe.weight")
        vocabulary, self.width = self.tokens.shape
        is_tied = config.get("tie_word_embeddings", True)
        self.head = (
            self.tokens if is_tied else upload("lm_head.weight"),
            device.zeros(vocabulary, np.float32),
        )
        self.final_norm = pair("ln_f")
        places = place_layers(
            devices,
            config.get("n_layer", 12),
            vocabulary * (2 - is_tied) / (12 * self.width),
        )
        # A checkpoint has matrices as (inputs, outputs); the kernel reads rows.
        self.layers = [
            {
                name: pair(f"h.{i}.{name}", place, name in LINEARS)
                for name in NORMS + LINEARS
            }
            for i, place in enumerate(places)
        ]
        context, size = context_length(checkpoint), self.width // self.heads
        scale = size**-0.5 if config.get("scale_attn_weights", True) else 1.0
        by_depth = config.get("scale_attn_by_inverse_layer_idx", False)
        self.scales = [
            scale / (i + 1 if by_depth else 1) for i in range(len(self.layers))
        ]
        self.caches = [place.empty((context, 2, self.heads, size)) for place in places]
        self.step = rc.jit(
            self._step, bounds={"position": (0, context - 1), "predict": (0, 1)}
        )

    def _step(self, token: int, position: int, predict: int) -> rc.Buffer:
        x = self.device.empty(self.width)
        kernels.embed.over(self.width)(x, self.tokens[token], self.positions[position])
        for layer, cache, scale in zip(
            self.layers, self.caches, self.scales, strict=True
        ):
            x = move(x, cache.device)
            qkv = self._linear(self._norm(x, layer["ln_1"]), layer["attn.c_attn"])
            qkv = qkv.reshape(3, self.heads, -1)
            cache[position].copy_from(qkv[1:])
            mixed = x.device.empty(qkv.shape[1:])
            scores = x.device.empty((self.heads, position + 1))
            kernels.attend[self.heads, lanes(x)](
                mixed, scores, qkv[0], cache[: position + 1], scale
            )
            self._linear(mixed.reshape(-1), layer["attn.c_proj"], add_to=x)
            hidden = self._linear(
                self._norm(x, layer["ln_2"]), layer["mlp.c_fc"], self.activation
            )
            self._linear(hidden, layer["mlp.c_proj"], add_to=x)
        x = move(x, self.device)
        # Empty grids skip the prediction while the prompt is read.
        logits = self._linear(
            self._norm(x, self.final_norm), self.head, enabled=predict
        )
        choice = self.device.empty(1, np.int32)
        kernels.argmax[predict, lanes(x)](choice, logits)
        return choice

    def _norm(self, x: rc.Buffer, weights: Pair) -> rc.Buffer:
        out = x.device.empty(x.shape)
        kernels.layer_norm[1, lanes(x)](out, x, *weights, self.epsilon)
        return out

    def _linear(
        self,
        x: rc.Buffer,
        weights: Pair,
        activation: Any = kernels.identity,
        *,
        add_to: rc.Buffer | None = None,
        enabled: int = 1,
    ) -> rc.Buffer:
        rows = len(weights[0])
        out = x.device.empty(rows) if add_to is None else add_to
        groups = rc.cdiv(rows, kernels.ROWS) * enabled
        kernels.linear[groups, lanes(x)](
            out, x, *weights, activation, add_to is not None
        )
        return out
