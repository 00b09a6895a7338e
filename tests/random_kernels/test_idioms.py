"""The same text as a kernel and as plain Python: one value, or an error."""

from collections import Counter

import numpy as np
import pytest

import runtime_core as rc
from tests.random_kernels import idioms


def outcomes(dev, seed):
    """For each thread, whether it agrees, faults, or meets a listed difference."""
    function, given = idioms.Function(seed), idioms.arguments(seed)
    names = function.parameters
    caller = f"def k(out, i, {names}):\n out[0] = f(i, {names})"
    kernel = rc.kernel_from_source(f"@rc.function\n{function.text}\n{caller}")
    python = idioms.in_python(function.text)
    plain = [np.asarray(value).tolist() for value in given.values()]
    args = [dev.array(v) if isinstance(v, np.ndarray) else v for v in given.values()]
    out = dev.zeros(1, np.int64 if function.is_int else np.float64)
    for i in range(0, idioms.THREADS, 3):
        try:
            kernel[1, 1](out, i, *args)
            actual = out.numpy().item()
        except (rc.CompileError, rc.KernelFault):
            yield "error"
            continue
        try:
            # Any other exception fails the test: where Python raises, so must a kernel.
            expected = python(i, *plain)
        except idioms.Listed:
            yield "listed"
            continue
        if not function.is_int:
            expected = pytest.approx(expected, rel=1e-7, abs=1e-7)
        assert actual == expected, f"with seed {seed} and i = {i}:\n{function.text}"
        yield "same"


def check(dev, seeds):
    counts = Counter(outcome for seed in seeds for outcome in outcomes(dev, seed))
    assert counts["same"] > 0.7 * counts.total(), counts


@pytest.mark.parametrize(("spec", "seeds"), [("emu", range(300)), ("cpu", range(60))])
def test_a_function_gives_pythons_value_or_an_error(spec, seeds):
    check(rc.device(spec), seeds)


@pytest.mark.long
@pytest.mark.parametrize("first", range(1000, 6000, 500))
def test_many_functions_give_pythons_value_or_an_error(first):
    check(rc.device("emu"), range(first, first + 500))
