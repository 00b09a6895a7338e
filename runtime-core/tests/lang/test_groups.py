"""Shared and local memory, barriers, collectives and atomics."""

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

BLOCKS = [1, 7, 32, 100]


@rc.kernel
def matmul(c, a, b):
    x, y, column, row = kl.local_id(0), kl.local_id(1), kl.global_id(0), kl.global_id(1)
    left, right = kl.shared((8, 8), a.dtype), kl.shared((8, 8), a.dtype)
    total = 0
    for start in range(0, a.shape[1], 8):
        has_left = row < a.shape[0] and start + x < a.shape[1]
        has_right = start + y < b.shape[0] and column < b.shape[1]
        left[y, x] = a[row, start + x] if has_left else 0
        right[y, x] = b[start + y, column] if has_right else 0
        kl.barrier()
        for k in range(8):
            total += left[y, k] * right[k, x]
        kl.barrier()
    if row < c.shape[0] and column < c.shape[1]:
        c[row, column] = total


def test_a_tiled_matmul_with_ragged_edges(each_dev):
    random = np.random.default_rng(0)
    a, b = random.integers(-9, 9, (13, 21)), random.integers(-9, 9, (21, 19))
    c = each_dev.empty((13, 19), np.int64)
    matmul[(3, 2), (8, 8)](c, each_dev.array(a), each_dev.array(b))
    np.testing.assert_array_equal(c.numpy(), a @ b)


@pytest.mark.parametrize("block", BLOCKS)
def test_a_barrier_orders_global_accesses(each_dev, block):
    @rc.kernel
    def scan(a):
        t, row, distance = kl.local_id(0), a[kl.group_id(0)], 1
        while distance < kl.local_size(0):
            other = row[t - distance] if t >= distance else 0
            kl.barrier()
            row[t] += other
            kl.barrier()
            distance *= 2

    values = np.arange(3 * block).reshape(3, block)
    a = each_dev.array(values)
    scan[3, block](a)
    np.testing.assert_array_equal(a.numpy(), values.cumsum(axis=1))


def test_each_thread_keeps_its_local_array_across_a_barrier(each_dev):
    @rc.kernel
    def sort_rows(a):
        row, own = a[kl.global_id(0)], kl.local(6, a.dtype)
        for i in range(6):
            j = i
            while j > 0 and own[j - 1] > row[i]:
                own[j] = own[j - 1]
                j -= 1
            own[j] = row[i]
        kl.barrier()
        for i in range(6):
            row[i] = own[i]

    values = np.random.default_rng(0).random((74, 6))
    a = each_dev.array(values)
    sort_rows[2, 37](a)
    np.testing.assert_array_equal(a.numpy(), np.sort(values))


@rc.kernel
def reduce_all(out, x):
    i = kl.global_id(0)
    v, own = x[i], out[i]
    own[0], own[1], own[2] = kl.group_sum(v), kl.group_min(v), kl.group_max(v)
    own[3], own[4], own[5] = kl.subgroup_sum(v), kl.subgroup_min(v), kl.subgroup_max(v)
    own[6], own[7] = kl.group_broadcast(v), kl.shuffle(v, 0)


@pytest.mark.parametrize("dtype", ["i1", "u8", "f4", "f2", "?"])
@pytest.mark.parametrize("block", BLOCKS)
def test_collectives_work_for_any_block(each_dev, block, dtype):
    x = np.random.default_rng(block).integers(-9, 2, (2, block)).astype(dtype)
    total = np.int32 if dtype == "?" else x.dtype
    out = each_dev.empty((2 * block, 8), total)
    reduce_all[2, block](out, each_dev.array(x.ravel()))

    width, expected = each_dev.capabilities.subgroup_size, []
    for group in x:
        for t in range(block):
            part = group[t - t % width :][:width]
            both = [(v.sum(dtype=total), v.min(), v.max()) for v in (group, part)]
            expected.append([*both[0], *both[1], group[0], part[0]])
    np.testing.assert_array_equal(out.numpy(), np.array(expected, total))


