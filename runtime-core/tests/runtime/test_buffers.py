"""Making, viewing and copying buffers, on any device."""

import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import runtime_core as rc

DTYPES = [
    np.bool_,
    *[np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64],
    *[np.float16, np.float32, np.float64, ml_dtypes.bfloat16],
    *[ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
    *[ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz],
]
CUBE = np.arange(60, dtype=np.int32).reshape(5, 4, 3)


def assert_holds(buffer, expected):
    assert_array_equal(buffer.numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_keeps_its_bits(dev, dtype):
    raw = np.arange(256, dtype=np.uint8) % (2 if dtype is np.bool_ else np.uint16(256))
    host = raw.astype(np.uint8).view(dtype).reshape(4, -1)
    back = dev.array(host).numpy()
    assert (back.dtype, back.shape) == (host.dtype, host.shape)
    assert back.tobytes() == host.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_zeros_are_zero_in_recycled_memory(dev, dtype):
    dev.empty(37, dtype).fill(1)
    assert dev.zeros(37, dtype).numpy().tobytes() == np.zeros(37, dtype).tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_fill_sets_exactly_the_view(dev, dtype):
    buffer, host = dev.zeros(40, dtype), np.zeros(40, dtype)
    buffer[3:30].fill(3)
    host[3:30] = 3
    assert buffer.numpy().tobytes() == host.tobytes()


@pytest.mark.parametrize("shape", [(), 5, (2, 3), [2, 3], np.array([2, 3]), (3, 0, 2)])
def test_attributes_are_those_of_numpy(dev, shape):
    buffer, host = dev.empty(shape, np.int16), np.empty(shape, np.int16)
    for name in ("shape", "dtype", "ndim", "size", "nbytes"):
        assert getattr(buffer, name) == getattr(host, name)
    assert buffer.device is dev


@pytest.mark.parametrize("like", ["f4", "int8", float, int, bool, ">i4", np.longlong])
def test_a_dtype_is_anything_numpy_takes(dev, like):
    assert dev.empty(1, like).dtype == np.dtype(like).newbyteorder("=")


@pytest.mark.parametrize(
    "like", [complex, object, str, "M8[s]", "i4,i4", "2i4", "nonsense", "(2,", 3]
)
def test_an_unsupported_dtype_lists_the_supported(dev, like):
    with pytest.raises(rc.ArgumentError, match=r"(?s)not a supported dtype.*float32"):
        dev.empty(1, like)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (-1, "negative"),
        ((2, -3), "negative"),
        (2.0, "integer"),
        (True, "integer"),
        (None, "integer"),
        ("3", "integer"),
        (((2, 3),), "integer"),
        ((1,) * 33, "at most 32"),
        ((0, 2**70), "too large"),
        ((2**40, 0, 2**40), "too large"),
    ],
)
def test_a_bad_shape_is_refused(dev, shape, cause):
    with pytest.raises(rc.ArgumentError, match=cause):
        dev.zeros(shape, np.float32)


@pytest.mark.parametrize(
    "host",
    [
        CUBE.T,
        CUBE[::-1, ::2, 1],
        np.broadcast_to(CUBE[0, 0], (4, 3)),
        CUBE.astype(">i4"),
        CUBE.astype(">f8")[:, ::-1],
        np.frombuffer(bytes(range(17)), np.int32, offset=1),
        np.array(2.5),
        np.float16(2.5),
        [[1, 2], [3, 4]],
        [True, False],
        range(3),
        [],
        7,
    ],
)
def test_array_takes_any_layout(dev, host):
    expected = np.array(host)
    assert_holds(dev.array(host), expected.astype(expected.dtype.newbyteorder("=")))


@pytest.mark.parametrize("data", [[1.75, -2.5], CUBE, 2**40])
def test_array_converts_as_numpy_does(dev, data):
    assert_holds(dev.array(data, np.int64), np.array(data, np.int64))


