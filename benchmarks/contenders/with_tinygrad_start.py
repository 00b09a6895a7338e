"""tinygrad's CPU device, from the start of a process."""

import shutil

from benchmarks.contenders.with_tinygrad import version
from benchmarks.measurement import Measurement, Missing
from benchmarks.startup_workloads import measure_one_kernel

__all__ = ["start", "version"]

PROGRAM = """
import os

os.environ["DEV"] = "CPU"
import tinygrad

result = (tinygrad.Tensor(16 * [0.0]) + 1).tolist()
"""


def start(state: str) -> Measurement:
    if shutil.which("clang") is None:
        raise Missing("tinygrad compiles with clang, which is not on PATH")
    return measure_one_kernel(PROGRAM, state)
