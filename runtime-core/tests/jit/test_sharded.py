import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

DEVICES = ["cpu:0", "cpu:1", "emu"]
VALUES = np.arange(35, dtype=np.int32).reshape(5, 7)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_split_array_has_numpys_parts_and_comes_back_whole(axis):
    x = rc.split(VALUES, DEVICES, axis)
    assert [part.device for part in x.parts] == list(map(rc.device, DEVICES))
    for part, expected in zip(x.parts, np.array_split(VALUES, 3, axis), strict=True):
        np.testing.assert_array_equal(part.numpy(), expected)
    assert (x.shape, x.dtype) == (VALUES.shape, VALUES.dtype)
    np.testing.assert_array_equal(x.numpy(), VALUES)


def test_replicas_are_whole_copies(dev):
    x = rc.replicate(dev.array(VALUES), DEVICES)
    assert (x.shape, x.axis, x.offset.values) == (VALUES.shape, None, (0, 0, 0))
    for part in (*x.parts, x):
        np.testing.assert_array_equal(part.numpy(), VALUES)


@rc.kernel
def stamp(out, x, weights, index, offset, a):
    i = kl.global_id(0)
    if i < len(out):
        out[i] = x[i] * weights[offset + i] + 1000 * index + a


def step(x, weights, a):
    out = x.empty_like()
    stamp[1, 4](out, x, weights, x.index, offset=x.offset, a=a)
    return out


@pytest.mark.parametrize("wrap", [lambda f: f, rc.jit], ids=["eager", "jit"])
def test_a_launch_runs_on_each_device_with_its_own_part_and_values(wrap):
    run, weights = wrap(step), np.arange(10, 17)
    for a in (1, 2, 3):
        x = np.arange(7) * a
        out = run(rc.split(x, DEVICES), rc.replicate(weights, DEVICES), a)
        expected = x * weights + [0, 0, 0, 1000, 1000, 2000, 2000] + a
        np.testing.assert_array_equal(out.numpy(), expected)
    assert wrap is not rc.jit or run.stats.captures == 1


def test_the_axis_and_the_devices_select_the_capture():
    same = rc.jit(lambda x: x.empty_like())
    square = np.zeros((2, 2))
    for devices, axis in [(DEVICES[:2], 0), (DEVICES[:2], 0), (DEVICES[1:], 0)]:
        assert same(rc.split(square, devices, axis)).shape == (2, 2)
    assert same(rc.Sharded(rc.split(square, DEVICES[:2]).parts, 1)).shape == (1, 4)
    assert same.stats.captures == 3


def test_reading_replicas_hears_of_a_fault_on_any_device():
    x = rc.replicate([0], DEVICES[:2])
    rc.kernel_from_source("def k(a, i):\n    a[i] = 1")[1, 1](x, x.index)
    with pytest.raises(rc.KernelFault):
        x.numpy()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: rc.split(VALUES, []), "a device of its own"),
        (lambda x: rc.split(VALUES, ["cpu", "cpu:0"]), "a device of its own"),
        (lambda x: rc.split(VALUES, DEVICES, 2), "cannot be split"),
        (lambda x: rc.split(VALUES, DEVICES, None), "or replicate it"),
        (lambda x: rc.Sharded([VALUES]), "rc.split"),
        (lambda x: rc.Sharded([x.parts[0], x.parts[1].view("f4")]), "one array"),
        (lambda x: rc.Sharded(x.parts, None), "one array"),
        (lambda x: step(x, x.parts[0], 1), "do not go together"),
        (lambda x: step(x, rc.replicate([1], DEVICES[::-1]), 1), "same order"),
        (lambda x: step(x, x, rc.PerDevice([1, 2])), "a value for each"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(make, message):
    with pytest.raises(rc.ArgumentError, match=message):
        make(rc.split(np.arange(7, dtype="i4"), DEVICES))
