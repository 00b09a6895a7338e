"""From a kernel to its entry function, which may choose among versions of it."""

from __future__ import annotations

import math
from dataclasses import replace

from runtime_core import ir
from runtime_core.ir import passes
from runtime_core_hcq.cpu._target import Target
from runtime_core_hcq.cpu.codegen._cost import estimate, is_mostly_checks
from runtime_core_hcq.cpu.codegen._entry import Generated, finish
from runtime_core_hcq.cpu.codegen._function import Action
from runtime_core_hcq.cpu.codegen._group import write_groups, write_test
from runtime_core_hcq.cpu.codegen._lanes import VectorFunction
from runtime_core_hcq.cpu.codegen._prepare import arrange, prepare


def generate(kernel: ir.Kernel, target: Target) -> Generated:
    """LLVM IR for a kernel."""
    kernel = prepare(kernel, target)
    whole = arrange(kernel, target.width)
    packing = whole.packing
    f = VectorFunction(target, packing.width)

    def version(kernel: ir.Kernel, is_rare: bool = False) -> Action:
        return lambda: write_groups(f, kernel, whole.like(kernel), is_rare)

    def choice(test: ir.Kernel, usual: Action, other: Action) -> Action:
        # Apart, the other version costs the usual one no registers.
        return lambda: f.either(
            write_test(f, test),
            usual,
            lambda: f.outlined(other, cold=False),
            likely=True,
        )

    def with_checks_apart(kernel: ir.Kernel) -> Action:
        pays = is_mostly_checks(kernel, whole.strides)
        if not (split := pays and passes.split_checks(kernel)):
            return version(kernel)
        return choice(split[0], version(split[1]), version(kernel, is_rare=True))

    if sides := _unswitch(kernel):
        test, then, otherwise = sides
        choice(test, with_checks_apart(then), version(otherwise))()
    else:
        with_checks_apart(kernel)()
    share = math.prod(kernel.block) / math.prod(whole.kernel.block)
    vectors = share * packing.subgroups * packing.width / target.width
    return finish(f, estimate(whole.kernel, whole.strides, vectors))


def _unswitch(kernel: ir.Kernel) -> tuple[ir.Kernel, ir.Kernel, ir.Kernel] | None:
    """The test and both sides of a kernel that is one branch on a scalar argument.

    `over` makes such a branch for short rows.
    """
    if not kernel.body.ops or kernel.arrays:
        return None
    *before, branch = kernel.body.ops
    if branch.code != "if" or any(op.code not in ir.PURE for op in before):
        return None
    known, tests = set(kernel.params), []
    for op in before:
        if op.code not in ir.POSITIONS and known.issuperset(op.operands):
            known.add(op.result)
            tests.append(op)
    if branch.operands[0] not in known or not all(r.ops for r in branch.regions):
        return None
    then, otherwise = (
        replace(kernel, body=ir.Region((), (*before, *side.ops), ()))
        for side in branch.regions
    )
    test = replace(kernel, body=ir.Region((), tuple(tests), branch.operands))
    return test, then, otherwise
