"""What bounds checks add. Each measurement has that share in place of seconds."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import runtime_core as rc
from benchmarks.contenders import ours, ours_tuned
from benchmarks.contenders.ours import SWAPPED_BUFFERS, Case, chain_of, version
from benchmarks.measurement import Measurement, WrongResult, added_share
from benchmarks.workloads import CHAIN_LENGTH, CHAIN_WIDTH

__all__ = ["share", "version"]

KERNEL_PAIRS = 30

# What a row makes of a chain of launches, the chain's length, and the number of pairs.
DISPATCH: dict[str, tuple[Callable[[Any], Any], int, int]] = {
    "replay": (rc.jit, CHAIN_LENGTH, 400),
    "replay-one": (rc.jit, 1, 10_000),
    "eager": (lambda chain: chain, CHAIN_LENGTH, 400),
    "capture": (lambda chain: lambda x: rc.jit(chain)(x), 10_000, 10),
}

CASES: dict[str, Callable[[bool], Case]] = {
    "saxpy": ours.saxpy_case,
    "softmax": ours_tuned.softmax_case,
    "matmul": ours.matmul_case,
    "best-matmul": ours_tuned.matmul_case,
    "mandelbrot": ours.mandelbrot_case,
}


def share(row: str) -> Measurement:
    return Measurement(_in_kernel(row) if row in CASES else _in_dispatch(row))


def _in_kernel(row: str) -> float:
    cases = [CASES[row](checked) for checked in (False, True)]
    for case in cases:
        case.measure()  # for its check of the result
    args = [*map(rc.device("cpu").array, cases[0].arrays), *cases[0].scalars]
    return _compare([partial(case.launch, *args) for case in cases], KERNEL_PAIRS)


def _in_dispatch(row: str) -> float:
    device = rc.device("cpu")
    buffers = [device.zeros(CHAIN_WIDTH, np.float32) for _ in range(SWAPPED_BUFFERS)]
    turns = itertools.cycle(buffers)
    make_step, length, pairs = DISPATCH[row]
    without, checked = (make_step(chain_of(length, on)) for on in (False, True))
    runs = [lambda: without(next(turns)), lambda: checked(next(turns))]
    added = _compare(runs, pairs)
    if np.any(sum(x.numpy() for x in buffers) != 4 * pairs * length):
        raise WrongResult("some kernels have not run")
    return added


def _compare(runs: Sequence[Callable[[], object]], pairs: int) -> float:
    device = rc.device("cpu")

    def seconds(checked: bool) -> float:
        for _ in range(2):  # the first run takes the caches back from the other side
            start = time.perf_counter()
            runs[checked]()
            device.synchronize()
        return time.perf_counter() - start

    return added_share(seconds, pairs)
