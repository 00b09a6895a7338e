"""How fast all cores together read memory, measured with numba."""

from functools import partial
from typing import Any

import numba
import numpy as np

from benchmarks.measurement import Measurement, WrongResult, fastest, time_calls
from benchmarks.workloads import GPT2_STEP_NBYTES, Array


def version() -> str:
    return ""


def summer(streams: int) -> Any:
    """A sum in which each thread reads so many runs of memory side by side."""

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
