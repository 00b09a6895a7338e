"""The OpenBLAS that NumPy brings, on every core."""

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import workloads
from benchmarks.measurement import Measurement, Missing


def version() -> str:
    """It names the kernels that OpenBLAS chose for this processor."""
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            return f"{library['version']} ({library['architecture']})"
    raise Missing("this NumPy does not use OpenBLAS")


def matmul() -> Measurement:
    a, b = workloads.matmul_inputs()
    c = np.zeros_like(a)
    return workloads.measure_matmul(lambda: np.matmul(a, b, out=c), lambda: c)
