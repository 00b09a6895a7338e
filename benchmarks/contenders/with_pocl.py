"""OpenCL C on PoCL's CPU device, which uses every core."""

from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks import workloads
from benchmarks.contenders.with_opencl_c import prepare
from benchmarks.measurement import Measurement, Missing, fastest
from benchmarks.workloads import CHAIN_LENGTH, CHAIN_WIDTH, MANDELBROT_STEPS, SIDE, TILE

OPTIONS = [f"-DSIDE={SIDE}", f"-DTILE={TILE}", f"-DSTEPS={MANDELBROT_STEPS}"]

ADD_ONE = "kernel void add_one(global float *x) { x[get_global_id(0)] += 1; }"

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


def _kernel(source: str, options: list[str]) -> Any:
    program = cl.Program(cl.Context([find_device()]), source)
    return program.build(OPTIONS + options).all_kernels()[0]


def eager() -> Measurement:
    """The kernel's argument is set once, so a launch only enqueues."""
    kernel = _kernel(ADD_ONE, [])
    queue = cl.CommandQueue(kernel.context)
    x: Any = pyopencl.array.to_device(queue, workloads.chain_input())
    kernel.set_args(x.data)
    threads = (CHAIN_WIDTH,)

    def run() -> None:
        for _ in range(CHAIN_LENGTH):
            cl.enqueue_nd_range_kernel(queue, kernel, threads, threads)
        queue.finish()

    return workloads.measure_chain(run, lambda: [x.get()])


def matmul() -> Measurement:
    """Measure the faster of two builds: with the inner loop plain, and unrolled."""
    arrays = np.zeros((SIDE, SIDE), np.float32), *workloads.matmul_inputs()
    reads = dict(
        prepare(_kernel(TILED_PRODUCT, options), (SIDE, SIDE), (TILE, TILE), arrays)
        for options in ([], ["-DUNROLLED"])
    )
    run = fastest(list(reads))
    return workloads.measure_matmul(run, reads[run])


def mandelbrot() -> Measurement:
    arrays = np.zeros((SIDE, SIDE), np.int32), *workloads.mandelbrot_inputs()
    run, read = prepare(_kernel(ESCAPE_STEPS, []), (SIDE * SIDE,), (256,), arrays)
    return workloads.measure_mandelbrot(run, read)
