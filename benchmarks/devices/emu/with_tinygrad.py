"""tinygrad's Python device, which emulates a GPU."""

import importlib.metadata
from typing import Any

from tinygrad import Tensor

from benchmarks.devices.emu.workloads import EMULATED_LENGTH, EMULATED_SIDE
from benchmarks.harness.measurement import (
    Array,
    Measurement,
)
from benchmarks.kernels import workloads


def version() -> str:
    return importlib.metadata.version("tinygrad")


def _emulated(array: Array) -> Any:
    return Tensor(array, device="PYTHON").realize()


def matmul() -> Measurement:
    a, b = map(_emulated, workloads.matmul_inputs(EMULATED_SIDE))

    def run() -> Any:
        return (a @ b).numpy()

    return workloads.measure_matmul(run, run, EMULATED_SIDE)


def saxpy() -> Measurement:
    x, y = map(_emulated, workloads.saxpy_inputs(EMULATED_LENGTH))

    def run() -> Any:
        return (2 * x + y).numpy()

    return workloads.measure_saxpy(run, run, EMULATED_LENGTH)
