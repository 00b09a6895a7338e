"""From a kernel to its entry function."""

from __future__ import annotations

import math

from runtime_core import ir
from runtime_core.ir import passes
from runtime_core_hcq.cpu._target import Target
from runtime_core_hcq.cpu.codegen._cost import estimate_ns, is_mostly_checks
from runtime_core_hcq.cpu.codegen._entry import Generated, finish
from runtime_core_hcq.cpu.codegen._function import Ref
from runtime_core_hcq.cpu.codegen._group import write_groups, write_test
from runtime_core_hcq.cpu.codegen._lanes import VectorFunction
from runtime_core_hcq.cpu.codegen._prepare import Arrangement, arrange, prepare


def generate(kernel: ir.Kernel, target: Target) -> Generated:
    """LLVM IR for a kernel."""
    kernel = prepare(kernel, target)
    arranged = arrange(kernel, target.width)
    packing = arranged.packing
    f = VectorFunction(target, packing.width)

    def write(kernel: ir.Kernel, arranged: Arrangement) -> list[Ref]:
        write_groups(f, kernel, arranged)
        return []

    if is_mostly_checks(kernel, arranged.strides) and (
        split := passes.split_checks(kernel)
    ):
        test, unchecked = split
        f.either(
            write_test(f, test),
            lambda: write(unchecked, arranged.like(unchecked)),
            # Apart, its calls cost the other version no registers.
            lambda: f.outlined(lambda: write(kernel, arranged), cold=False),
            likely=True,
        )
    else:
        write(kernel, arranged)
    share = math.prod(kernel.block) / math.prod(arranged.kernel.block)
    vectors = share * packing.subgroups * packing.width / target.width
    return finish(f, estimate_ns(arranged.kernel, arranged.strides, vectors))
