"""`rc.profile`: what ran, where, and for how long."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import cast

from runtime_core import Device, DeviceLost, ir
from runtime_core.timing import (
    DeviceState,
    Work,
    listen,
    refuse_while_recording,
    stop_listening,
)
from runtime_core_profiling._spans import Span, find_spans
from runtime_core_profiling._table import format_table
from runtime_core_profiling._trace import write_trace

# The closest of these comparisons of two clocks counts.
_CLOCK_READINGS = 4
# A device that is busy for longer has its clock read when the profile is.
_CLOCK_PATIENCE_S = 1.0
# Timestamps hold a device's memory until they are read. Queues are shorter than this.
_MAX_UNREAD = 2048


def _clock_offset_s(device: DeviceState, timeout_s: float | None) -> float | None:
    """What turns a device's times into the host's. None if it stays busy."""
    readings = []
    for _ in range(_CLOCK_READINGS):
        before_s = time.perf_counter()
        marker = cast("Device", device).driver.mark()
        if not marker.wait(timeout_s):
            return None
        after_s = time.perf_counter()
        readings.append((after_s - before_s, before_s - marker.time_s()))
    window_s, earliest_s = min(readings)
    is_hosts_clock = earliest_s <= 0 <= earliest_s + window_s
    return 0.0 if is_hosts_clock else earliest_s + window_s / 2


class _Collector:
    """Listens for a profile."""

    def __init__(self) -> None:
        self.works: list[Work] = []
        self.offsets_s: dict[DeviceState | None, float | None] = {None: 0.0}

    def expect(self, devices: Iterable[DeviceState]) -> bool:
        # Not at the end, when a script may already have stopped its server.
        for device in devices:
            if device not in self.offsets_s:
                self.offsets_s[device] = None
                with suppress(DeviceLost):
                    self.offsets_s[device] = _clock_offset_s(device, _CLOCK_PATIENCE_S)
        return True

    def hear(self, work: Work) -> None:
        self.works.append(work)
        if len(self.works) > _MAX_UNREAD:
            with suppress(DeviceLost):  # the profile meets it again, and warns
                self.works[-_MAX_UNREAD].wait()

    def compiling(
        self, kernel: ir.Kernel, lowered: ir.Kernel, device: DeviceState
    ) -> None:
        pass


class Profile:
    """What `rc.profile()` has recorded. Printing it gives a table.

    It may be read inside its block too, and then waits for the work so far.
    """

    def __init__(self) -> None:
        self._collector, self._start_s = _Collector(), time.perf_counter()
        self._ended: list[Work] = []
        self._waited = 0
        self._spans: tuple[int, list[Span]] = 0, []
        self._lock = threading.RLock()

    @property
    def spans(self) -> list[Span]:
        """The commands, in the order in which they were issued."""
        with self._lock:
            self._wait()
            if self._spans[0] != len(self._ended):
                self._spans = len(self._ended), self._find_spans(finds_hazards=True)
            return list(self._spans[1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for Perfetto or Chrome, in the Trace Event format."""
        write_trace(self.spans, path)

    def __str__(self) -> str:
        with self._lock:
            self._wait()
            return format_table(self._find_spans(finds_hazards=False))

    def __repr__(self) -> str:
        count = sum(len(work.tasks.items) for work in self._collector.works)
        return f"<profile of {count} command{'s' * (count != 1)}>"

    def _find_spans(self, finds_hazards: bool) -> list[Span]:
        offsets_s = list(self._collector.offsets_s.items())
        shifts_s = {d: s - self._start_s for d, s in offsets_s if s is not None}
        return find_spans(self._ended, shifts_s, finds_hazards)

    def _wait(self) -> None:
        works, offsets_s = self._collector.works, self._collector.offsets_s
        lost: dict[str, int] = {}
        with self._lock:
            for work in works[self._waited :]:
                try:
                    work.wait()
                    for device in work.tasks.devices.values():
                        if offsets_s[device] is None:
                            offsets_s[device] = _clock_offset_s(device, None)
                    self._ended.append(work)
                except DeviceLost as error:
                    count = len(work.tasks.items)
                    lost[error.message] = lost.get(error.message, 0) + count
                self._waited += 1
        for cause, count in lost.items():
            text = f"the profile lacks {count} command{'s' * (count != 1)}: {cause}"
            warnings.warn(text, RuntimeWarning, stacklevel=4)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every command that any thread issues inside a `with` block.

    The end of the block waits for those commands, unless it raises.
    """
    refuse_while_recording("a profile", "put the block around the jitted call")
    own = Profile()
    listen(own._collector)
    try:
        yield own
    finally:
        stop_listening(own._collector)
    own._wait()
