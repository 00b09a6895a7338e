"""From verified IR to a program on a device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime_core import ir
from runtime_core._errors import CompileError
from runtime_core._runtime._commands import Compiled
from runtime_core.backend import Capabilities
from runtime_core.ir import passes

if TYPE_CHECKING:
    from runtime_core._runtime._device import Device


def compile_kernel(kernel: ir.Kernel, device: Device) -> Compiled:
    """Check a kernel against the device's limits, add its checks, and compile it."""
    capabilities = device.capabilities
    _check_limits(kernel, capabilities, device.name)
    simple = passes.simplify(kernel)
    lowered, sites = passes.insert_checks(simple)
    if sites and not capabilities.fault_op:
        lowered = passes.expand_faults(lowered)
    device._faults.sites.update(sites)
    key = ir.digest(lowered)
    # Two threads may both compile, but only one program is kept.
    program = device._programs.get(key) or device._programs.setdefault(
        key, device._driver.compile(lowered)
    )
    access = ir.find_access(simple)
    return Compiled(
        kernel.name, device, program, kernel.block, kernel.params, access, bool(sites)
    )


def _check_limits(kernel: ir.Kernel, capabilities: Capabilities, device: str) -> None:
    ops = list(kernel.body.walk())
    for space, limit, whose in [
        ("shared", capabilities.max_shared_nbytes, "group"),
        ("local", capabilities.max_local_nbytes, "thread"),
    ]:
        arrays = [array for array in kernel.arrays if array.space == space]
        if (total := sum(array.nbytes for array in arrays)) > limit:
            largest = max(arrays, key=lambda array: array.nbytes)
            raise CompileError(
                f"kernel {kernel.name!r} needs {total:,} bytes of {space} memory, and "
                f"{device} has {limit:,} for each {whose}",
                at=next((op.location for op in ops if op.array is largest), None),
                hint=f"shrink {largest.name}{list(largest.shape)}, or use a buffer",
            )
    for op in ops:
        for value in (*op.operands, *op.results):
            if value.dtype not in capabilities.dtypes:
                raise CompileError(
                    f"{device} cannot compute in {value.dtype}",
                    at=op.location,
                    hint="use a type from device.capabilities.dtypes",
                )
