"""What a profile adds to the GPT-2 example."""

import importlib
import sys
import time
from contextlib import nullcontext

import runtime_core as rc
from benchmarks.contenders.ours_gpt2 import SCRIPT, version
from benchmarks.measurement import Measurement, WrongResult, added_share
from benchmarks.workloads import GPT2_MODEL, GPT2_PROMPT_IDS

__all__ = ["gpt2", "version"]

PAIRS, TOKENS = 24, 8


def gpt2() -> Measurement:
    """In place of seconds, the share that a profile adds, up to its block's end."""
    sys.path.insert(0, str(SCRIPT.parent))
    example = importlib.import_module("model")
    model = example.GPT2(example.Checkpoint(GPT2_MODEL), [rc.device("cpu")])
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
    added = added_share(decode_s, PAIRS)
    for tokens, profile in results:
        if tokens != expected:
            raise WrongResult("a profile has changed the tokens")
        if profile and len({span.replay for span in profile.spans} - {None}) != TOKENS:
            raise WrongResult("a profile has missed a step")
    return Measurement(seconds=added)
