"""Which bytes lack their value, because a host was lost before it supplied them.

A command that would read such bytes is skipped, and what it would have written is
damaged in turn. So exactly the results that depend on the lost host raise an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runtime_core import DeviceLost
from runtime_core.backend import View


class Damaged(DeviceLost):
    """Refuses one wait. The session goes on."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"this depends on a lost host: {cause}",
            hint="replace the host, and write again what the step would have written",
        )


class _Range(NamedTuple):
    start: int
    end: int
    cause: str
    is_known: bool = False


class Damage:
    """That of one device.

    Attributes:
        ranges: By the identity of a buffer's handle. Empty while all is well.
        cause: Why waits fail, until the client has acknowledged it.
    """

    def __init__(self) -> None:
        self.ranges: dict[int, list[_Range]] = {}
        self.cause: str | None = None
        self._is_reported = False

    def find(self, view: View) -> str | None:
        end = view.offset + view.nbytes
        for each in self.ranges.get(id(view.handle), ()):
            if max(each.start, view.offset) < min(each.end, end):
                return each.cause
        return None

    def add(self, view: View, cause: str) -> None:
        self.heal(view)
        self.cause = self.cause or cause
        if view.nbytes:
            added = _Range(view.offset, view.offset + view.nbytes, cause)
            self.ranges.setdefault(id(view.handle), []).append(added)

    def heal(self, view: View, only_known: bool = False) -> None:
        start, end, kept = view.offset, view.offset + view.nbytes, []
        for each in self.ranges.pop(id(view.handle), ()):
            if only_known and not each.is_known:
                kept.append(each)
                continue
            if each.start < start:
                kept.append(each._replace(end=min(each.end, start)))
            if each.end > end:
                kept.append(each._replace(start=max(each.start, end)))
        if kept:
            self.ranges[id(view.handle)] = kept

    def forget(self, handle: object) -> None:
        self.ranges.pop(id(handle), None)

    def require_none(self, view: View | None = None) -> None:
        """Raises `Damaged` for a read of `view`, or else for a wait for all work."""
        if cause := self.cause if view is None else self.find(view):
            self._is_reported = True
            raise Damaged(cause)

    def acknowledge(self, is_unprompted: bool) -> None:
        if self._is_reported or is_unprompted:
            self.cause, self._is_reported = None, False
            for ranges in self.ranges.values():
                ranges[:] = [each._replace(is_known=True) for each in ranges]


def admit(
    reads: Iterable[tuple[Damage, View]],
    writes: Sequence[tuple[Damage, View]],
    is_kernel: bool = False,
) -> bool:
    """Whether a command may run. Either way, what it writes is accounted for."""
    cause = next(filter(None, (damage.find(view) for damage, view in reads)), None)
    for damage, view in writes:
        if cause:
            damage.add(view, cause)
        else:
            # A kernel may write only a part, so it heals only what the client knows of.
            damage.heal(view, only_known=is_kernel)
    return not cause
