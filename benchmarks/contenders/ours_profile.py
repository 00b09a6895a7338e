"""What a profile adds to the GPT-2 example."""

import importlib
import statistics
import sys
import time

import runtime_core as rc
from benchmarks.contenders.ours_gpt2 import SCRIPT, version
from benchmarks.measurement import Measurement, WrongResult
from benchmarks.workloads import GPT2_MODEL, GPT2_PROMPT_IDS

__all__ = ["gpt2", "version"]

# Short runs that alternate, as a machine's speed drifts by more than is to be measured.
PAIRS, TOKENS = 15, 8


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

    expected, shares = decode(), []
    for _ in range(PAIRS):
        start = time.perf_counter()
        decode()
        middle = time.perf_counter()
        with rc.profile() as profile:
            tokens = decode()
        shares.append((time.perf_counter() - middle) / (middle - start) - 1)
        replays = {span.replay for span in profile.spans if span.kind == "kernel"}
        if tokens != expected or len(replays) != TOKENS:
            raise WrongResult("the profile has changed the tokens, or missed a step")
    return Measurement(seconds=statistics.median(shares))
