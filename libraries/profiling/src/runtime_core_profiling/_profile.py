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

# A device's clock is compared with the host's this many times. The quickest counts.
_CLOCK_READINGS = 4
# If a device stays busy for longer, its clock is compared when the profile is read.
_CLOCK_PATIENCE_S = 1.0
# Timestamps take up device memory until they are read, so older ones are read early.
# No queue is this deep, so that work has finished and reading does not block.
_MAX_UNREAD = 2048


def _clock_offset_s(device: DeviceState, timeout_s: float | None) -> float | None:
    """What to add to a device's times to get the host's. None on a time-out."""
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
    """The listener that collects a profile's work, and each device's clock offset."""

    def __init__(self) -> None:
        self.works: list[Work] = []
        self.offsets_s: dict[DeviceState | None, float | None] = {None: 0.0}

    def expect(self, devices: Iterable[DeviceState]) -> bool:
        # Compare clocks now. By the profile's end, a remote server may have stopped.
        for device in devices:
            if device not in self.offsets_s:
                self.offsets_s[device] = None
                with suppress(DeviceLost):
                    self.offsets_s[device] = _clock_offset_s(device, _CLOCK_PATIENCE_S)
        return True

    def hear(self, work: Work) -> None:
        self.works.append(work)
        if len(self.works) > _MAX_UNREAD:
            with suppress(DeviceLost):  # `Profile._wait` gets it again, and warns
                self.works[-_MAX_UNREAD].wait()

    def compiling(
        self, kernel: ir.Kernel, lowered: ir.Kernel, device: DeviceState
    ) -> None:
        pass


class Profile:
    """The commands that ran inside a `with rc.profile()` block, with their times.

    Printing it gives a table with a row for each name and device. You may also read it
    inside the block, which waits for the commands that have been issued so far.
    """

    def __init__(self) -> None:
        self._collector, self._start_s = _Collector(), time.perf_counter()
        self._ended: list[Work] = []
        self._waited = 0
        self._spans: tuple[int, list[Span]] = 0, []
        self._lock = threading.RLock()

    @property
    def spans(self) -> list[Span]:
        """A `Span` for each command, in the order in which they were issued."""
        with self._lock:
            self._wait()
            if self._spans[0] != len(self._ended):
                self._spans = len(self._ended), self._find_spans(finds_hazards=True)
            return list(self._spans[1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON trace that Perfetto and `chrome://tracing` open.

        It is in the Trace Event format. An existing file is replaced atomically.
        """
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

    `with rc.profile() as profile:` gives a `Profile`. It covers eager and replayed
    commands on all devices. The end of the block waits for those commands, unless an
    exception ends it.
    """
    refuse_while_recording("a profile", "put the block around the jitted call")
    own = Profile()
    listen(own._collector)
    try:
        yield own
    finally:
        stop_listening(own._collector)
    own._wait()
