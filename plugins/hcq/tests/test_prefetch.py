"""Prefetches of the next tile: where they point, and that they change no result."""

import numpy as np
import pytest
from queue_support import fresh

import runtime_core as rc
from runtime_core_hcq.cpu.codegen._emission._function import Function, Ref

SUM_OF_TILES = """def k(out, a, starts):
    tile = kl.shared((4, 16), kl.i32)
    x, y, total = kl.local_id(0), kl.local_id(1), 0
    for i in range(len(starts)):
        tile[y, x] = a[starts[i] + y, x]
        kl.barrier()
        total += tile[3 - y, x]
        kl.barrier()
    out[y, x] = total"""

TRANSPOSE = """def k(out, a):
    tile = kl.shared((16, 17), a.dtype)
    x, y = kl.local_id(0), kl.local_id(1)
    left, top = kl.group_id(0) * 16, kl.group_id(1) * 16
    for j in range(0, 16, 4):
        if top + y + j < a.shape[0] and left + x < a.shape[1]:
            tile[y + j, x] = a[top + y + j, left + x]
    kl.barrier()
    for j in range(0, 16, 4):
        if left + y + j < a.shape[1] and top + x < a.shape[0]:
            out[left + y + j, top + x] = tile[x, y + j]"""


@pytest.fixture
def marking(monkeypatch):
    """A device whose prefetches store 1 where they point."""
    dev, call = fresh(), Function.call

    def mark(f, result, name, overloads, *args):
        if name != "prefetch":
            return call(f, result, name, overloads, *args)
        return f.store(Ref("i32", "1"), args[0])

    monkeypatch.setattr(Function, "call", mark)
    monkeypatch.setattr(dev.driver._cache, "get", lambda key, build: build())
    return dev


@pytest.mark.parametrize(
    ("rows", "starts", "expected"),
    [
        (8192, [10, 20, 30, 40], [50, 51, 52, 53]),
        (8192, [90, 70, 50], [30, 31, 32, 33]),
        (8192, [10, 20, 40, 45], []),
        (8191, [10, 20, 30, 40], []),
    ],
)
def test_the_tile_after_even_steps_through_a_large_buffer_is_fetched(
    marking, rows, starts, expected
):
    a, out = marking.zeros((rows, 16), np.int32), marking.zeros((4, 16), np.int32)
    kernel = rc.kernel_from_source(SUM_OF_TILES)

    kernel[1, (16, 4)](out, a, marking.array(starts, np.int32))

    read = {start + y for start in starts for y in range(4)}
    assert sorted(set(a.numpy().nonzero()[0].tolist()) - read) == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_a_prefetch_past_the_end_of_a_buffer_changes_nothing(cpu, dtype):
    a = np.random.default_rng(0).integers(0, 200, (701, 803)).astype(dtype)
    out = cpu.zeros(a.T.shape, dtype)

    rc.kernel_from_source(TRANSPOSE)[(51, 44), (16, 4)](out, cpu.array(a))

    np.testing.assert_array_equal(out.numpy(), a.T)
