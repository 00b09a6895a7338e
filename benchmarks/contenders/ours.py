"""runtime-core on `cpu`, with the default options: checks on and exact arithmetic."""

import importlib.metadata
import itertools
from typing import Any

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks import workloads
from benchmarks.measurement import Measurement, WrongResult
from benchmarks.workloads import (
    CHAIN_LENGTH,
    CHAIN_WIDTH,
    MANDELBROT_STEPS,
    SIDE,
    TILE,
    Array,
    Run,
)

SWAPPED_BUFFERS = 4


def version() -> str:
    return importlib.metadata.version("runtime-core")


@rc.kernel
def add_one(x: Any) -> None:
    x[kl.global_id(0)] += 1


def product_in_tiles(c: Any, a: Any, b: Any) -> None:
    a_tile = kl.shared((TILE, TILE), np.float32)
    b_tile = kl.shared((TILE, TILE), np.float32)
    tx, ty = kl.local_id(0), kl.local_id(1)
    column, row = kl.global_id(0), kl.global_id(1)
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        a_tile[ty, tx] = a[row, start + tx]
        b_tile[ty, tx] = b[start + ty, column]
        kl.barrier()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        kl.barrier()
    c[row, column] = total


tiled_product = rc.kernel(product_in_tiles)


@rc.kernel
def escape_steps(steps: Any, real: Any, imaginary: Any) -> None:
    row, column = kl.global_id(0), kl.global_id(1)
    cx, cy = real[row, column], imaginary[row, column]
    x = 0.0
    y = 0.0
    step = 0
    while step < MANDELBROT_STEPS and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        step += 1
    steps[row, column] = step


def chain(x: rc.Buffer) -> None:
    for _ in range(CHAIN_LENGTH):
        add_one[1, CHAIN_WIDTH](x)


def eager(spec: str = "cpu") -> Measurement:
    device = rc.device(spec)
    x = device.array(workloads.chain_input())

    def run() -> None:
        chain(x)
        device.synchronize()

    return workloads.measure_chain(run, lambda: [x.numpy()])


def replay(spec: str = "cpu") -> Measurement:
    device = rc.device(spec)
    buffers = [device.array(workloads.chain_input()) for _ in range(SWAPPED_BUFFERS)]
    turns = itertools.cycle(buffers)
    step = rc.jit(chain)

    def run() -> None:
        step(next(turns))
        device.synchronize()

    measurement = workloads.measure_chain(run, lambda: [x.numpy() for x in buffers])
    if step.stats.captures != 1:
        raise WrongResult(f"{step.stats.captures} captures, where one should serve")
    return measurement


def prepare(
    spec: str, launch: Any, arrays: list[Array], *scalars: float
) -> tuple[Run, Any]:
    """Return functions that run a launch and read its first argument."""
    device = rc.device(spec)
    buffers = [device.array(array) for array in arrays]

    def run() -> None:
        launch(*buffers, *scalars)
        device.synchronize()

    return run, buffers[0].numpy


def matmul() -> Measurement:
    arrays = [np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()]
    launch = tiled_product[(SIDE // TILE, SIDE // TILE), (TILE, TILE)]
    return workloads.measure_matmul(*prepare("cpu", launch, arrays))


def mandelbrot() -> Measurement:
    arrays = [np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()]
    launch = escape_steps.over((SIDE, SIDE))
    return workloads.measure_mandelbrot(*prepare("cpu", launch, arrays))
