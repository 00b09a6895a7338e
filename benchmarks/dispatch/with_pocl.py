"""A chain in OpenCL C, on PoCL's CPU device."""

from typing import Any

import pyopencl as cl
import pyopencl.array

from benchmarks.dispatch import workloads
from benchmarks.dispatch.workloads import (
    CHAIN_LENGTH,
    CHAIN_WIDTH,
)
from benchmarks.harness.measurement import (
    Measurement,
)
from benchmarks.opencl import build, pocl_device, pocl_version

ADD_ONE = "kernel void add_one(global float *x) { x[get_global_id(0)] += 1; }"

version = pocl_version


def eager() -> Measurement:
    """The kernel's argument is set once, so a launch only enqueues."""
    kernel = cl.Kernel(build(pocl_device(), ADD_ONE), "add_one")
    queue = cl.CommandQueue(kernel.context)
    x: Any = pyopencl.array.to_device(queue, workloads.chain_input())
    kernel.set_args(x.data)
    threads = (CHAIN_WIDTH,)

    def run() -> None:
        for _ in range(CHAIN_LENGTH):
            cl.enqueue_nd_range_kernel(queue, kernel, threads, threads)
        queue.finish()

    return workloads.measure_chain(run, lambda: [x.get()])
