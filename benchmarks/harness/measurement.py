"""What a contender reports, how it times its calls, and how it checks a result."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = Callable[[], object]
"""Does a piece of work once, and waits until it has finished."""

WARM_UP_S = 0.2
TIMED_S = 1.0
FEWEST_CALLS = 5
# A chain counts its launches in float32, which is exact only below 2**24.
MOST_CALLS = 5000


class Missing(Exception):
    """The contender needs something that is not installed."""


class WrongResult(Exception):
    """The contender ran, but did not compute what the workload asks for."""


@dataclass(frozen=True)
class Measurement:
    """What one turn of a contender found."""

    value: float | None = None
    """Usually seconds, and in some rows bytes or a ratio. Less is always better."""
    tokens: list[int] | None = None
    peak_rss_bytes: int | None = None


def time_calls(run: Run) -> tuple[float, int]:
    """Return the median seconds of `run` after warm-up, and how often it was called."""
    warm_up = _repeat(run, WARM_UP_S, fewest=2)
    timed = _repeat(run, TIMED_S, fewest=FEWEST_CALLS)
    return statistics.median(timed), len(warm_up) + len(timed)


def fastest(variants: Sequence[Run]) -> Run:
    """Return the variant that a short trial finds fastest."""
    return min(variants, key=lambda run: min(_repeat(run, WARM_UP_S, fewest=2)))


def time_ratio(seconds: Callable[[bool], float], pairs: int) -> float:
    """The median of `seconds(True) / seconds(False)` over many pairs of calls.

    The two sides alternate within one process, because the machine's speed drifts
    between processes by more than the difference that is to be measured.
    """
    ratios = []
    for pair in range(pairs):
        # The sides take turns to go first, so that the order favours neither.
        times = {side: seconds(side) for side in (pair % 2 == 0, pair % 2 == 1)}
        ratios.append(times[True] / times[False])
    return statistics.median(ratios)


def _repeat(run: Run, for_s: float, fewest: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + for_s
    while len(times) < MOST_CALLS:
        start = time.perf_counter()
        run()
        end = time.perf_counter()
        times.append(end - start)
        if end > deadline and len(times) >= fewest:
            break
    return times


def check_close(result: Array, expected: Array, tolerance: float) -> None:
    if result.shape != expected.shape:
        raise WrongResult(f"the result's shape is {result.shape}, not {expected.shape}")
    error = np.abs(result - expected).max()
    if not error <= tolerance:  # written so that NaN fails
        raise WrongResult(f"the result differs from NumPy's by up to {error:.3g}")


def check_equal(result: Array, expected: Array) -> None:
    if not np.array_equal(result, expected):
        raise WrongResult(f"the result is {result}, not {expected}")


def peak_rss_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
