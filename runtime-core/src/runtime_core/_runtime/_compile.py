"""From verified IR to a program on a device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime_core import ir
from runtime_core._runtime._commands import Compiled

if TYPE_CHECKING:
    from runtime_core._runtime._device import Device


def compile_kernel(kernel: ir.Kernel, device: Device) -> Compiled:
    """Check a kernel against the device's limits, add its checks, and compile it."""
    native = device.capabilities.native
    lowered, access, has_record = device._faults.lowerer.lower(kernel)
    prints = any(op.code == "print" for op in kernel.body.walk())
    if prints and "print" not in native:
        device._faults.expect_lines()
    # A driver that does its own checks reports lines, so they are part of its program.
    as_written = "checks" in native
    key = ir.to_text(lowered, locations=True) if as_written else ir.digest(lowered)
    # Two threads may both compile, but only one program is kept.
    program = device._programs.get(key) or device._programs.setdefault(
        key, device._driver.compile(lowered)
    )
    return Compiled(
        kernel.name,
        device,
        program,
        kernel.block,
        kernel.params,
        access,
        has_record,
        prints,
    )
