import inspect

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel)
    return first + next(i for i, line in enumerate(lines) if text in line)


def fault_of(dev):
    with pytest.raises(rc.KernelFault) as raised:
        dev.synchronize()
    dev.synchronize()
    return raised.value


@rc.kernel
def gather(out, x, where):
    i = kl.global_id(0)
    out[i] = x[where[i]]


@pytest.mark.parametrize(
    "bad",
    [
        np.int8(-1),
        np.uint8(200),
        np.int32(5),
        np.int32(-(2**31)),
        np.uint32(2**32 - 1),
        np.int64(2**32 + 1),
        np.uint64(2**64 - 1),
    ],
    ids=repr,
)
def test_a_load_out_of_range_gives_zero_and_one_fault(each_dev, bad):
    out, x = each_dev.empty(3, np.int32), each_dev.array([1, 2, 3, 4, 5], np.int32)
    gather.over(3)(out, x, each_dev.array(np.array([4, bad, 0], bad.dtype)))

    fault = fault_of(each_dev)
    assert (fault.index, fault.shape) == ((int(bad),), (5,))
    assert f"{__file__}:{line_of(gather, 'x[where')}" in str(fault)
    assert out.numpy().tolist() == [5, 0, 1]


@pytest.mark.parametrize("write", ["a[i] = 1", "kl.atomic_add(a, i, 1)"])
def test_a_write_out_of_range_leaves_the_neighbours_alone(each_dev, write):
    whole = each_dev.zeros(60, np.int32)
    text = f"def k(a):\n    i = kl.global_id(0) - 20\n    {write}"
    rc.kernel_from_source(text).over(60)(whole[20:40])
    fault_of(each_dev)
    assert whole.numpy().tolist() == [0] * 20 + [1] * 20 + [0] * 20


def test_each_axis_is_checked_on_its_own(each_dev):
    @rc.kernel
    def poke(a):
        a[0, 3] = 1

    a = each_dev.zeros((2, 3), np.int32)
    poke[1, 1](a)
    fault = fault_of(each_dev)
    assert (fault.index, fault.shape) == ((0, 3), (2, 3))
    assert not a.numpy().any()


@pytest.mark.parametrize("space", [kl.shared, kl.local])
def test_shared_and_local_arrays_are_checked(each_dev, space):
    @rc.kernel
    def poke(out, n):
        tile = space(4, kl.i32)
        tile[n] = 1
        out[0] = tile[n]

    out = each_dev.array([7])
    poke[1, 1](out, 4)
    assert "store of 'tile'" in str(fault_of(each_dev))
    assert out.numpy()[0] == 0


def test_a_load_that_nothing_uses_still_faults(each_dev):
    @rc.kernel
    def peek(a):
        _ = a[9]

    peek[1, 1](each_dev.zeros(0, np.int32))
    assert fault_of(each_dev).shape == (0,)


@pytest.mark.parametrize(
    ("loop", "index", "largest"),
    [
        ("range(n)", "k + t", 34),
        ("range(0, n, 16)", "k + t", 19),
        ("range(t, n, 4)", "k", 31),
        ("range(n, 0, -1)", "2 * k - t + 3", 67),
        ("range(n)", "k // 2 + min(t, 1)", 16),
        ("range(n)", "kl.i8(k * 4)", 124),
        ("range(n)", "(k + t) % n << 1", 62),
    ],
)
def test_checks_in_a_loop_are_exact_at_the_end(each_dev, loop, index, largest):
    kernel = rc.kernel_from_source(
        "def k(out, a, n):\n    t = kl.global_id(0)\n"
        f"    for k in {loop}:\n        out[t] += a[{index}]"
    )
    out, a = each_dev.zeros(4, np.int32), each_dev.zeros(largest + 1, np.int32)
    kernel[1, 4](out, a, 32)
    each_dev.synchronize()
    kernel[1, 4](out, a[:largest], 32)
    assert fault_of(each_dev).index == (largest,)


def test_an_index_that_wraps_in_a_loop_faults(each_dev):
    @rc.kernel
    def walk(out, a, n):
        for k in range(n):
            out[0] += a[kl.i8(k)]

    walk[1, 1](each_dev.zeros(1, np.int32), each_dev.zeros(300, np.int32), 200)
    assert fault_of(each_dev).index == (-128,)


def test_a_false_assertion_names_its_line_and_message(each_dev):
    @rc.kernel
    def insist(a):
        assert a[kl.global_id(0)] < 3, "too large"

    insist.over(3)(each_dev.array([0, 1, 2]))
    each_dev.synchronize()
    insist.over(3)(each_dev.array([0, 3, 2]))
    fault = fault_of(each_dev)
    assert fault.location.line == line_of(insist, "assert")
    assert "too large" in str(fault)


def test_an_unchecked_kernel_drops_its_assertions(each_dev):
    @rc.kernel(checked=False)
    def insist(a):
        assert a[0] == 1
        a[0] = 2

    a = each_dev.array([0])
    insist[1, 1](a)
    assert a.numpy()[0] == 2


def test_a_step_of_zero_faults_and_runs_nothing(each_dev):
    @rc.kernel
    def count(a, step):
        for _ in range(0, 5, step):
            a[0] += 1

    a = each_dev.array([0])
    count[1, 1](a, 0)
    assert "step" in str(fault_of(each_dev))
    assert a.numpy()[0] == 0


def test_a_faulted_thread_leaves_a_search_that_could_not_end(each_dev):
    @rc.kernel
    def find(out, a):
        t = k = kl.global_id(0)
        while a[k] != 7:
            k += 1
        kl.barrier()
        out[t] = k

    out = each_dev.zeros(4, np.int32)
    find[1, 4](out, each_dev.array([0, 7, 0, 0]))
    assert fault_of(each_dev).index == (4,)
    assert out.numpy()[:2].tolist() == [1, 1]


def test_a_group_leaves_a_loop_together_when_one_thread_faults(each_dev):
    @rc.kernel
    def poll(out, a):
        t = kl.local_id(0)
        while kl.group_min(a[t]) == 0:
            kl.barrier()
        out[t] = 1

    out = each_dev.zeros(40, np.int32)
    poll[1, 40](out, each_dev.array([1] * 39))
    assert fault_of(each_dev).index == (39,)
    assert out.numpy().all()
