"""The everyday kernels in OpenCL C, on PoCL's CPU device."""

from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks import ordinary_workloads
from benchmarks.contenders.with_pocl import find_device, version
from benchmarks.measurement import Measurement, fastest
from benchmarks.ordinary_workloads import PROGRAMS
from benchmarks.workloads import Run

__all__ = ["measure", "version"]

SOURCE = Path(__file__).with_name("ordinary.cl").read_text()
OPTIONS = [
    f"-D{name}={value}{'f' if isinstance(value, float) else ''}"
    for name, value in vars(ordinary_workloads).items()
    if name.isupper() and isinstance(value, int | float)
]


def measure(name: str) -> Measurement:
    """Measure the faster of two builds: with the constant loops plain, and unrolled."""
    program = PROGRAMS[name]()
    queue = cl.CommandQueue(cl.Context([find_device()]))
    arrays: dict[str, Any] = {
        name: pyopencl.array.to_device(queue, array)
        for name, array in program.arrays.items()
    }

    def build(unroll: str) -> Run:
        source = f"#define UNROLL {unroll}\n{SOURCE}"
        built = cl.Program(queue.context, source).build(OPTIONS)
        launches = []
        for step in program.steps:
            kernel = cl.Kernel(built, step.kernel)
            buffers = [arrays[name].data for name in step.arrays]
            kernel.set_args(*buffers, *map(np.int32, step.sizes))
            threads = tuple(np.multiply(step.grid, step.block).tolist())
            launches.append((kernel, threads, step.block))

        def run() -> None:
            for launch in launches:
                cl.enqueue_nd_range_kernel(queue, *launch)
            queue.finish()

        return run

    run = fastest([build(""), build('_Pragma("unroll")')])
    # What the other build wrote must not pass for this one's result.
    arrays["out"].set(program.arrays["out"])
    return program.measure(run, arrays["out"].get)
