"""What a contender reports, and the one way in which calls are timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WARM_UP_S = 0.2
TIMED_S = 1.0
FEWEST_CALLS = 5
# Keeps the float32 counters of the chain workload below 2**24, where they are exact.
MOST_CALLS = 5000


class Missing(Exception):
    """The contender is not installed."""


class WrongResult(Exception):
    """The contender ran, but did not compute what the workload asks for."""


@dataclass(frozen=True)
class Measurement:
    seconds: float | None = None
    tokens: list[int] | None = None
    peak_rss_bytes: int | None = None


def time_calls(run: Callable[[], object]) -> tuple[float, int]:
    """Return the median seconds of `run` after warm-up, and how often it was called.

    `run` must wait for its work to finish.
    """
    warm_up = _repeat(run, WARM_UP_S, fewest=2)
    timed = _repeat(run, TIMED_S, fewest=FEWEST_CALLS)
    return statistics.median(timed), len(warm_up) + len(timed)


def fastest(variants: Sequence[Callable[[], object]]) -> Callable[[], object]:
    """Return the variant that a short trial finds fastest."""
    return min(variants, key=lambda run: min(_repeat(run, WARM_UP_S, fewest=2)))


def added_share(seconds: Callable[[bool], float], pairs: int) -> float:
    """The median share by which `seconds(True)` exceeds `seconds(False)`.

    Short runs alternate, as a machine's speed drifts by more than is to be measured.
    """
    shares = []
    for pair in range(pairs):
        # Each goes first in turn, so that a place in the pair favours neither.
        times = {side: seconds(side) for side in (pair % 2 == 0, pair % 2 == 1)}
        shares.append(times[True] / times[False] - 1)
    return statistics.median(shares)


def _repeat(run: Callable[[], object], for_s: float, fewest: int) -> list[float]:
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
