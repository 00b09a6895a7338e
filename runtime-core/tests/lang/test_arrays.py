"""Gates, vectors, views, tables and images: natively, and through the core's passes."""

from dataclasses import replace

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

SQUARES = kl.table(np.arange(20).reshape(4, 5) ** 2, np.int16)
WEIGHTS = (0.25, 0.5, 0.125)


@pytest.fixture(scope="module", params=["cpu", "cpu?target=sse2", "emu", "expanded"])
def device(request):
    if request.param != "expanded":
        try:
            return rc.device(request.param)
        except rc.DeviceUnavailable as error:
            pytest.skip(error.message)
    device = rc.device("emu:77?sanitize=off")
    device._driver.capabilities = replace(device.capabilities, native=frozenset())
    return device


def noise(shape, dtype):
    """Random bytes that are no NaN in any float type."""
    nbytes = np.prod(shape) * np.dtype(dtype).itemsize
    data = np.random.default_rng(0).integers(0, 120, nbytes, np.uint8)
    return data.view(dtype).reshape(shape)


def test_a_gated_load_reads_nothing_and_gives_its_default(device):
    @rc.kernel
    def pad(out, x):
        i = kl.global_id(0)
        out[i] = kl.load(x, i - 2, gate=0 <= i - 2 < len(x), default=-i)

    out = device.empty(7, np.float32)
    pad.over(7)(out, device.array([5, 6, 7], np.float32))
    assert out.numpy().tolist() == [0, -1, 5, 6, 7, -5, -6]


def test_a_gated_store_writes_nothing(device):
    @rc.kernel
    def mark(out):
        i = kl.global_id(0)
        kl.store(out, i, i + 1, gate=i < len(out) and i % 2)

    out = device.zeros(4, np.int32)
    mark.over(40)(out)
    assert out.numpy().tolist() == [0, 2, 0, 4]


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "i8"])
def test_a_vector_is_consecutive_elements_at_any_alignment(device, dtype):
    @rc.kernel
    def reverse_threes(out, x):
        row, at = kl.global_id(0), 3 * kl.global_id(1) + 1
        a, b, c = kl.load(x, (row, at), width=3)
        kl.store(out[row], at - 1, (c, b, a))

    x = np.random.default_rng(0).integers(0, 3, (2, 61)).astype(dtype)
    out = device.empty((2, 60), dtype)
    reverse_threes.over((2, 20))(out, device.array(x))
    expected = x[:, 1:].reshape(2, 20, 3)[..., ::-1].reshape(2, 60)
    np.testing.assert_array_equal(out.numpy(), expected)


@pytest.mark.parametrize("space", ["a", "kl.shared(6, kl.i32)", "kl.local(6, kl.i32)"])
def test_a_vector_that_sticks_out_faults_as_a_whole(device, space):
    kernel = rc.kernel_from_source(
        f"def k(out, a, at):\n    s = {space}\n"
        "    kl.store(s, 0, (1, 2, 3, 4, 5, 6))\n    kl.store(s, at, (7, 8, 9))\n"
        "    kl.store(out, 0, kl.load(s, 0, width=6) + kl.load(s, at, width=3))"
    )
    out, a = device.empty(9, np.int32), device.empty(6, np.int32)
    kernel[1, 1](out, a, 3)
    assert out.numpy().tolist() == [1, 2, 3, 7, 8, 9, 7, 8, 9]
    kernel[1, 1](out, a, 4)
    with pytest.raises(rc.KernelFault, match="index 4 is out of range in a 3-wide"):
        device.synchronize()
    assert out.numpy().tolist() == [1, 2, 3, 4, 5, 6, 0, 0, 0]


@rc.kernel
def read_as(out, x):
    row, i = kl.global_id(0), kl.global_id(1)
    assert x.view(out.dtype).shape[1] == out.shape[1]
    out[row, i] = x.view(out.dtype)[row, i]


@rc.kernel
def write_as(out, x):
    row, i = kl.global_id(0), kl.global_id(1)
    out[row].view(x.dtype)[i] = x[row, i]


@pytest.mark.parametrize(
    ("own", "other"),
    [("f4", "u1"), ("u1", "f4"), ("f2", "i8"), ("f8", "f2"), ("i4", "f4")],
)
def test_a_view_has_the_bytes_of_each_row(device, own, other):
    # The rows are not aligned to a wider view, and have a tail that it leaves out.
    x = noise((4, 83), own)
    nbytes = x[0].nbytes - x[0].nbytes % np.dtype(other).itemsize
    expected = x[1:].view("u1")[:, :nbytes].copy().view(other)
    out = device.empty(expected.shape, other)
    read_as.over(out.shape)(out, device.array(x)[1:])
    np.testing.assert_array_equal(out.numpy(), expected)

    back = device.zeros(x.shape, own)
    write_as.over(out.shape)(back[1:], out)
    x[0] = x.view("u1")[:, nbytes:] = 0
    np.testing.assert_array_equal(back.numpy(), x)


