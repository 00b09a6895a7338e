"""The programs' kernels in OpenCL C, on PoCL's CPU device."""

from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks.harness.measurement import (
    Measurement,
    Run,
    fastest,
)
from benchmarks.kernels.gpu_style import workloads
from benchmarks.kernels.gpu_style.workloads import PROGRAMS
from benchmarks.opencl import pocl_device, pocl_version

SOURCE = Path(__file__).with_name("kernels.cl").read_text()
OPTIONS = [
    f"-D{name}={value}{'f' if isinstance(value, float) else ''}"
    for name, value in vars(workloads).items()
    if name.isupper() and isinstance(value, int | float)
]


version = pocl_version


def measure(name: str) -> Measurement:
    """Measure the faster of two builds: with the constant loops plain, and unrolled."""
    program = PROGRAMS[name]()
    queue = cl.CommandQueue(cl.Context([pocl_device()]))
    arrays: dict[str, Any] = {
        name: pyopencl.array.to_device(queue, array)
        for name, array in program.arrays.items()
    }

    def build(unroll: str) -> Run:
        source = f"#define UNROLL {unroll}\n{SOURCE}"
        built = cl.Program(queue.context, source).build(OPTIONS)
        queued = []
        for launch in program.launches:
            kernel = cl.Kernel(built, launch.kernel)
            buffers = [arrays[name].data for name in launch.arrays]
            kernel.set_args(*buffers, *map(np.int32, launch.sizes))
            threads = tuple(np.multiply(launch.grid, launch.block).tolist())
            queued.append((kernel, threads, launch.block))

        def run() -> None:
            for arguments in queued:
                cl.enqueue_nd_range_kernel(queue, *arguments)
            queue.finish()

        return run

    run = fastest([build(""), build('_Pragma("unroll")')])
    # Reset the output, so that the check cannot pass on what the slower build wrote.
    arrays["out"].set(program.arrays["out"])
    return program.measure(run, arrays["out"].get)
