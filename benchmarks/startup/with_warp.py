"""Warp's CPU device, from the start of a process."""

import warp

from benchmarks.harness.measurement import Measurement
from benchmarks.startup.workloads import measure_one_kernel

PROGRAM = """
import warp as wp

@wp.kernel(enable_backward=False)
def add_one(values: wp.array(dtype=wp.float32)):
    i = wp.tid()
    values[i] = values[i] + 1.0

values = wp.zeros(16, dtype=wp.float32, device="cpu")
wp.launch(add_one, dim=16, inputs=[values], device="cpu")
result = values.numpy().tolist()
"""


def version() -> str:
    return str(warp.__version__)


def start(state: str) -> Measurement:
    return measure_one_kernel(PROGRAM, state)
