"""The fault record, and the places that can write it.

A record is an int64 buffer. Word 0 is 0, or the id of the first site that faulted.
For an access, its indices follow, and then the array's shape.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from runtime_core._dtypes import I32, I64
from runtime_core._errors import KernelFault, Location
from runtime_core.ir._nodes import MAX_RANK, Kernel, Op, Value
from runtime_core.ir._rewrite import Rewriter

RECORD_LENGTH = 1 + 2 * MAX_RANK


class Site(NamedTuple):
    """An access to the array named `subject`, or an assertion with that message."""

    kernel: str
    location: Location
    code: str
    subject: str
    unsigned: tuple[bool, ...] = ()

    @property
    def id(self) -> int:
        """A positive number that is the same in every process, as code is cached."""
        digest = hashlib.sha256(ascii(self).encode()).digest()
        return int.from_bytes(digest[:8]) >> 1 or 1

    def fault(self, record: Sequence[int]) -> KernelFault:
        """The error that a record written at this site stands for."""
        if self.code == "assert":
            return KernelFault(
                f"kernel {self.kernel!r} failed an assertion: {self.subject}",
                at=self.location,
            )
        rank = len(self.unsigned)
        index = tuple(
            word % 2**64 if unsigned else word
            for word, unsigned in zip(record[1:], self.unsigned, strict=False)
        )
        shape = tuple(record[1 + rank : 1 + 2 * rank])
        fault = KernelFault(
            f"kernel {self.kernel!r}: index {index[0] if rank == 1 else index} is out "
            f"of range in a {self.code} of {self.subject!r}, which has shape {shape}",
            at=self.location,
            hint="negative indices do not count from the end in a kernel"
            if min(index) < 0
            else "guard the access with a comparison against the array's shape",
        )
        fault.index, fault.shape = index, shape
        return fault


def expand_faults(kernel: Kernel) -> Kernel:
    """Replace each `fault` op by an atomic and stores on the record."""
    return _ExpandFaults(kernel).run()


class _ExpandFaults(Rewriter):
    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if op.code != "fault":
            return self.copy(op, operands)
        b, record = self.b, op.target
        assert isinstance(op.attribute, int)
        clear, site = b.const(0, I64), b.const(op.attribute, I64)
        before = b.atomic("atomic_cas", record, [b.const(0, I32)], clear, site)

        def describe() -> None:
            for word, value in enumerate(operands, 1):
                b.store(record, [b.const(word, I32)], value)

        return b.if_(b.op("eq", before, clear), describe)
