"""What a launch accepts, and that it refuses the rest before anything runs."""

import enum

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import runtime_core as rc
import runtime_core.lang as kl


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


@rc.kernel
def put(out, value):
    out[0] = value


@rc.kernel
def put_typed(out, wide: kl.i64 = 0, byte: kl.u8 = 0, *, scale: kl.const = 1):
    out[0] = (wide + byte) * scale


@rc.kernel
def count(out):
    kl.atomic_add(out, 0, 1)


@rc.kernel
def through_shared(out, nbytes: kl.const):
    tile = kl.shared(nbytes, kl.u8)
    tile[out[0]] = 7
    kl.barrier()
    out[0] = tile[0]


class Colour(enum.IntEnum):
    RED = 3


@pytest.fixture
def refuses(dev):
    """Check a bad launch after a good one, which sets up the fast path."""

    def check(launch, cause):
        out, x = dev.zeros(4, np.int32), dev.array([1, 2, 3, 4], np.int32)
        add[1, 4](out, x, 0)
        add.over(4)(out, x, 0)
        out.fill(0)
        with pytest.raises(rc.ArgumentError, match=cause):
            launch(out, x)
        assert out.numpy().tolist() == [0, 0, 0, 0]
        add[1, 4](out, x, 1)
        assert out.numpy().tolist() == [2, 3, 4, 5]

    return check


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (lambda out, x: add[1, 4](out, x), "takes 3 arguments"),
        (lambda out, x: add[1, 4](out, x, 1, 2), "takes 3 arguments"),
        (lambda out, x: add[1, 4](out, x, b=1), "takes 3 arguments"),
        (lambda out, x: add[1, 4](out, x, 1, b=1), "'b'"),
        (lambda out, x: add[1, 4](out, x, 1, a=1), "multiple values"),
        (lambda out, x: add[0, 4](out, x), "takes 3 arguments"),
        (lambda out, x: add(out, x, 1), r"add\[groups, threads\]"),
    ],
)
def test_a_wrong_call_is_refused(refuses, launch, cause):
    refuses(launch, cause)


@pytest.mark.parametrize(
    "value", [None, "1", 1j, np.complex64(1), np.str_("1"), (1,), np.int32]
)
def test_what_is_no_number_is_refused_by_name(refuses, value):
    refuses(lambda out, x: add[1, 4](out, x, value), "'a' cannot be")


@pytest.mark.parametrize("value", [np.ones(4, np.int32), [1, 2, 3, 4]])
def test_a_host_array_is_refused_with_the_way_to_upload(refuses, value):
    refuses(lambda out, x: add[1, 4](out, value, 1), r"device\.array")


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 2**64])
def test_an_int_beyond_int32_names_the_wider_type(refuses, value):
    refuses(lambda out, x: add[1, 4](out, x, value), r"kl\.i64")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"byte": 256}, "uint8"),
        ({"byte": np.int8(-1)}, "uint8"),
        ({"wide": 2**63}, "int64"),
        ({"wide": 1.0}, "float"),
        ({"scale": [1]}, "kl.const"),
    ],
)
def test_an_annotation_limits_its_argument(refuses, keywords, cause):
    refuses(lambda out, x: put_typed[1, 1](out, **keywords), cause)


def test_a_buffer_is_refused_for_a_number_or_a_constant(refuses):
    refuses(lambda out, x: put_typed[1, 1](out, x), "'wide' cannot be a Buffer")
    refuses(lambda out, x: put_typed[1, 1](out, scale=x), "cannot be a Buffer")