@pytest.mark.parametrize(
    "data", [None, [1, None], "1", ["1.5"], 1j, np.array([1j]), [[1], [1, 2]], {1}]
)
@pytest.mark.parametrize("dtype", [None, np.float32])
def test_what_is_not_real_numbers_is_refused(dev, data, dtype):
    with pytest.raises(rc.ArgumentError, match="hint"):
        dev.array(data, dtype)


@pytest.mark.parametrize("value", [256, -1, float("nan"), None, "1", [1, 2]])
def test_a_bad_fill_is_refused(dev, value):
    buffer = dev.zeros(2, np.uint8)
    with pytest.raises(rc.ArgumentError, match=r"uint8|one number"):
        buffer.fill(value)
    assert buffer.numpy().tolist() == [0, 0]


def test_array_and_numpy_copy(dev):
    host = CUBE.copy()
    buffer = dev.array(host)
    host[:] = -1
    buffer.numpy()[:] = -2
    assert_holds(buffer, CUBE)


@pytest.mark.parametrize(
    "duplicate", [lambda b: b.to(b.device), lambda b: b.device.array(b)]
)
def test_a_copy_on_the_same_device_has_its_own_memory(dev, duplicate):
    original = dev.array(CUBE)
    second = duplicate(original)
    original.fill(0)
    assert_holds(second, CUBE)


def test_array_converts_a_buffer(dev):
    assert_holds(dev.array(dev.array(CUBE), np.float64), CUBE.astype(np.float64))


def test_numpy_functions_read_a_buffer(dev):
    assert_array_equal(np.asarray(dev.array(CUBE)), CUBE, strict=True)
    with pytest.raises(ValueError, match="from_dlpack"):
        np.asarray(dev.array(CUBE), copy=False)


def test_an_empty_buffer_supports_everything(dev):
    buffer = dev.zeros((0, 3), np.float32)
    buffer.copy_from(np.zeros((0, 3), np.float32))
    buffer.copy_from(buffer.to(dev))
    buffer.fill(1)
    assert_holds(buffer[:5].reshape(3, 0).view(np.uint8), np.zeros((3, 0), np.uint8))


@pytest.mark.parametrize(
    "key", [1, -1, np.int8(2), (1, 2), (1, 2, -1), (), ..., (1, ...), np.s_[2, 1:3, :]]
)
def test_an_index_gives_a_view(dev, key):
    buffer, host = dev.array(CUBE), CUBE.copy()
    assert_holds(buffer[key], np.array(host[key]))
    buffer[key].fill(-1)
    host[key] = -1
    assert_holds(buffer, host)


ends = st.none() | st.integers(-7, 7)


@given(ends, ends, ends, ends)
def test_slices_are_clipped_as_in_python(dev, a, b, c, d):
    assert_holds(dev.array(CUBE)[a:b][c:d], CUBE[a:b][c:d])


@pytest.mark.parametrize("key", [np.s_[::2], np.s_[::-1], np.s_[:, 0], np.s_[1:3, 1:2]])
def test_a_strided_view_is_refused_by_name(dev, key):
    with pytest.raises(rc.ArgumentError, match="strided"):
        dev.array(CUBE)[key]


@pytest.mark.parametrize("key", [5, -6, (0, 4), (0, 0, 0, 0), 2**70])
def test_an_index_out_of_range_is_refused(dev, key):
    with pytest.raises(IndexError, match=r"out of range|too many"):
        dev.array(CUBE)[key]


@pytest.mark.parametrize("key", [1.0, True, None, [0, 1], "a", np.s_[0.5:], (..., 0)])
def test_other_kinds_of_index_are_refused(dev, key):
    with pytest.raises(rc.ArgumentError, match="integer"):
        dev.array(CUBE)[key]


def test_assignment_points_to_copy_from(dev):
    with pytest.raises(rc.ArgumentError, match="copy_from"):
        dev.array(CUBE)[0] = 1


def test_iteration_goes_over_the_first_axis(dev):
    buffer = dev.array(CUBE)
    assert len(buffer) == 5
    assert [row.numpy().tolist() for row in buffer] == CUBE.tolist()
    with pytest.raises(TypeError, match="no axes"):
        len(dev.array(1))


