import numpy as np
import pytest

from runtime_core import ir


@pytest.fixture
def sample():
    """out[g] = group g's sum of `scale * x[i]` for i < n, halved until below 100."""
    b = ir.Builder("sums", block=4)
    out, x = b.buffer("out", "f4"), b.buffer("x", "f4")
    n, scale = b.scalar("n", "i4"), b.scalar("scale", "f4")
    tile = b.array("tile", "f4", [4], "shared")
    t, four = b.position("local_id", 0), b.const(4, "i4")
    b.location = ir.Location("sums.py", 3, 4)
    b.assert_(b.op("lt", scale, b.const(float("inf"), "f4")), "scale is finite")

    def add(i, total):
        return [b.op("fma", scale, b.load(x, [i]), total)]

    (part,) = b.for_(t, n, four, add, [b.const(-0.0, "f4")])
    b.store(tile, [t], part)
    b.barrier()
    total = b.op("group_sum", b.load(tile, [t]))

    def is_large(value):
        return b.op("le", b.const(100, "f4"), value)

    def halve(value):
        half = b.op("mul", value, b.const(0.5, "f4"))
        return [is_large(half), half]

    (total,) = b.while_(is_large(total), halve, [total])
    b.if_(
        b.op("eq", t, b.const(0, "i4")),
        lambda: b.store(out, [b.position("group_id", 0)], total),
    )
    return b.finish()


@pytest.fixture
def extras():
    """Every op and field that `sample` lacks. `out` gets 8 x 2 x 3 and strlen(text)."""
    b = ir.Builder("extras", block=32)
    out, text = b.buffer("out", "f4"), b.buffer("text", "u1")
    table, zero = b.table("table", np.array([2, 3], "f4").view("u8")), b.const(0, "i4")
    two, three = b.load_vector(table, [zero], 2, view="f4")
    op = ir.portable_mmas(32)[0]
    fragments = [two] * op.a.length, [three] * op.b.length
    total, _ = b.mma(op, *fragments, [b.const(0, "f4")] * op.c.length)

    def finish():
        start = b.pointer(text, [zero], writes=False)
        (length,) = b.call("strlen", [start], "u8", pointers=[start])
        b.store(out, [zero], total, b.cast(length, "f4"))
        b.print("{:.1f}\n", total)

    b.if_(b.op("eq", b.position("local_id", 0), zero), finish)
    return b.finish()
