"""runtime-core on `emu`, with the sanitizer on."""

import importlib.metadata
import resource
from typing import Any

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks import workloads
from benchmarks.contenders.ours import tiled_product
from benchmarks.contenders.ours_gpt2 import BYTES_PER_RSS_UNIT
from benchmarks.measurement import Measurement
from benchmarks.workloads import EMULATED_LENGTH, EMULATED_SIDE, TILE, Array


def version() -> str:
    return "emu " + importlib.metadata.version("runtime-core")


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


def _for_each_thread(length: int) -> Measurement:
    seconds = saxpy(length).seconds
    assert seconds is not None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT
    return Measurement(seconds / length, peak_rss_bytes=peak)


def one_million() -> Measurement:
    return _for_each_thread(10**6)


def ten_million() -> Measurement:
    return _for_each_thread(10**7)
