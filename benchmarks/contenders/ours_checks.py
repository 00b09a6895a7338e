"""What bounds checks add to dispatch."""

import itertools
import time

import numpy as np

import runtime_core as rc
from benchmarks.contenders.ours import SWAPPED_BUFFERS, chain_of, version
from benchmarks.measurement import Measurement, WrongResult, added_share
from benchmarks.workloads import CHAIN_LENGTH, CHAIN_WIDTH

__all__ = ["share", "version"]

PAIRS = 400


def share(way: str) -> Measurement:
    """In place of seconds, the share that checks add to "eager" or "replay"."""
    device = rc.device("cpu")
    buffers = [device.zeros(CHAIN_WIDTH, np.float32) for _ in range(SWAPPED_BUFFERS)]
    turns = itertools.cycle(buffers)
    steps = [chain_of(CHAIN_LENGTH, "unchecked"), chain_of(CHAIN_LENGTH, "checked")]
    if way == "replay":
        steps = [*map(rc.jit, steps)]

    def seconds(is_checked: bool) -> float:
        for _ in range(2):  # the first run takes the caches back from the other side
            start = time.perf_counter()
            steps[is_checked](next(turns))
            device.synchronize()
        return time.perf_counter() - start

    added = added_share(seconds, PAIRS)
    if np.any(sum(x.numpy() for x in buffers) != 4 * PAIRS * CHAIN_LENGTH):
        raise WrongResult("some kernels have not run")
    return Measurement(seconds=added)
