"""OpenCL C on PoCL's CPU device, which uses every core."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks import workloads
from benchmarks.measurement import Measurement, Missing
from benchmarks.workloads import MANDELBROT_STEPS, SIDE, TILE, Array, Run

OPTIONS = [f"-DSIDE={SIDE}", f"-DTILE={TILE}", f"-DSTEPS={MANDELBROT_STEPS}"]

TILED_PRODUCT = """
kernel void tiled_product(
    global float *restrict c, global const float *a, global const float *b)
{
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int tx = get_local_id(0), ty = get_local_id(1);
    const int column = get_global_id(0), row = get_global_id(1);
    float total = 0.0f;
    for (int start = 0; start < SIDE; start += TILE) {
        a_tile[ty][tx] = a[SIDE * row + start + tx];
        b_tile[ty][tx] = b[SIDE * (start + ty) + column];
        barrier(CLK_LOCAL_MEM_FENCE);
#ifdef UNROLLED
#pragma unroll
#endif
        for (int k = 0; k < TILE; ++k)
            total += a_tile[ty][k] * b_tile[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[SIDE * row + column] = total;
}
"""

ESCAPE_STEPS = """
kernel void escape_steps(
    global int *restrict steps, global const float *real, global const float *imag)
{
    const size_t pixel = get_global_id(0);
    const float cx = real[pixel], cy = imag[pixel];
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
    try:
        platforms = cl.get_platforms()
    except cl.LogicError as error:
        raise Missing(f"no OpenCL driver is installed ({error})") from error
    for platform in platforms:
        if platform.name == "Portable Computing Language":
            return platform.get_devices(cl.device_type.CPU)[0]
    raise Missing("PoCL is not among the OpenCL drivers")


def version() -> str:
    return str(find_device().driver_version)


def prepare(
    source: str,
    options: list[str],
    threads: tuple[int, ...],
    group: tuple[int, ...],
    *arrays: Array,
) -> tuple[Run, Callable[[], Array]]:
    """Return functions that run the kernel in `source` and read its first argument."""
    context = cl.Context([find_device()])
    queue = cl.CommandQueue(context)
    (kernel,) = cl.Program(context, source).build(OPTIONS + options).all_kernels()
    on_device = [pyopencl.array.to_device(queue, array) for array in arrays]
    kernel.set_args(*(array.data for array in on_device))

    def run() -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, threads, group).wait()

    # The kernel does not keep its arguments alive; this closure does.
    return run, lambda: on_device[0].get()


def _matmul(options: list[str]) -> Measurement:
    arrays = np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()
    run, read = prepare(TILED_PRODUCT, options, (SIDE, SIDE), (TILE, TILE), *arrays)
    return workloads.measure_matmul(run, read)


def matmul() -> Measurement:
    return _matmul([])


def matmul_unrolled() -> Measurement:
    return _matmul(["-DUNROLLED"])


def mandelbrot() -> Measurement:
    arrays = np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()
    run, read = prepare(ESCAPE_STEPS, [], (SIDE * SIDE,), (256,), *arrays)
    return workloads.measure_mandelbrot(run, read)