def test_a_shuffle_takes_its_lane_modulo_the_width(each_dev):
    @rc.kernel
    def rotate(out):
        out[kl.global_id(0)] = kl.shuffle(kl.global_id(0) * 0.5, kl.lane_id() - 1)

    width = each_dev.capabilities.subgroup_size
    out = each_dev.empty(2 * width, np.float32)
    rotate[1, 2 * width](out)
    expected = np.roll(np.arange(2 * width).reshape(2, width) / 2, 1, axis=1)
    np.testing.assert_array_equal(out.numpy(), expected.ravel())


def test_a_collectives_result_can_guard_a_barrier(each_dev):
    @rc.kernel
    def halve(a):
        i = kl.global_id(0)
        while kl.group_max(a[i]) > 9:
            a[i] //= 2
            kl.barrier()

    a = each_dev.array(np.arange(80))
    halve[2, 40](a)
    assert a.numpy().tolist() == [i // 4 if i < 40 else i // 8 for i in range(80)]


def test_a_subgroup_collective_needs_only_its_subgroup(each_dev):
    @rc.kernel
    def count_second(out):
        if kl.subgroup_id() == 1:
            out[kl.lane_id()] = kl.subgroup_sum(1)

    width = each_dev.capabilities.subgroup_size
    out = each_dev.zeros(width, np.int32)
    count_second[1, 3 * width](out)
    assert (out.numpy() == width).all()


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8", "f4", "f8"])
def test_atomics_lose_no_update(each_dev, dtype):
    @rc.kernel
    def gather(out, x):
        i = kl.global_id(0)
        kl.atomic_add(out, (0, i % 3), x[i])
        kl.atomic_min(out, (1, i % 3), x[i])
        kl.atomic_max(out, (2, i % 3), x[i])

    x = np.random.default_rng(0).integers(-50, 50, (20000, 3)).astype(dtype)
    out = each_dev.array(np.stack([x[0] * 0, x[0], x[0]]))
    gather.over(x.size)(out, each_dev.array(x.ravel()))
    expected = [x.sum(axis=0, dtype=dtype), x.min(axis=0), x.max(axis=0)]
    np.testing.assert_array_equal(out.numpy(), expected)


def test_atomics_return_the_old_value(each_dev):
    @rc.kernel
    def take(out, cells):
        i = kl.global_id(0)
        out[0, i] = kl.atomic_add(cells, 0, 1)
        out[1, i] = kl.atomic_exchange(cells, 1, i + 1)
        out[2, i] = kl.atomic_cas(cells, 2, 0, i + 1)

    out, cells = each_dev.empty((3, 500), np.int32), each_dev.zeros(3, np.int32)
    take.over(500)(out, cells)
    (tickets, replaced, seen), (count, last, winner) = out.numpy(), cells.numpy()
    assert sorted([*tickets, count]) == sorted([*replaced, last]) == list(range(501))
    assert seen.tolist() == [0 if i + 1 == winner else winner for i in range(500)]


def test_a_histogram_in_shared_memory(each_dev):
    @rc.kernel
    def histogram(out, x):
        t, bins = kl.local_id(0), kl.shared(10, kl.u32)
        if t < 10:
            bins[t] = 0
        kl.barrier()
        kl.atomic_add(bins, x[kl.global_id(0)], 1)
        kl.barrier()
        if t < 10:
            kl.atomic_add(out, t, bins[t])

    x = np.random.default_rng(0).integers(0, 10, 700, np.uint8)
    out = each_dev.zeros(10, np.uint32)
    histogram[10, 70](out, each_dev.array(x))
    np.testing.assert_array_equal(out.numpy(), np.bincount(x))


def test_atomic_cas_compares_bits(each_dev):
    @rc.kernel
    def swap(a):
        kl.atomic_cas(a, 0, 0.0, 1)
        kl.atomic_cas(a, 1, a[1], 1)

    a = each_dev.array([-0.0, np.nan], np.float32)
    swap[1, 1](a)
    assert a.numpy().tolist() == [0, 1]
