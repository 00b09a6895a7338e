"""runtime-core on `emu`, with the sanitizer on."""

import resource
from typing import Any

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks.devices.emu.workloads import EMULATED_LENGTH, EMULATED_SIDE
from benchmarks.harness.measurement import Array, Measurement, peak_rss_bytes
from benchmarks.kernels import workloads
from benchmarks.kernels.ours import tiled_product
from benchmarks.kernels.workloads import TILE


@rc.kernel
def scaled_sum(out: Any, x: Any, y: Any) -> None:
    i = kl.global_id(0)
    out[i] = 2 * x[i] + y[i]


def matmul() -> Measurement:
    device, groups = rc.device("emu"), EMULATED_SIDE // TILE
    a, b = map(device.array, workloads.matmul_inputs(EMULATED_SIDE))

    def run() -> Array:
        c = device.empty(a.shape, np.float32)
        tiled_product[(groups, groups), (TILE, TILE)](c, a, b)
        return c.numpy()

    return workloads.measure_matmul(run, run, EMULATED_SIDE)


def saxpy(length: int = EMULATED_LENGTH) -> Measurement:
    device = rc.device("emu")
    x, y = map(device.array, workloads.saxpy_inputs(length))

    def run() -> Array:
        out = device.empty(length, np.float32)
        scaled_sum.over(length)(out, x, y)
        return out.numpy()

    return workloads.measure_saxpy(run, run, length)


def for_each_thread(threads: str) -> Measurement:
    seconds = saxpy(int(threads)).value
    assert seconds is not None
    peak = peak_rss_bytes(resource.getrusage(resource.RUSAGE_SELF))
    return Measurement(seconds / int(threads), peak_rss_bytes=peak)
