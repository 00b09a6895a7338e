"""The kernels of `kernels.cl` on PoCL's CPU device, which uses every core."""

from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks.harness.measurement import (
    Measurement,
    fastest,
)
from benchmarks.kernels import workloads
from benchmarks.kernels.workloads import (
    MANDELBROT_STEPS,
    SIDE,
    TILE,
)
from benchmarks.opencl import build, pocl_device, pocl_version, prepare

SOURCE = Path(__file__).with_name("kernels.cl").read_text()
OPTIONS = [f"-DTILE={TILE}", f"-DSTEPS={MANDELBROT_STEPS}"]

version = pocl_version


def _kernel(name: str, *options: str) -> Any:
    program = build(pocl_device(), SOURCE, [*OPTIONS, f"-DSIDE={SIDE}", *options])
    return cl.Kernel(program, name)


def matmul() -> Measurement:
    """Measure the faster of two builds: with the inner loop plain, and unrolled."""
    arrays = np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()
    kernels = _kernel("tiled_product"), _kernel("tiled_product", "-DUNROLLED")
    reads = dict(
        prepare(kernel, (SIDE, SIDE), (TILE, TILE), arrays, np.int32(SIDE))
        for kernel in kernels
    )
    run = fastest(list(reads))
    return workloads.measure_matmul(run, reads[run])


def mandelbrot() -> Measurement:
    arrays = np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()
    run, read = prepare(_kernel("escape_steps"), (SIDE * SIDE,), (256,), arrays)
    return workloads.measure_mandelbrot(run, read)
