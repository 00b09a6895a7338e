"""The ceiling for GPT-2: how fast all cores together read memory, using numba."""

from functools import partial
from typing import Any

import numba
import numpy as np

from benchmarks.harness.measurement import (
    Array,
    Measurement,
    WrongResult,
    fastest,
    time_calls,
)
from benchmarks.models.workloads import (
    GPT2_STEP_NBYTES,
)


def summer(streams: int) -> Any:
    """Compile a sum in which each thread reads `streams` parts of memory at once."""

    @numba.njit(parallel=True)
    def total(words: Array) -> int:
        result = 0
        for thread in numba.prange(len(words)):
            mine, part = words[thread], 0
            for i in range(mine.shape[1]):
                for stream in range(streams):
                    part += mine[stream, i]
            result += part
        return result

    return total


def gpt2() -> Measurement:
    """The time to read as many bytes as a decoding step does."""
    threads = numba.get_num_threads()
    words = np.ones(GPT2_STEP_NBYTES // 8 // (8 * threads) * (8 * threads), np.int64)
    variants = [
        partial(summer(streams), words.reshape(threads, streams, -1))
        for streams in (1, 4, 8)
    ]
    run = fastest(variants)
    if run() != len(words):
        raise WrongResult("not every word was read")
    return Measurement(time_calls(run)[0])
