"""The kernels of `ours_opencl` in OpenCL C, through pyopencl on the same device.

As on our side, sizes are arguments, buffers may overlap, and nothing is contracted.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks import workloads
from benchmarks.measurement import Measurement, Missing
from benchmarks.workloads import MANDELBROT_STEPS, SAXPY_LENGTH, SIDE, TILE, Array, Run

BLOCK = 256
OPTIONS = [f"-DTILE={TILE}", f"-DSTEPS={MANDELBROT_STEPS}"]

SOURCE = """
#pragma OPENCL FP_CONTRACT OFF

kernel void scaled_sum(
    global float *out, global const float *x, global const float *y, float a, int n)
{
    const int i = get_global_id(0);
    if (i < n)
        out[i] = a * x[i] + y[i];
}

kernel void tiled_product(
    global float *c, global const float *a, global const float *b, int side)
{
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int tx = get_local_id(0), ty = get_local_id(1);
    const int column = get_global_id(0), row = get_global_id(1);
    float total = 0.0f;
    for (int start = 0; start < side; start += TILE) {
        a_tile[ty][tx] = a[side * row + start + tx];
        b_tile[ty][tx] = b[side * (start + ty) + column];
        barrier(CLK_LOCAL_MEM_FENCE);
#ifdef UNROLLED
#pragma unroll
#endif
        for (int k = 0; k < TILE; ++k)
            total += a_tile[ty][k] * b_tile[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[side * row + column] = total;
}

kernel void escape_steps(
    global int *steps, global const float *real, global const float *imaginary)
{
    const int pixel = get_global_id(0);
    const float cx = real[pixel], cy = imaginary[pixel];
    float x = 0.0f, y = 0.0f;
    int step = 0;
    while (step < STEPS && x * x + y * y <= 4.0f) {
        const float next_x = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = next_x;
        ++step;
    }
    steps[pixel] = step;
}
"""


def find_device() -> Any:
    """The one that `opencl:0` is: the first, with processors last."""
    try:
        devices = [device for p in cl.get_platforms() for device in p.get_devices()]
    except cl.Error as error:
        raise Missing(f"no OpenCL driver is installed ({error})") from error
    return min(devices, key=lambda device: bool(device.type & cl.device_type.CPU))


def version() -> str:
    return f"on driver {find_device().driver_version}"


def prepare(
    kernel: Any,
    threads: tuple[int, ...],
    group: tuple[int, ...],
    arrays: Sequence[Array],
    *scalars: Any,
) -> tuple[Run, Callable[[], Array]]:
    """Return functions that run a `cl.Kernel` and read its first argument."""
    queue = cl.CommandQueue(kernel.context)
    on_device: list[Any] = [pyopencl.array.to_device(queue, array) for array in arrays]
    kernel.set_args(*(array.data for array in on_device), *scalars)

    def run() -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, threads, group).wait()

    # The kernel does not keep its arguments alive; this closure does.
    return run, lambda: on_device[0].get()


def _kernel(name: str, *options: str) -> Any:
    program = cl.Program(cl.Context([find_device()]), SOURCE)
    return cl.Kernel(program.build([*OPTIONS, *options]), name)


def saxpy() -> Measurement:
    x, y = workloads.saxpy_inputs(SAXPY_LENGTH)
    arrays = [np.zeros_like(x), x, y]
    scalars = np.float32(2), np.int32(len(x))
    run, read = prepare(_kernel("scaled_sum"), x.shape, (BLOCK,), arrays, *scalars)
    return workloads.measure_saxpy(run, read, SAXPY_LENGTH)


def matmul(unrolled: bool = False) -> Measurement:
    arrays = [np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()]
    kernel = _kernel("tiled_product", *["-DUNROLLED"] * unrolled)
    run, read = prepare(kernel, (SIDE, SIDE), (TILE, TILE), arrays, np.int32(SIDE))
    return workloads.measure_matmul(run, read)


def matmul_unrolled() -> Measurement:
    return matmul(unrolled=True)


def mandelbrot() -> Measurement:
    arrays = [np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()]
    run, read = prepare(_kernel("escape_steps"), (SIDE * SIDE,), (BLOCK,), arrays)
    return workloads.measure_mandelbrot(run, read)
