"""Finds out which bytes a launch writes, since only those stop being damaged.

The kernel is compiled again with a *shadow* for each damaged argument: a buffer of the
same shape, in which it marks every element that it stores.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from runtime_core import backend, ir
from runtime_core.backend import View
from runtime_core_remote._server._device import Device

# Repeated, this byte is an ordinary number in every dtype, so no device alters it.
_MARK = b"\x3c"


class _Shadower(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, positions: Sequence[int]) -> None:
        super().__init__(kernel)
        arrays: list[Any] = [kernel.params[i] for i in positions]
        self._shadows = {array: replace(array) for array in arrays}
        self.b.params += self._shadows.values()

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        results = self.copy(op, operands)
        if op.code == "store" and (shadow := self._shadows.get(op.target)):
            dtype = op.element
            mark = np.frombuffer(_MARK * dtype.itemsize, dtype).item()
            marks = [self.b.const(mark, dtype)] * op.width
            self.b.store(shadow, operands[: shadow.rank], *marks, view=dtype)
        return results


class ShadowedProgram(NamedTuple):
    """A kernel that repairs what it stores in its arguments at `positions`."""

    device: Device
    compiled: backend.Program
    positions: Sequence[int]
    param_count: int

    @staticmethod
    def of(
        kernel: ir.Kernel, positions: Sequence[int], device: Device
    ) -> ShadowedProgram:
        lowered = device.lowerer.lower(_Shadower(kernel, positions).run())
        compiled = device.driver.compile(lowered.kernel)
        return ShadowedProgram(device, compiled, positions, len(kernel.params))

    def launch(self, grid: ir.Dim3, args: Sequence[Any]) -> None:
        """Run the kernel and wait. A `MemoryError` means that it has not run."""
        device, driver = self.device, self.device.driver
        views: list[View] = [args[i] for i in self.positions]
        with ExitStack() as cleanup:
            shadows = []
            for view in views:
                handle = driver.allocate(view.nbytes)
                cleanup.callback(driver.free, handle, view.nbytes)
                cleanup.callback(driver.wait)
                shadows.append(View(handle, 0, view.nbytes, view.shape))
                driver.fill(shadows[-1], b"\0")
            own, record = args[: self.param_count], args[self.param_count :]
            self.compiled.launch(grid, (*own, *shadows, *record))
            driver.wait()
            # The kernel must not run twice, so a lack of memory now leaves the damage.
            with suppress(MemoryError):
                for view, shadow in zip(views, shadows, strict=True):
                    marks = np.frombuffer(
                        device.staging.expose(shadow, is_read=True), np.uint8
                    )
                    device.damage.heal_marked(view, marks)
