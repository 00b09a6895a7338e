"""runtime-core on `cpu`, with the default options: checks on and exact arithmetic."""

import importlib.metadata
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks import workloads
from benchmarks.measurement import Measurement, WrongResult
from benchmarks.workloads import (
    CHAIN_LENGTH,
    CHAIN_WIDTH,
    IN_PLACE_LENGTH,
    MANDELBROT_STEPS,
    SHORT_REPLAYS,
    SIDE,
    TILE,
    Array,
    Run,
)

SWAPPED_BUFFERS = 4


def version() -> str:
    return importlib.metadata.version("runtime-core")


def increment(x: Any) -> None:
    x[kl.global_id(0)] += 1


add_one = rc.kernel(increment)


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


def chain_of(length: int, checked: bool = True) -> Callable[[rc.Buffer], None]:
    kernel = rc.kernel(checked=checked)(increment)

    def launch_all(x: rc.Buffer) -> None:
        for _ in range(length):
            kernel[1, CHAIN_WIDTH](x)

    return launch_all


def eager(spec: str) -> Measurement:
    device, chain = rc.device(spec), chain_of(CHAIN_LENGTH)
    x = device.array(workloads.chain_input())

    def run() -> None:
        chain(x)
        device.synchronize()

    return workloads.measure_chain(run, lambda: [x.numpy()])


def replay(spec: str) -> Measurement:
    device = rc.device(spec)
    buffers = [device.array(workloads.chain_input()) for _ in range(SWAPPED_BUFFERS)]
    turns = itertools.cycle(buffers)
    step = rc.jit(chain_of(CHAIN_LENGTH))

    def run() -> None:
        step(next(turns))
        device.synchronize()

    measurement = workloads.measure_chain(run, lambda: [x.numpy() for x in buffers])
    _check_one_capture(step)
    return measurement


def replay_one() -> Measurement:
    """The step's guards are on the globals that it reads, `add_one` among them."""
    device = rc.device("cpu")
    buffers = [device.array(workloads.chain_input()) for _ in range(SWAPPED_BUFFERS)]
    turns = buffers * (SHORT_REPLAYS // SWAPPED_BUFFERS)

    @rc.jit
    def step(x: rc.Buffer) -> None:
        add_one[1, CHAIN_WIDTH](x)

    def run() -> None:
        for x in turns:
            step(x)
            device.synchronize()

    measurement = workloads.measure_short_replays(
        run, lambda: [x.numpy() for x in buffers]
    )
    _check_one_capture(step)
    return measurement


def _check_one_capture(step: Any) -> None:
    if step.stats.captures != 1:
        raise WrongResult(f"{step.stats.captures} captures, where one should serve")


def capture(length: str) -> Measurement:
    device = rc.device("cpu")
    x = device.array(workloads.chain_input())

    def chain(x: rc.Buffer, count: int) -> None:
        for _ in range(count):
            add_one[1, CHAIN_WIDTH](x)

    def first_call(count: int) -> object:
        step = rc.jit(chain, static=("count",))
        step(x, count)
        device.synchronize()
        return step

    return workloads.measure_capture(first_call, x.numpy, int(length))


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