@pytest.mark.parametrize("misuse", [bool, pickle.dumps, copy.copy, copy.deepcopy])
def test_what_would_hide_a_transfer_is_refused(dev, misuse):
    with pytest.raises(rc.ArgumentError, match=r"numpy\(\)"):
        misuse(dev.array([1]))


@pytest.mark.parametrize("args", [(60,), (-1,), (6, 10), ((2, -1, 5),), ([60, 1],)])
def test_reshape_gives_a_view(dev, args):
    buffer = dev.zeros(CUBE.shape, np.int32)
    buffer.reshape(*args).copy_from(CUBE.reshape(*args))
    assert_holds(buffer, CUBE)


@pytest.mark.parametrize("shape", [(59,), (7, -1), (-1, -1), (0, -1), (-6, -10), ()])
def test_reshape_refuses_another_size(dev, shape):
    with pytest.raises(rc.ArgumentError, match="shape"):
        dev.array(CUBE).reshape(shape)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_view_shares_the_bytes(dev, dtype):
    host = CUBE.reshape(10, 6)
    buffer = dev.zeros(host.shape, np.int32)
    buffer.view(dtype).copy_from(host.view(dtype))
    assert_holds(buffer, host)


@pytest.mark.parametrize(
    ("key", "cause"), [(np.s_[:3], "whole number"), (0, "whole"), (np.s_[1:5], "align")]
)
def test_view_refuses_partial_and_misaligned_elements(dev, key, cause):
    with pytest.raises(rc.ArgumentError, match=cause):
        dev.zeros(8, np.int32)[key].view(np.int64)


def test_a_view_keeps_its_memory(dev):
    view = dev.array(CUBE)[2]
    gc.collect()
    dev.zeros(CUBE.shape, np.int32)
    assert_holds(view, CUBE[2])


@pytest.mark.parametrize("source", [CUBE.tolist(), CUBE.astype(">i4"), CUBE.copy("F")])
def test_copy_from_takes_host_data(dev, source):
    buffer = dev.empty(CUBE.shape, np.int32)
    buffer.copy_from(source)
    assert_holds(buffer, CUBE)


@pytest.mark.parametrize("upload", [False, True])
@pytest.mark.parametrize(
    ("source", "cause"),
    [(CUBE[:4], "shape"), (CUBE.ravel(), "shape"), (CUBE.astype("f4"), "float32")],
)
def test_copy_from_neither_broadcasts_nor_converts(dev, source, cause, upload):
    buffer = dev.zeros(CUBE.shape, np.int32)
    with pytest.raises(rc.ArgumentError, match=cause):
        buffer.copy_from(dev.array(source) if upload else source)
    assert not buffer.numpy().any()


@pytest.mark.parametrize("length", [10, 1_000_003])
@pytest.mark.parametrize(("to", "source"), [(0, 3), (3, 0), (1, 1)])
def test_an_overlapping_copy_reads_before_it_writes(dev, length, to, source):
    host = np.arange(length + 3, dtype=np.int32)
    buffer = dev.array(host)
    buffer[to : to + length].copy_from(buffer[source : source + length])
    host[to : to + length] = host[source : source + length].copy()
    assert_holds(buffer, host)


def test_large_copies_and_fills_stop_at_their_ends(dev):
    host = np.arange(700_001).astype(np.int16)
    buffer = dev.array(host)
    buffer[1:300_000].fill(258)
    buffer[350_001:-1].copy_from(buffer[:349_999])
    host[1:300_000] = 258
    host[350_001:-1] = host[:349_999]
    assert_holds(buffer, host)


@pytest.mark.parametrize("shape", [2**50, (2**31, 2**31), 2**100])
def test_an_impossible_allocation_leaves_the_device_working(dev, shape):
    before = dev.array(CUBE)
    with pytest.raises(rc.OutOfMemory, match="cannot allocate"):
        dev.empty(shape, np.uint8)
    assert_holds(before.to(dev), CUBE)
