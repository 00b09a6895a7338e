"""The model and its prompts, and how decoding and reading are timed.

A measurement carries the tokens, which the runner compares with the oracle's.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.harness import ROOT
from benchmarks.harness.measurement import (
    Measurement,
)

EXAMPLE = ROOT / "examples" / "gpt2"

GPT2_MODEL = "openai-community/gpt2"
GPT2_PROMPT = "Alan Turing theorized that computers would one day become"
# The prompt as GPT-2's tokenizer splits it, for peers that have no tokenizer.
GPT2_PROMPT_IDS = (36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716)
GPT2_TOKENS = 65
# A step reads all 124,439,808 weights, except the 1,024 x 768 position embeddings.
GPT2_STEP_NBYTES = 4 * (124_439_808 - 1024 * 768)
# Random tokens that repeat. The right next token then depends on attention far back.
GPT2_LONG_PROMPT_IDS: list[int] = np.resize(
    np.random.default_rng(6).integers(1000, 20_000, 200), 512
).tolist()
GPT2_LONG_PROMPT_TOKENS = 2
READINGS = 3


def measure_decoding(next_token: Callable[[int, int], int]) -> Measurement:
    """The seconds for each call of `next_token(token, position)`."""
    prompt = GPT2_PROMPT_IDS
    # The prompt is the warm-up, and its last step gives the first new token.
    tokens = [next_token(token, at) for at, token in enumerate(prompt)][-1:]
    positions = range(len(prompt), len(prompt) + GPT2_TOKENS - 1)
    start = time.perf_counter()
    for position in positions:
        tokens.append(next_token(tokens[-1], position))
    return Measurement((time.perf_counter() - start) / len(positions), tokens)


def measure_reading(next_token: Callable[[list[int]], int]) -> Measurement:
    """The seconds of `next_token(prompt)`, which reads the whole prompt each time."""
    prompt = GPT2_LONG_PROMPT_IDS
    # Finding the tokens is the warm-up.
    tokens: list[int] = []
    for _ in range(GPT2_LONG_PROMPT_TOKENS):
        tokens.append(next_token(prompt + tokens))
    times = []
    for _ in range(READINGS):
        start = time.perf_counter()
        tokens[0] = next_token(prompt)
        times.append(time.perf_counter() - start)
    return Measurement(statistics.median(times), tokens)
