"""GPT-2 in NumPy, with a key-value cache and BLAS on every core."""

import math

import numpy as np

from benchmarks.harness.measurement import (
    Array,
    Measurement,
)
from benchmarks.models.weights import load_config, load_weights
from benchmarks.models.workloads import (
    GPT2_PROMPT_IDS,
    GPT2_TOKENS,
    measure_decoding,
)


def version() -> str:
    return np.__version__


class Decoder:
    def __init__(self, length: int) -> None:
        config = load_config()
        self.layers, self.heads = config["n_layer"], config["n_head"]
        self.epsilon = config["layer_norm_epsilon"]
        # BLAS is faster when the weights of each output lie side by side.
        self.weights = load_weights(transposed=True)
        shape = (self.layers, self.heads, length, config["n_embd"] // self.heads)
        self.keys = np.zeros(shape, np.float32)
        self.values = np.zeros(shape, np.float32)

    def next_token(self, token: int, position: int) -> int:
        embedding = self.weights["wte.weight"]
        x = embedding[token] + self.weights["wpe.weight"][position]
        for layer in range(self.layers):
            x += self.attend(self.normalise(x, f"h.{layer}.ln_1"), layer, position)
            x += self.feed_forward(self.normalise(x, f"h.{layer}.ln_2"), layer)
        return int(np.argmax(embedding @ self.normalise(x, "ln_f")))

    def attend(self, x: Array, layer: int, position: int) -> Array:
        projected = self.project(x, f"h.{layer}.attn.c_attn")
        query, key, value = projected.reshape(3, self.heads, -1)
        keys = self.keys[layer, :, : position + 1]
        values = self.values[layer, :, : position + 1]
        keys[:, position], values[:, position] = key, value

        scores = (keys @ query[..., None])[..., 0] / math.sqrt(query.shape[1])
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        mixed = shares[:, None] @ values
        return self.project(mixed.reshape(-1), f"h.{layer}.attn.c_proj")

    def feed_forward(self, x: Array, layer: int) -> Array:
        x = self.project(x, f"h.{layer}.mlp.c_fc")
        x *= 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))
        return self.project(x, f"h.{layer}.mlp.c_proj")

    def project(self, x: Array, name: str) -> Array:
        y: Array = self.weights[f"{name}.weight"] @ x
        y += self.weights[f"{name}.bias"]
        return y

    def normalise(self, x: Array, name: str) -> Array:
        y: Array = x - x.mean()
        y *= self.weights[f"{name}.weight"] / math.sqrt(y @ y / y.size + self.epsilon)
        y += self.weights[f"{name}.bias"]
        return y


def gpt2() -> Measurement:
    return measure_decoding(Decoder(len(GPT2_PROMPT_IDS) + GPT2_TOKENS).next_token)