def test_buffers_on_two_devices_are_refused(refuses):
    refuses(lambda out, x: add[1, 4](out, x.to("cpu:1"), 1), "'x' is on cpu:1")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (4, "grid and a block"),
        ((1, 2, 2), "grid and a block"),
        ((-1, 4), "negative"),
        (((1, -1), 4), "negative"),
        ((1.0, 4), "cdiv"),
        ((True, 4), "integer"),
        ((None, 4), "integer"),
        (((), 4), "1 to 3"),
        (((1, 1, 1, 1), 4), "1 to 3"),
        ((2**29, 4), "int32"),
        (((1, 2**31), 4), "int32"),
        (((2**28,) * 3, 4), "int32"),
        ((1, 0), "at least 1"),
        ((1, (4, -1)), "at least 1"),
        ((1, 4.0), "integer"),
        ((1, (1, 1, 1, 4)), "1 to 3"),
        ((1, (256, 256)), "smaller block"),
    ],
)
def test_a_bad_grid_or_block_is_refused(refuses, config, cause):
    refuses(lambda out, x: add[config](out, x, 1), cause)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [(-1, "negative"), (4.0, "integer"), ((1, 1, 1, 4), "3 axes"), (2**31, "int32")],
)
def test_a_bad_shape_for_over_is_refused(refuses, shape, cause):
    refuses(lambda out, x: add.over(shape)(out, x, 1), cause)


def test_the_largest_block_runs_and_the_next_is_refused(dev):
    out, most = dev.zeros(1, np.int32), dev.capabilities.max_block_size
    count[1, most](out)
    with pytest.raises(rc.ArgumentError, match=f"allows {most}"):
        count[1, most + 1](out)
    assert out.numpy()[0] == most


def test_all_shared_memory_is_usable_and_no_more(dev):
    out, most = dev.zeros(1, np.int32), dev.capabilities.max_shared_nbytes
    with pytest.raises(rc.CompileError, match=f"{most + 1:,} bytes of shared memory"):
        through_shared[1, 1](out, most + 1)
    assert out.numpy()[0] == 0
    through_shared[1, 1](out, most)
    assert out.numpy()[0] == 7


@pytest.mark.parametrize(
    ("grid", "block"),
    [(3, 5), ((2, 3), [5]), (np.int64(2), (np.int8(2), 1, 3)), (0, 5), ((2, 0), 5)],
)
def test_a_launch_runs_every_thread_once(dev, grid, block):
    out = dev.zeros(1, np.int32)
    for _ in range(2):
        count[grid, block](out)
    assert out.numpy()[0] == 2 * np.prod(grid) * np.prod(block)


@pytest.mark.parametrize("shape", [(), 1, 37, (3, 37), (2, 3, 5), 0, (0, 4), (4, 0, 2)])
def test_over_runs_every_thread_once(dev, shape):
    out = dev.zeros(1, np.int32)
    for _ in range(2):
        count.over(shape)(out)
    assert out.numpy()[0] == 2 * np.prod(shape)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *[(2**31 - 1, np.int64), (-(2**31), np.int64), (True, np.int64)],
        *[(Colour.RED, np.int64), (np.True_, np.int64), (np.int8(-5), np.int64)],
        *[(np.uint64(2**64 - 1), np.uint64), (0.1, np.float32), (0.1, np.float64)],
        *[(np.float32(0.1), np.float64), (np.float16(0.1), np.float64)],
        (ml_dtypes.bfloat16(0.1), np.float64),
        (ml_dtypes.float8_e5m2(0.1), np.float32),
    ],
)
def test_a_number_arrives_unchanged_in_every_launch(dev, value, dtype):
    for _ in range(2):
        out = dev.zeros(1, dtype)
        put[1, 1](out, value)
        assert out.numpy()[0] == dtype(value)


def test_keywords_and_defaults_bind_as_in_python(dev):
    out = dev.zeros(3, np.int64)
    put_typed[1, 1](out[0:], 2**40)
    put_typed[1, 1](byte=255, out=out[1:], scale=2)
    put_typed[1, 1](out[2:], 1, 2, scale=-1)
    assert out.numpy().tolist() == [2**40, 510, -3]


def test_a_kept_launcher_follows_its_arguments(dev):
    launch = add[1, 4]
    for dtype, a in [("i4", 1), ("i4", 2), ("f4", 0.5), ("f4", 3), ("i4", 4)]:
        host = np.arange(4, dtype=dtype)
        out = dev.empty(4, dtype)
        launch(out, dev.array(host), a)
        assert_array_equal(out.numpy(), host + a)


def test_arguments_may_alias_and_start_at_any_element(dev):
    host = np.arange(70, dtype=np.int8)
    buffer = dev.array(host)
    add.over(65)(buffer[3:68], buffer[3:68], 1)
    host[3:68] += 1
    assert_array_equal(buffer.numpy(), host)
