"""Sharing host memory with NumPy."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

NUMPY_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
OTHER_DTYPES = [
    *[ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
    *[ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz],
]


@rc.kernel
def slow_copy(out, x, rounds):
    i, total = kl.global_id(0), 0.0
    for _ in range(rounds):
        total = total * 0.5 + x[i]
    out[i] = total / 2


class Producer:
    """Another library's array, which knows only DLPack."""

    def __init__(self, source, place=(1, 0)):
        self.__dlpack__ = source.__dlpack__
        self.__dlpack_device__ = lambda: place


def read_only(values):
    array = np.array(values, np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_an_export_shares_the_view(dev, dtype):
    buffer = dev.zeros((3, 2), dtype)
    array = np.from_dlpack(buffer[1:])
    assert (array.dtype, array.shape) == (np.dtype(dtype), (2, 2))
    array[0, 1] = 1
    assert buffer.numpy().tolist() == [[0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + OTHER_DTYPES)
def test_an_import_shares_the_view(dev, dtype):
    array = np.zeros((3, 2), dtype)
    buffer = rc.from_dlpack(array[1:], dev)
    assert (buffer.dtype, buffer.shape, buffer.device) == (array.dtype, (2, 2), dev)
    buffer[0, 1].fill(1)
    dev.synchronize()
    assert array.tolist() == [[0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("dtype", OTHER_DTYPES)
def test_a_capsule_carries_dtypes_that_numpy_lacks(dev, dtype):
    buffer = dev.zeros(2, dtype)
    shared = rc.from_dlpack(Producer(buffer), dev)
    shared.fill(2)
    assert shared.dtype == dtype
    assert buffer.numpy().tolist() == [2, 2]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays_go_both_ways(dev, shape):
    array = np.full(shape, 1.5)
    back = np.from_dlpack(rc.from_dlpack(array, dev))
    np.testing.assert_array_equal(back, array, strict=True)


def test_an_export_waits_for_queued_work(dev):
    out = dev.zeros(1, np.float32)
    slow_copy.over(1)(out, dev.array([3], np.float32), 2_000_000)
    assert np.from_dlpack(out).tolist() == [3]


def test_an_export_can_copy(dev):
    buffer = dev.array([1, 2])
    array = np.from_dlpack(buffer, copy=True)
    array[0] = 5
    assert (array.tolist(), buffer.numpy().tolist()) == ([5, 2], [1, 2])


def test_an_export_to_another_device_is_refused(dev):
    with pytest.raises(BufferError, match=r"buffer\.to"):
        dev.array([1]).__dlpack__(dl_device=(2, 0))


def test_an_export_keeps_its_buffer_exactly_as_long_as_needed(dev):
    buffer = dev.array([1, 2, 3])
    array, reference = np.from_dlpack(buffer), weakref.ref(buffer)
    buffer.__dlpack__()
    del buffer
    dev.array([7, 8, 9])
    assert array.tolist() == [1, 2, 3]
    del array
    assert reference() is None


def test_an_import_lives_until_its_work_has_run_and_no_longer(dev):
    array, out = np.full(1 << 20, 3, np.float32), dev.zeros(1, np.float32)
    reference = weakref.ref(array)
    slow_copy.over(1)(out, rc.from_dlpack(array, dev), 2_000_000)
    del array
    gc.collect()
    assert out.numpy().tolist() == [3]
    assert reference() is None


@pytest.mark.parametrize(("count", "nbytes"), [(3000, 1), (20, 16 << 20)])
def test_dropped_imports_do_not_pile_up_without_a_wait(dev, count, nbytes):
    references = []
    for _ in range(count):
        array = np.empty(nbytes, np.uint8)
        references.append(weakref.ref(array))
        rc.from_dlpack(array, dev)
    assert sum(reference() is not None for reference in references) < count // 2


def test_memory_shared_with_another_device_is_not_reused_under_it(dev):
    other = rc.device("cpu:1")
    out = other.zeros(1, np.float32)
    slow_copy.over(1)(out, rc.from_dlpack(dev.array([3], "f4"), other), 4_000_000)
    dev.array([-1], "f4")
    assert out.numpy().tolist() == [3]


@pytest.mark.parametrize(
    "write",
    [
        lambda b: b.fill(0),
        lambda b: b[1:].fill(0),
        lambda b: b.view(np.int32).reshape(2, 1).fill(0),
        lambda b: b.copy_from([0, 0]),
        lambda b: b.copy_from(b.device.zeros(2, np.float32)),
        lambda b: slow_copy.over(2)(b, b.device.zeros(2, np.float32), 1),
        lambda b: rc.host_call(lambda a: a.fill(0), b, writes=b),
    ],
)
def test_a_read_only_import_refuses_writes(dev, write):
    array = read_only([1, 2])
    write(dev.zeros(2, np.float32))
    with pytest.raises(rc.ArgumentError, match="read-only"):
        write(rc.from_dlpack(array, dev))
    assert array.tolist() == [1, 2]


def test_a_read_only_import_can_be_read(dev):
    buffer = rc.from_dlpack(read_only([1, 2]), dev)
    out = buffer.to(dev)
    slow_copy.over(2)(out, buffer, 1)
    assert out.numpy().tolist() == [0.5, 1]


def test_a_read_only_import_stays_so_when_exported(dev):
    buffer = rc.from_dlpack(read_only([1, 2]), dev)
    assert not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(rc.ArgumentError, match="read-only"):
        buffer.__dlpack__()


def test_a_producer_from_before_version_1_is_understood(dev):
    array = np.zeros(2)
    old = Producer(array)
    old.__dlpack__ = lambda stream=None: array.__dlpack__()
    rc.from_dlpack(old, dev).copy_from([1, 2])
    dev.synchronize()
    assert array.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros(4)[::2], "strided"),
        (np.zeros((2, 3)).T, "strided"),
        (np.zeros(9, np.uint8)[1:].view(np.int32), "misaligned"),
        (np.zeros(2, ">i4"), "byte order"),
        (np.zeros(2, complex), "not supported"),
        (np.zeros((1,) * 33), "at most 32"),
        ([1, 2], "does not support DLPack"),
        (Producer(np.zeros(2), place=(99, 0)), r"DLPack device \(99, 0\)"),
    ],
)
def test_what_cannot_be_shared_is_refused(source, cause):
    with pytest.raises(rc.ArgumentError, match=cause):
        rc.from_dlpack(source)


def test_an_export_is_refused_while_recording(dev):
    with pytest.raises(rc.CaptureError, match="DLPack"):
        rc.jit(lambda x: np.from_dlpack(x))(dev.zeros(1, np.float32))


def test_an_import_is_refused_while_recording():
    with pytest.raises(rc.CaptureError, match="DLPack"):
        rc.jit(lambda: rc.from_dlpack(np.zeros(4)))()
