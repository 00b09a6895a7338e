"""The instructions of the emulator's targets, the portable ones, and mistakes."""

import numpy as np
import pytest

import runtime_core as rc
from runtime_core_conformance.cases.groups import test_mma as cases
from runtime_core_conformance.cases.support import Guarded

GPUS = ["sm_75", "sm_80", "sm_89", "gfx1100", "gfx1201", "gfx942", "gfx950", "metal"]


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize(
    "case",
    [
        cases.test_every_instruction_multiplies_ragged_matrices,
        cases.test_each_subgroups_fragments_are_values_with_positions,
        cases.test_float32_loses_bits_only_as_tf32,
    ],
)
def test_one_source_works_on_every_target(case, target):
    device = rc.device(f"emu?target={target}")
    assert device.capabilities.native_mmas
    case(device, Guarded(device))


@pytest.mark.parametrize("types", ["f2 f2", "float8_e5m2 f4", "f8 f8"])
def test_the_portable_lowering_has_the_rarer_types(each_dev, types):
    op = each_dev.capabilities.find_mma(*types.split())
    cases.check_ragged(Guarded(each_dev), op)


def test_the_portable_lowering_has_the_common_shapes(dev):
    op = dev.capabilities.find_mma("f4", shape=(16, 8, 16))
    cases.check_ragged(Guarded(dev), op)


@pytest.mark.parametrize(("target", "expected"), [("metal", 1 + 2**-12), ("sm_80", 1)])
def test_tf32_is_preferred_only_where_there_is_one(target, expected):
    device = rc.device(f"emu?target={target}")
    op = device.capabilities.find_mma("f4", tf32=True)
    a, b, c = np.reshape([1 + 2**-12, 1, 0], (3, 1, 1))
    assert cases.multiply(Guarded(device), op, a, b, c) == expected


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
        cases.matmul[1, 64](device.zeros((1, 1), "f4"), a, a, shape)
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
