"""The matmul of the OpenBLAS that NumPy brings, on every core."""

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.harness.measurement import (
    Measurement,
    Missing,
)
from benchmarks.kernels import workloads


def version() -> str:
    """The version, and the processor whose kernels OpenBLAS has chosen."""
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            return f"{library['version']} ({library['architecture']})"
    raise Missing("this NumPy does not use OpenBLAS")


def matmul() -> Measurement:
    a, b = workloads.matmul_inputs()
    c = np.zeros_like(a)
    return workloads.measure_matmul(lambda: np.matmul(a, b, out=c), lambda: c)
