"""Short rows share a group, and every thread still has its own place."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core_hcq.cpu._driver import CpuDriver

SHAPE = 2, 37, 40


@rc.kernel
def visit(out):
    z, y, x = kl.global_id(0), kl.global_id(1), kl.global_id(2)
    kl.atomic_add(out, (z, y, x), 1)


def visited(rows, length):
    expected = np.zeros(SHAPE, np.int32)
    expected[:, :rows, :length] = 1
    return expected


def run(out, rows, length):
    visit.over((SHAPE[0], rows, length))(out)


@pytest.mark.parametrize("static", [None, (), ("length",), ("rows", "length")])
def test_rows_of_any_length_are_covered_once(each_dev, static):
    step = run if static is None else rc.jit(run, static=static)
    for rows, length in [(37, 3), (1, 1), (0, 3), (5, 0), (37, 40), (9, 7), (36, 8)]:
        out = each_dev.zeros(SHAPE, np.int32)
        step(out, rows, length)
        assert_array_equal(out.numpy(), visited(rows, length))


@rc.kernel
def halvings(out):
    z, y, x = kl.global_id(0), kl.global_id(1), kl.global_id(2)
    value, count = 3 * y + x, 0
    while value:
        value, count = value // 2, count + 1
    out[z, y, x] = count


@pytest.mark.parametrize("length", [1, 3, 40])
def test_each_thread_of_joined_rows_has_its_own_loop(each_dev, length):
    out = each_dev.empty((2, 37, length), np.int32)
    halvings.over(out.shape)(out)
    _, y, x = np.indices(out.shape)
    assert_array_equal(out.numpy(), np.frexp(3 * y + x)[1])


@pytest.mark.parametrize(("kernel", "name"), [(visit, "cpu:78"), (halvings, "cpu:79")])
def test_short_rows_fill_their_groups_with_no_other_compilation(
    monkeypatch, kernel, name
):
    dev, grids = rc.device(name), []

    class Spy:
        def launch(self, grid, args):
            grids.append(grid)

    programs = [Spy()]
    monkeypatch.setattr(CpuDriver, "compile", lambda *_: programs.pop())
    out, block = dev.empty(SHAPE, np.int32), dev.capabilities.preferred_block_size
    for length in (block, 3, 3):
        kernel.over((2, 5 * block, length))(out)
    assert grids == [(1, 5 * block, 2), (15, 1, 2), (15, 1, 2)]
