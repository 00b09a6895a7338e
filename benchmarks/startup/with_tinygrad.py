"""tinygrad's CPU device, from the start of a process."""

import importlib.metadata
import shutil

from benchmarks.harness.measurement import (
    Measurement,
    Missing,
)
from benchmarks.startup.workloads import measure_one_kernel

PROGRAM = """
import os

os.environ["DEV"] = "CPU"
import tinygrad

result = (tinygrad.Tensor(16 * [0.0]) + 1).tolist()
"""


def version() -> str:
    return importlib.metadata.version("tinygrad")


def start(state: str) -> Measurement:
    if shutil.which("clang") is None:
        raise Missing("tinygrad compiles with clang, which is not on PATH")
    return measure_one_kernel(PROGRAM, state)
