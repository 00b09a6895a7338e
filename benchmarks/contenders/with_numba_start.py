"""numba, from the start of a process, with its cache on."""

from benchmarks.contenders.with_numba import version
from benchmarks.measurement import Measurement
from benchmarks.startup_workloads import measure_one_kernel

__all__ = ["start", "version"]

PROGRAM = """
import numba
import numpy as np

@numba.njit(cache=True)
def add_one(values):
    for i in range(len(values)):
        values[i] += 1

values = np.zeros(16, np.float32)
add_one(values)
result = values.tolist()
"""


def start(state: str) -> Measurement:
    return measure_one_kernel(PROGRAM, state)
