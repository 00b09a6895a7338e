"""The model of the GPT-2 example in this process: a long prompt, and a profile."""

import importlib
import sys
import time
from contextlib import nullcontext
from typing import Any

import runtime_core as rc
from benchmarks.harness.measurement import (
    Measurement,
    WrongResult,
    time_ratio,
)
from benchmarks.models import workloads
from benchmarks.models.workloads import (
    EXAMPLE,
    GPT2_MODEL,
    GPT2_PROMPT_IDS,
)

PAIRS, TOKENS = 24, 8


def _load_model() -> Any:
    sys.path.insert(0, str(EXAMPLE))
    example = importlib.import_module("model")
    return example.GPT2(example.Checkpoint(GPT2_MODEL), [rc.device("cpu")])


def long_prompt() -> Measurement:
    model = _load_model()

    def next_token(prompt: list[int]) -> int:
        model.read(prompt[:-1])
        return int(model.step(prompt[-1], len(prompt) - 1, 1).numpy()[0])

    return workloads.measure_reading(next_token)


def profiled() -> Measurement:
    """The time of decoding in `with rc.profile()`, over the time without it."""
    model = _load_model()
    *prompt, last = GPT2_PROMPT_IDS
    model.read(prompt)

    def decode() -> list[int]:
        tokens = [last]
        for position in range(len(prompt), len(prompt) + TOKENS):
            tokens.append(int(model.step(tokens[-1], position, 1).numpy()[0]))
        return tokens

    def decode_s(is_profiled: bool) -> float:
        start = time.perf_counter()
        with rc.profile() if is_profiled else nullcontext() as profile:
            results.append((decode(), profile))
        return time.perf_counter() - start

    results: list[tuple[list[int], rc.Profile | None]] = []
    expected = decode()
    ratio = time_ratio(decode_s, PAIRS)
    for tokens, profile in results:
        if tokens != expected:
            raise WrongResult("a profile has changed the tokens")
        if profile and len({span.replay for span in profile.spans} - {None}) != TOKENS:
            raise WrongResult("a profile has missed a step")
    return Measurement(ratio)
