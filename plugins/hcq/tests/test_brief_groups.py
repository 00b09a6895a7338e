"""Which launches are sure to end soon, so that the main thread may help with them."""

from unittest import mock

import numpy as np
import pytest
from queue_support import fresh

import runtime_core as rc
from runtime_core_hcq.cpu import codegen

# The argument words are the grid, the address and the length of `x`, and then `n`.
GRID, LENGTH, N = 1 << 0, 1 << 4, 1 << 5


def cost_of(loops, dtype=np.int64):
    """The cost of a kernel whose loops, one inside the other, surround an update."""
    lines = ["def k(x, n):", *loops, "x[0] = x[0] * 3 ^ 1"]
    text = "\n".join(" " * depth + line for depth, line in enumerate(lines))
    device = fresh()
    driver = device.driver
    with mock.patch.object(driver, "compile", wraps=driver.compile) as spy:
        rc.kernel_from_source(text)[1, 1](device.zeros(2, np.int32), dtype(1))
    device.synchronize()
    return codegen.generate(*spy.call_args.args, driver._target).cost


@pytest.mark.parametrize(
    ("loops", "words", "trips"),
    [
        (["for i in range(n):"], N, lambda s: s),
        (["for i in range(n, -n, -2):"], N, lambda s: s),
        (["for i in range(len(x)):"], LENGTH, lambda s: s),
        (["for i in range((n + 15) // 16):"], N, lambda s: s // 16),
        (["for i in range(n * len(x)):"], N | LENGTH, lambda s: s * s),
        (["for i in range(n):", "for j in range(i):"], N, lambda s: s * s // 2),
        (["for i in range(kl.global_id(0)):"], GRID, lambda s: s),
    ],
)
def test_counted_loops_are_brief_up_to_a_size(loops, words, trips):
    cost = cost_of(loops)
    assert cost.size_words == words
    assert 10**5 < trips(cost.brief_size) < 10**9


@pytest.mark.parametrize(
    "loops",
    [
        ["while x[1] != 0:"],
        ["for i in range(x[1]):"],
        ["for i in range(n + x[1]):"],
        ["for i in range(1 << n):"],
        ["for i in range(n):", "while x[1] != 0:"],
        ["for i in range(2):", "if x[1] != 0:", "for j in range(1 << 40):"],
    ],
)
def test_other_loops_are_never_brief(loops):
    assert cost_of(loops).brief_size == 0


def test_an_unsigned_bound_that_can_wrap_is_never_brief():
    assert cost_of(["for i in range(n - 1):"], np.uint64).brief_size == 0


def test_a_loop_of_constant_length_is_brief_for_any_arguments():
    cost = cost_of(["for i in range(100):"])
    assert cost.size_words == 0
    assert cost.brief_size > 1000
