"""From verified IR to a program on a device."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from runtime_core import ir
from runtime_core._errors import CompileError
from runtime_core._runtime._commands import Compiled
from runtime_core.backend import Capabilities
from runtime_core.ir import passes
from runtime_core.ir._mma import lacking
from runtime_core.ir.passes._record import expand_prints, new_record

if TYPE_CHECKING:
    from runtime_core._runtime._device import Device

_EXPANSIONS = {
    "tables": passes.expand_tables,
    "views": passes.expand_views,
    "vectors": passes.expand_vectors,
}


def compile_kernel(kernel: ir.Kernel, device: Device) -> Compiled:
    """Check a kernel against the device's limits, add its checks, and compile it."""
    capabilities = device.capabilities
    _check_arrays(kernel, capabilities, device.name)
    for op in kernel.body.walk():
        _check_op(op, kernel, capabilities, device.name)
    # A driver that does its own checks gets the kernel as written, and reports lines.
    as_written = "checks" in capabilities.native
    simple = kernel if as_written else passes.simplify(kernel)
    lowered = _lower(simple, device)
    key = ir.to_text(lowered, locations=True) if as_written else ir.digest(lowered)
    # Two threads may both compile, but only one program is kept.
    program = device._programs.get(key) or device._programs.setdefault(
        key, device._driver.compile(lowered)
    )
    access, has_record = ir.find_access(simple), lowered.params != kernel.params
    return Compiled(
        kernel.name, device, program, kernel.block, kernel.params, access, has_record
    )


def _lower(kernel: ir.Kernel, device: Device) -> ir.Kernel:
    """Replace what the driver does not take."""
    native, own = device.capabilities.native, len(kernel.params)
    if "checks" in native:
        kernel = replace(kernel, params=(*kernel.params, new_record()))
    else:
        kernel, sites = passes.insert_checks(kernel)
        device._faults.sites.update(sites)
        if sites and "faults" not in native:
            kernel = passes.expand_faults(kernel)
    if "print" not in native and any(op.code == "print" for op in kernel.body.walk()):
        record = kernel.params[own] if kernel.params[own:] else new_record()
        assert isinstance(record, ir.Array)
        kernel, lines = expand_prints(kernel, record)
        device._faults.expect_lines(lines)
    for feature, expand in _EXPANSIONS.items():
        if feature not in native:
            kernel = expand(kernel)
    return kernel if device.capabilities.native_mmas else passes.expand_mma(kernel)


def _check_arrays(kernel: ir.Kernel, capabilities: Capabilities, device: str) -> None:
    for space, limit, whose in [
        ("shared", capabilities.max_shared_nbytes, "group"),
        ("local", capabilities.max_local_nbytes, "thread"),
        ("constant", capabilities.max_constant_nbytes, "kernel"),
    ]:
        arrays = [array for array in kernel.arrays if array.space == space]
        if (total := sum(array.nbytes for array in arrays)) > limit:
            largest = max(arrays, key=lambda array: array.nbytes)
            uses = (op.location for op in kernel.body.walk() if op.array is largest)
            raise CompileError(
                f"kernel {kernel.name!r} needs {total:,} bytes of {space} memory, and "
                f"{device} has {limit:,} for each {whose}",
                at=next(uses, None),
                hint=f"shrink {largest.name}{list(largest.shape)}, or use a buffer",
            )


def _check_op(
    op: ir.Op, kernel: ir.Kernel, capabilities: Capabilities, device: str
) -> None:
    for value in (*op.operands, *op.results):
        if value.dtype not in capabilities.dtypes:
            raise CompileError(
                f"{device} cannot compute in {value.dtype}",
                at=op.location,
                hint="use a type from device.capabilities.dtypes",
            )
    if (
        op.code == "call" or op.code in ir.POINTERS
    ) and not capabilities.external_calls:
        raise CompileError(
            f"{device} cannot call external functions",
            at=op.location,
            hint="write the function with @rc.function, or use a device that has "
            "capabilities.external_calls",
        )
    is_wide_atomic = op.code in ir.ATOMICS and op.element.itemsize == 8
    prints = op.code == "print" and "print" not in capabilities.native
    if (is_wide_atomic or prints) and not capabilities.atomics64:
        raise CompileError(
            f"{device} has no 64-bit atomics" + ", which print() needs" * prints,
            at=op.location,
            hint="use a narrower type, or a device that has capabilities.atomics64",
        )
    if isinstance(mma := op.attribute, ir.Mma):
        if mma not in capabilities.mmas:
            error = lacking(f"{mma} with this layout", capabilities.mmas)
            error.location = op.location
            raise error
        if math.prod(kernel.block) % mma.c.lanes:
            raise CompileError(
                f"mma() needs all {mma.c.lanes} lanes of a subgroup on {device}, and "
                f"the block is {kernel.block}",
                at=op.location,
                hint="make the block a multiple of device.capabilities.subgroup_size",
            )
