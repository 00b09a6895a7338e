"""The kernels of `kernels/kernels.cl`, through pyopencl on the device that ours uses.

As on our side, sizes are arguments, buffers may overlap, and no operations are fused.
"""

from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks.harness.measurement import Measurement, Missing
from benchmarks.kernels import workloads
from benchmarks.kernels.with_pocl import OPTIONS, SOURCE
from benchmarks.kernels.workloads import SAXPY_LENGTH, SIDE, TILE
from benchmarks.opencl import build, prepare

BLOCK = 256


def find_device() -> Any:
    """The device behind `opencl:0`: the first one, with CPUs placed last."""
    try:
        devices = [device for p in cl.get_platforms() for device in p.get_devices()]
    except cl.Error as error:
        raise Missing(f"no OpenCL driver is installed ({error})") from error
    return min(devices, key=lambda device: bool(device.type & cl.device_type.CPU))


def version() -> str:
    return f"on driver {find_device().driver_version}"


def _kernel(name: str, *options: str) -> Any:
    program = build(find_device(), SOURCE, [*OPTIONS, "-DLIKE_OURS", *options])
    return cl.Kernel(program, name)


def saxpy() -> Measurement:
    x, y = workloads.saxpy_inputs(SAXPY_LENGTH)
    arrays = [np.zeros_like(x), x, y]
    scalars = np.float32(2), np.int32(len(x))
    run, read = prepare(_kernel("scaled_sum"), x.shape, (BLOCK,), arrays, *scalars)
    return workloads.measure_saxpy(run, read, SAXPY_LENGTH)


def matmul(*options: str) -> Measurement:
    arrays = [np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()]
    kernel = _kernel("tiled_product", *options)
    run, read = prepare(kernel, (SIDE, SIDE), (TILE, TILE), arrays, np.int32(SIDE))
    return workloads.measure_matmul(run, read)


def mandelbrot() -> Measurement:
    arrays = [np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()]
    run, read = prepare(_kernel("escape_steps"), (SIDE * SIDE,), (BLOCK,), arrays)
    return workloads.measure_mandelbrot(run, read)
