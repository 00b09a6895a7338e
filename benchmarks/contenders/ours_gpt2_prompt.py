"""The model of the GPT-2 example, reading a long prompt."""

import importlib
import sys

import runtime_core as rc
from benchmarks import workloads
from benchmarks.contenders.ours_gpt2 import SCRIPT, version
from benchmarks.measurement import Measurement

__all__ = ["long_prompt", "version"]


def long_prompt() -> Measurement:
    sys.path.insert(0, str(SCRIPT.parent))
    example = importlib.import_module("model")
    model = example.GPT2(example.Checkpoint(workloads.GPT2_MODEL), [rc.device("cpu")])

    def next_token(prompt: list[int]) -> int:
        model.read(prompt[:-1])
        return int(model.step(prompt[-1], len(prompt) - 1, 1).numpy()[0])

    return workloads.measure_reading(next_token)
