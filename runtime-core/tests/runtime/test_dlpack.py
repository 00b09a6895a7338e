"""What the core refuses to share through DLPack, and when it lets go."""

import weakref

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl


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


def test_an_export_to_another_device_is_refused(dev):
    with pytest.raises(BufferError, match=r"buffer\.to"):
        dev.array([1]).__dlpack__(dl_device=(2, 0))


def test_a_refused_import_names_the_device():
    for device in ["emu", rc.device("emu")]:
        with pytest.raises(BufferError, match=r"^emu:0 cannot use the memory"):
            rc.from_dlpack(np.zeros(2), device)


@pytest.mark.parametrize(("count", "nbytes"), [(3000, 1), (20, 16 << 20)])
def test_dropped_imports_do_not_pile_up_without_a_wait(dev, count, nbytes):
    references = []
    for _ in range(count):
        array = np.empty(nbytes, np.uint8)
        references.append(weakref.ref(array))
        rc.from_dlpack(array, dev)
    assert sum(reference() is not None for reference in references) < count // 2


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
