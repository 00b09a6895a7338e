"""Mandelbrot in numba, on every core and with fast math."""

import numba
import numpy as np

from benchmarks.harness.measurement import (
    Array,
    Measurement,
)
from benchmarks.kernels import workloads
from benchmarks.kernels.workloads import (
    MANDELBROT_STEPS,
    SIDE,
)


def version() -> str:
    return str(numba.__version__)


@numba.njit(parallel=True, fastmath=True)
def escape_steps(steps: Array, real: Array, imaginary: Array) -> None:
    for row in numba.prange(SIDE):
        for column in range(SIDE):
            cx, cy = real[row, column], imaginary[row, column]
            # Bare literals would make numba compute in float64.
            x = y = np.float32(0)
            step = 0
            while step < MANDELBROT_STEPS and x * x + y * y <= np.float32(4):
                x, y = x * x - y * y + cx, np.float32(2) * x * y + cy
                step += 1
            steps[row, column] = step


def mandelbrot() -> Measurement:
    real, imaginary = workloads.mandelbrot_inputs()
    steps = np.zeros((SIDE, SIDE), np.int32)
    # Rows differ greatly in cost, so equal shares would leave some threads idle.
    numba.set_parallel_chunksize(8)
    return workloads.measure_mandelbrot(
        lambda: escape_steps(steps, real, imaginary), lambda: steps
    )
