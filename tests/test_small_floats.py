"""The passes for a device without 8- and 16-bit floats."""

import pytest

from runtime_core import ir
from runtime_core.ir.passes import expand_float_atomics, widen_small_floats


@pytest.mark.parametrize("dtype", sorted(ir.SMALL_FLOATS, key=str), ids=str)
def test_widening_leaves_small_floats_opaque(dtype):
    b = ir.Builder("everything", 32)
    array, x, zero = b.buffer("array", dtype), b.scalar("x", dtype), b.const(0, int)
    for code in ("neg", "exp", "subgroup_sum", "group_max", "group_broadcast"):
        b.op(code, x)
    b.op("select", b.op("lt", x, b.const(1, dtype)), b.op("fma", x, x, x), x)
    for other in ir.DTYPES:
        b.cast(b.cast(x, other), dtype)
    for code in ("atomic_add", "atomic_min", "atomic_max"):
        b.atomic(code, array, [zero], x)

    kernel = widen_small_floats(expand_float_atomics(b.finish()))

    ir.verify(kernel)
    users = {
        op.code
        for op in kernel.body.walk()
        if any(value.dtype in ir.SMALL_FLOATS for value in op.operands)
    }
    assert users == {"bitcast", "select", "group_broadcast", "atomic_cas", "while"}
