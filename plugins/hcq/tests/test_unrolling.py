"""Which loops are written out."""

import numpy as np
import pytest

import runtime_core as rc
from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission import _loops

SOURCE = """
def tile(out, x):
    sums = kl.local(16, kl.f32)
    for j in range(16):
        sums[j] = x[j]
    for j in range(16):
        out[j] = {}
"""


@pytest.mark.parametrize(("term", "rolled"), [("sums[j]", 0), ("x[j]", 1)])
def test_a_long_loop_is_unrolled_only_to_keep_a_local_array_in_registers(
    dev, monkeypatch, tmp_path, term, rolled
):
    trips, decide = {}, _loops.unrolled_trips

    def spy(op: ir.Op, ranges):
        return trips.setdefault(op.location.line, decide(op, ranges))

    monkeypatch.setattr(_loops, "unrolled_trips", spy)
    monkeypatch.setenv("RUNTIME_CORE_CACHE", str(tmp_path))
    out, x = dev.zeros(16), np.arange(16, dtype="f4")
    rc.kernel_from_source(SOURCE.format(term + " + 1" * 60))[1, 1](out, dev.array(x))
    assert out.numpy().tolist() == (x + 60).tolist()
    assert [*trips.values()].count(None) == rolled
