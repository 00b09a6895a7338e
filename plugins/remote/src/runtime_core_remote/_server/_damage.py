"""Tracks damaged bytes: those that a host should have supplied before it was lost.

A command that would read such bytes is skipped, and what it would have written is
damaged in turn. So exactly the results that depend on the lost host raise an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime_core import DeviceLost
from runtime_core.backend import View


class Damaged(DeviceLost):
    """Fails one wait or read. Unlike other `DeviceLost` errors, it ends no session."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"this depends on a lost host: {cause}",
            hint="if the host is gone, open its replacement with rc.device(…); then "
            "run the step again, or overwrite its results",
        )


class _Range(NamedTuple):
    """Damaged bytes between two offsets of a buffer.

    Attributes:
        mask: Which of its bytes are damaged, if not all. A kernel that writes a column
            would otherwise leave a range for each row.
    """

    start: int
    end: int
    cause: str
    mask: NDArray[np.bool_] | None = None

    def within(self, start: int, end: int) -> _Range | None:
        """The part between two offsets, if that has any damage."""
        start, end = max(start, self.start), min(end, self.end)
        if start >= end:
            return None
        if self.mask is None:
            return _Range(start, end, self.cause)
        mask = self.mask[start - self.start : end - self.start]
        return _Range(start, end, self.cause, mask) if mask.any() else None


class Damage:
    """The damaged bytes of one device.

    Attributes:
        ranges: The damaged ranges, by the `id` of their buffer's handle.
        cause: Why waits fail, until the client has acknowledged the loss.
    """

    def __init__(self) -> None:
        self.ranges: dict[int, list[_Range]] = {}
        self.cause: str | None = None
        self._is_reported = False

    def find(self, view: View) -> str | None:
        end = view.offset + view.nbytes
        for each in self.ranges.get(id(view.handle), ()):
            if each.within(view.offset, end):
                return each.cause
        return None

    def add(self, view: View, cause: str) -> None:
        self.heal(view)
        self.cause = self.cause or cause
        if view.nbytes:
            added = _Range(view.offset, view.offset + view.nbytes, cause)
            self.ranges.setdefault(id(view.handle), []).append(added)

    def heal(self, view: View) -> None:
        start, end, kept = view.offset, view.offset + view.nbytes, []
        for each in self.ranges.pop(id(view.handle), ()):
            kept += [each.within(each.start, start), each.within(end, each.end)]
        if any(kept):
            self.ranges[id(view.handle)] = list(filter(None, kept))

    def heal_marked(self, view: View, marks: NDArray[np.uint8]) -> None:
        """Heal those bytes of a view whose mark is not 0."""
        start, end, left = view.offset, view.offset + view.nbytes, []
        for each in self.ranges.get(id(view.handle), ()):
            if part := each.within(start, end):
                mask = marks[part.start - start : part.end - start] == 0
                if part.mask is not None:
                    mask &= part.mask
                if mask.any():
                    left.append(part._replace(mask=mask))
        self.heal(view)
        if left:
            self.ranges.setdefault(id(view.handle), []).extend(left)

    def forget(self, handle: object) -> None:
        self.ranges.pop(id(handle), None)

    def require_none(self, view: View | None = None) -> None:
        """Raise `Damaged` if `view` is damaged or, without one, after a loss."""
        if cause := self.cause if view is None else self.find(view):
            self._is_reported = True
            raise Damaged(cause)

    def acknowledge(self, is_unprompted: bool) -> None:
        if self._is_reported or is_unprompted:
            self.cause, self._is_reported = None, False


def admit(
    reads: Iterable[tuple[Damage, View]], writes: Sequence[tuple[Damage, View]]
) -> bool:
    """Whether a command may run. If not, what it would have written is damaged."""
    cause = next(filter(None, (damage.find(view) for damage, view in reads)), None)
    if cause:
        for damage, view in writes:
            damage.add(view, cause)
    return not cause


def admit_overwrite(
    reads: Iterable[tuple[Damage, View]], damage: Damage, dst: View
) -> bool:
    """Like `admit`, for a command that writes all of `dst` and so repairs it."""
    if is_admitted := admit(reads, [(damage, dst)]):
        damage.heal(dst)
    return is_admitted
