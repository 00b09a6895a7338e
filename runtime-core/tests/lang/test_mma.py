import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

GPUS = ["sm_75", "sm_80", "sm_89", "gfx1100", "gfx1201", "gfx942", "gfx950", "metal"]


@rc.kernel
def matmul(c, a, b, shape: kl.const = None, tf32: kl.const = False):
    op = kl.find_mma(a.dtype, c.dtype, shape, tf32)
    row, column = kl.group_id(1) * op.m, kl.group_id(0) * op.n
    total = kl.mma_load(op, "c", c, (row, column))
    for k in range(0, a.shape[1], op.k):
        left = kl.mma_load(op, "a", a, (row, k))
        total = kl.mma(op, left, kl.mma_load(op, "b", b, (k, column)), total)
    kl.mma_store(op, c, (row, column), total)


def multiply(device, op, a, b, c):
    out, grid = (
        device.array(c, op.accumulator),
        (rc.cdiv(c.shape[1], op.n), rc.cdiv(len(c), op.m)),
    )
    operands = device.array(a, op.dtype), device.array(b, op.dtype)
    matmul[grid, device.capabilities.subgroup_size](out, *operands, op.shape, op.tf32)
    return out.numpy()


def check_ragged(device, op):
    # Every partial sum of these is exact, even in bfloat16.
    random = np.random.default_rng(0)
    a, b = random.integers(-1, 2, (21, 135)), random.integers(-1, 2, (135, 19))
    c = random.integers(-9, 9, (21, 19))
    actual = multiply(device, op, a, b, c).astype(int)
    np.testing.assert_array_equal(actual, a @ b + c, str(op))


@pytest.mark.parametrize("target", GPUS)
def test_one_source_multiplies_ragged_matrices_with_every_instruction(target):
    device = rc.device(f"emu?target={target}")
    assert device.capabilities.mmas
    for op in device.capabilities.mmas:
        check_ragged(device, op)


@pytest.mark.parametrize(
    "types", ["f4 f4", "f2 f4", "f2 f2", "float8_e5m2 f4", "i1 i4", "f8 f8"]
)
def test_a_device_without_tensor_cores_multiplies_too(each_dev, types):
    check_ragged(each_dev, each_dev.capabilities.find_mma(*types.split()))


def test_the_portable_lowering_has_the_common_shapes(dev):
    check_ragged(dev, dev.capabilities.find_mma("f4", shape=(16, 8, 16)))


@pytest.mark.parametrize("spec", ["cpu", *(f"emu?target={name}" for name in GPUS)])
def test_fragments_are_values_with_positions(spec):
    @rc.kernel
    def scaled_gram(out, x):
        op, part = kl.find_mma(x.dtype), kl.subgroup_id()
        a = kl.mma_load(op, "a", x[part], (0, 0))
        b = kl.mma_load(op, "b", x[part], (0, 0), transpose=True)
        total = kl.mma(op, a, b, kl.mma_fill(op, 1))
        for i in range(len(total)):
            row, column = kl.mma_position(op, "c", i)
            kl.store(
                out[part], (row, column), total[i] * column, gate=max(row, column) < 7
            )

    device = rc.device(spec)
    x = np.random.default_rng(0).integers(-5, 5, (2, 7, 6))
    out = device.empty((2, 7, 7), np.float32)
    scaled_gram[1, 2 * device.capabilities.subgroup_size](out, device.array(x, "f2"))
    np.testing.assert_array_equal(out.numpy(), (x @ x.mT + 1) * np.arange(7))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [("cpu", 1 + 2**-12), ("emu?target=metal", 1 + 2**-12), ("emu?target=sm_80", 1)],
)
def test_float32_loses_bits_only_as_tf32(spec, expected):
    device = rc.device(spec)
    op = device.capabilities.find_mma("f4", tf32=True)
    a, b, c = np.reshape([1 + 2**-12, 1, 0], (3, 1, 1))
    assert multiply(device, op, a, b, c) == expected


@pytest.mark.parametrize(
    ("target", "dtype", "shape", "listed"),
    [
        ("sm_80", "f4", None, "pass tf32=True"),
        ("sm_75", "bfloat16", None, "16x8x8 float16 -> float32"),
        ("gfx942", "float8_e4m3fn", None, "16x16x32 float8_e4m3fnuz -> float32"),
        ("metal", "f2", (16, 8, 16), "8x8x8 float16 -> float32"),
    ],
)
def test_a_missing_instruction_lists_those_on_offer(target, dtype, shape, listed):
    device = rc.device(f"emu?target={target}")
    a = device.zeros((1, 1), dtype)
    with pytest.raises(rc.CompileError, match=listed) as raised:
        matmul[1, 64](device.zeros((1, 1), "f4"), a, a, shape)
    assert "kl.find_mma" in raised.value.location.excerpt()


@pytest.mark.parametrize(
    ("line", "block", "message"),
    [
        ("kl.mma(op, a, b, c)", 48, "all 32 lanes"),
        ("if kl.lane_id(): kl.mma(op, a, b, c)", 32, "only some threads"),
        ("kl.mma(op, a, a, c)", 32, "is a tuple of 4"),
        ("kl.mma(op, c + c, b, c)", 32, "holds float16, not float32"),
        ("kl.mma_load(op, 'a', x.view(kl.bf16), (0, 0))", 32, "not bfloat16"),
        ("kl.mma_load(op, 'd', x, (0, 0))", 32, "no operand 'd'"),
        ("kl.mma_load(op, 'a', x[0], 0)", 32, "two axes"),
        ("kl.mma(a, a, b, c)", 32, "kl.find_mma"),
        ("kl.mma(OTHER, a, a, c + c)", 32, "no matrix instruction 16x16x16"),
    ],
)
def test_a_misused_instruction_is_refused_at_its_line(line, block, message):
    device = rc.device("emu?target=sm_80")
    kernel = rc.kernel_from_source(
        "def k(x):\n    op = kl.find_mma(x.dtype)\n    c = kl.mma_fill(op, 0)\n"
        f"    a, b = (x[0, 0],) * op.a.length, (0,) * op.b.length\n    {line}",
        constants={
            "OTHER": rc.device("emu?target=gfx1201").capabilities.find_mma("f2")
        },
    )
    with pytest.raises(rc.CompileError, match=message) as raised:
        kernel[1, block](device.zeros((1, 1), "f2"))
    assert raised.value.location.line == 5
