"""How much longer kernels take with bounds checks on."""

from collections.abc import Callable
from functools import partial

import runtime_core as rc
from benchmarks.dispatch.ours_checks import checked_over_unchecked
from benchmarks.harness.measurement import Measurement
from benchmarks.kernels import ours, ours_tuned
from benchmarks.kernels.ours import Case

PAIRS = 30

CASES: dict[str, Callable[[bool], Case]] = {
    "saxpy": ours.saxpy_case,
    "softmax": ours_tuned.softmax_case,
    "matmul": ours.matmul_case,
    "best-matmul": ours_tuned.matmul_case,
    "mandelbrot": ours.mandelbrot_case,
}


def ratio(row: str) -> Measurement:
    cases = [CASES[row](checked) for checked in (False, True)]
    for case in cases:
        case.measure()  # This checks the result. Its time is not used.
    args = [*map(rc.device("cpu").array, cases[0].arrays), *cases[0].scalars]
    runs = [partial(case.launch, *args) for case in cases]
    return Measurement(checked_over_unchecked(runs, PAIRS))
