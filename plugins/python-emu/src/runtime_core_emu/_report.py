"""The first fault of a launch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from runtime_core import KernelFault, ir


class Report:
    """The launch goes on after a fault, so that its results are the defined ones."""

    def __init__(self, kernel: ir.Kernel, sanitize: bool) -> None:
        self.fault: KernelFault | None = None
        self._kernel, self._sanitize = kernel, sanitize

    @property
    def is_sanitizing(self) -> bool:
        """Whether the sanitizer's checks are still worth making."""
        return self._sanitize and self.fault is None

    @property
    def checks_ranges(self) -> bool:
        return self._sanitize or self._kernel.checked

    def add(self, finding: Callable[..., KernelFault], *details: Any) -> None:
        """`finding` is a function of `_findings`."""
        self.fault = self.fault or finding(self._kernel, *details)
