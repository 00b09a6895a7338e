"""Plain kernels on `cpu`, with the default options: checks on and exact arithmetic."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks.harness.measurement import Array, Measurement, Run
from benchmarks.kernels import workloads
from benchmarks.kernels.workloads import IN_PLACE_LENGTH, MANDELBROT_STEPS, SIDE, TILE


def add_scaled(y: Any, x: Any, a: float) -> None:
    i = kl.global_id(0)
    if i < y.shape[0]:
        y[i] += a * x[i]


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


class Case(NamedTuple):
    """A launch on `cpu`, its arguments, and the workload that times and checks it."""

    launch: Any
    arrays: list[Array]
    workload: Callable[[Run, Callable[[], Array]], Measurement]
    scalars: tuple[float, ...] = ()

    def measure(self) -> Measurement:
        return self.workload(*prepare("cpu", self.launch, self.arrays, *self.scalars))


def saxpy_case(checked: bool = True) -> Case:
    x, y = workloads.saxpy_inputs(IN_PLACE_LENGTH)
    launch = rc.kernel(checked=checked)(add_scaled)[rc.cdiv(len(x), 256), 256]
    return Case(launch, [y, x], workloads.measure_saxpy_in_place, (2.0,))


def matmul_case(checked: bool = True) -> Case:
    arrays = [np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()]
    kernel = rc.kernel(checked=checked)(product_in_tiles)
    launch = kernel[(SIDE // TILE, SIDE // TILE), (TILE, TILE)]
    return Case(launch, arrays, workloads.measure_matmul)


def mandelbrot_case(checked: bool = True) -> Case:
    arrays = [np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()]
    launch = rc.kernel(checked=checked)(escape_steps).over((SIDE, SIDE))
    return Case(launch, arrays, workloads.measure_mandelbrot)


def saxpy() -> Measurement:
    return saxpy_case().measure()


def matmul() -> Measurement:
    return matmul_case().measure()


def mandelbrot() -> Measurement:
    return mandelbrot_case().measure()
