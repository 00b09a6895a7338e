"""CuPy's raw kernels and captured graphs. A graph always runs on the same buffer."""

import cupy
import numpy as np

from benchmarks.devices.cuda.workloads import ADD_ONE
from benchmarks.dispatch.workloads import (
    CHAIN_LENGTH,
    CHAIN_WIDTH,
    chain_input,
    measure_chain,
)
from benchmarks.harness.measurement import (
    Measurement,
)


def version() -> str:
    return str(cupy.__version__)


def eager(is_captured: bool = False) -> Measurement:
    kernel = cupy.RawKernel(ADD_ONE, "add_one")
    kernel.compile()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(chain_input())
        args = x, np.int32(CHAIN_WIDTH)

        def chain() -> None:
            for _ in range(CHAIN_LENGTH):
                kernel((1,), (CHAIN_WIDTH,), args)

        issue = chain
        if is_captured:
            stream.begin_capture()
            chain()
            issue = stream.end_capture().launch

        def run() -> None:
            issue()
            stream.synchronize()

        return measure_chain(run, lambda: [x.get()])


def replay() -> Measurement:
    return eager(is_captured=True)