@pytest.mark.parametrize("space", [kl.shared, kl.local])
def test_shared_and_local_arrays_have_views(device, space):
    @rc.kernel
    def swap_bytes(a):
        t, words = kl.local_id(0), space((20, 1), kl.u32)
        words[t, 0] = a[t]
        kl.store(words[t].view(kl.u8), 0, kl.load(words.view(kl.u8), (t, 0), 4)[::-1])
        a[t] = words.view(kl.i32)[t, 0]

    x = noise(20, "u4")
    a = device.array(x)
    swap_bytes[1, 20](a)
    np.testing.assert_array_equal(a.numpy(), x.byteswap())


def test_a_view_is_checked_against_its_own_length(device):
    @rc.kernel
    def poke(a):
        a.view(kl.u32)[kl.global_id(0)] = 0x01010101

    a = device.zeros(12, np.uint8)
    poke.over(3)(a[:11])
    with pytest.raises(rc.KernelFault) as raised:
        device.synchronize()
    assert (raised.value.index, raised.value.shape) == ((2,), (2,))
    assert a.numpy().tolist() == [1] * 8 + [0] * 4


def test_atomics_work_on_a_view_that_is_not_wider(device):
    @rc.kernel
    def tally(a):
        i = kl.global_id(0)
        kl.atomic_add(a.view(kl.u8), i % 4, i % 4 + 1)
        kl.atomic_max(a.view(kl.f32), 1, i)
        kl.atomic_cas(a.view(kl.u16), 5, 0, 9)

    a = device.zeros(3, np.uint32)
    tally.over(100)(a)
    result = a.numpy()
    assert result.view("u1")[:4].tolist() == [25, 50, 75, 100]
    assert (result.view("f4")[1], result[2]) == (99, 9 << 16)


def test_a_table_is_read_like_an_array(device):
    @rc.kernel
    def look_up(out):
        i, total = kl.global_id(0), 0.0
        for k in range(len(SQUARES)):
            total += SQUARES[k, i % 5] * kl.table((1, 0, 0, -1), kl.i8)[k]
        out[i] = total + kl.load(SQUARES[1], 2, 2)[1] + SQUARES.view(kl.u8)[3, 9]

    out = device.empty(18, np.int32)
    look_up.over(18)(out)
    expected = [(i % 5) ** 2 - (15 + i % 5) ** 2 + 64 + 361 // 256 for i in range(18)]
    assert out.numpy().tolist() == expected


@pytest.mark.parametrize("dtype", ["?", "u8", "bfloat16", "f8"])
def test_a_table_keeps_its_bits(device, dtype):
    @rc.kernel
    def copy(out, table: kl.const):
        out[kl.global_id(0)] = table[kl.global_id(0)]

    for values in ([-0.0, 1, 0, 3], [2, np.nan, -1, 0]):
        with np.errstate(all="ignore"):
            expected = np.array(values).astype(dtype)
        out = device.empty(4, dtype)
        copy.over(4)(out, kl.table(expected))
        assert out.numpy().tobytes() == expected.tobytes()


def test_a_table_is_a_copy():
    values = np.zeros(2)
    table = kl.table(values)
    values[0] = 1
    assert table[0] == 0


@pytest.mark.parametrize("items", ["WEIGHTS", "(i * 0 + 0.25, 0.5, 0.125)"])
def test_a_tuple_takes_a_run_time_index_with_a_check(device, items):
    kernel = rc.kernel_from_source(
        f"def k(out):\n    i = kl.global_id(0)\n    out[i] = {items}[i]",
        constants={"WEIGHTS": WEIGHTS},
    )
    out = device.empty(4, np.float32)
    kernel.over(3)(out)
    device.synchronize()
    kernel.over(4)(out)
    with pytest.raises(rc.KernelFault):
        device.synchronize()
    assert out.numpy().tolist() == [*WEIGHTS, 0]


@rc.kernel
def blur(out, image):
    y, x = kl.global_id(0), kl.global_id(1)
    r = g = b = a = 0
    for k in range(9):
        p = kl.image_load(image, (y + k // 3 - 1, x + k % 3 - 1))
        r, g, b, a = r + p[0], g + p[1], b + p[2], a + p[3]
    kl.image_store(out, (y, x), (r, g, b, a))


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1"])
def test_a_read_outside_an_image_gives_zeros(device, dtype):
    image = np.random.default_rng(0).integers(0, 20, (5, 19, 4)).astype(dtype)
    out = device.empty(image.shape, dtype)
    blur.over((5, 19))(out, device.array(image))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    expected = sum(padded[y : y + 5, x : x + 19] for y in range(3) for x in range(3))
    np.testing.assert_array_equal(out.numpy(), expected)


@pytest.mark.parametrize(
    ("out", "image", "message"),
    [((2, 1, 4), (2, 2, 4), "store of 'out'"), ((2, 2, 4), (2, 2, 5), "four channels")],
)
def test_a_write_outside_or_another_channel_count_faults(device, out, image, message):
    blur.over((2, 2))(device.zeros(out, "f4"), device.zeros(image, "f4"))
    with pytest.raises(rc.KernelFault, match=message):
        device.synchronize()
