"""PoCL, from the start of a process."""

from benchmarks.harness.measurement import Measurement
from benchmarks.opencl import pocl_version
from benchmarks.startup.workloads import measure_one_kernel

PROGRAM = """
import numpy as np
import pyopencl as cl

source = "kernel void add_one(global float *values) { values[get_global_id(0)] += 1; }"
platform = next(each for each in cl.get_platforms() if "PoCL" in each.version)
context = cl.Context(platform.get_devices(cl.device_type.CPU)[:1])
queue, values = cl.CommandQueue(context), np.zeros(16, np.float32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
cl.Program(context, source).build().add_one(queue, values.shape, None, buffer)
cl.enqueue_copy(queue, values, buffer)
result = values.tolist()
"""


version = pocl_version


def start(state: str) -> Measurement:
    return measure_one_kernel(PROGRAM, state)
