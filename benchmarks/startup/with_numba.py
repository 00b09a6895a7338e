"""numba, from the start of a process, with its cache on."""

import numba

from benchmarks.harness.measurement import Measurement
from benchmarks.startup.workloads import measure_one_kernel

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


def version() -> str:
    return str(numba.__version__)


def start(state: str) -> Measurement:
    return measure_one_kernel(PROGRAM, state)
