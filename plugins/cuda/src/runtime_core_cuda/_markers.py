"""Markers, and the device's clock."""

from __future__ import annotations

import time

from cuda.bindings import driver as cu

from runtime_core.backend import Marker, View
from runtime_core_cuda._memory import address_of
from runtime_core_cuda._staging import Downloads
from runtime_core_cuda._stream import Event, Stream

# The driver gives float32 milliseconds between two events, which after an hour would
# come in steps of 250 us. So each marker counts from a recent one.
_ANCHOR_S = 1.0
_PEEK_NBYTES = 4096


class Clock:
    """Makes a stream's markers, with the context current."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.side_downloads = Downloads(Stream(stream.context), _PEEK_NBYTES)
        self._anchor = EventMarker(self, None)
        self._anchored_at = time.monotonic()
        stream.record(self._anchor.event)

    def mark(self) -> EventMarker:
        """A marker at the end of the queue."""
        marker = self.unrecorded()
        self.stream.record(marker.event)
        return marker

    def unrecorded(self) -> EventMarker:
        """A marker whose event the caller queues."""
        old, now = self._anchor, time.monotonic()
        if now - self._anchored_at > _ANCHOR_S and old.wait(0):
            old.time_s()  # lets go of its own anchor, so no chain builds up
            new = EventMarker(self, old)
            self.stream.record(new.event)
            self._anchor, self._anchored_at = new, now
        return EventMarker(self, self._anchor)


class EventMarker(Marker):
    def __init__(self, clock: Clock, anchor: EventMarker | None) -> None:
        self._clock, self._context = clock, clock.stream.context
        self._anchor, self._time_s = anchor, 0.0
        self.event = Event(clock.stream, is_timed=True)

    def wait(self, timeout_s: float | None) -> bool:
        with self._context:
            return self.event.wait(timeout_s)

    def time_s(self) -> float:
        if anchor := self._anchor:
            with self._context as call:
                ms = call(cu.cuEventElapsedTime, anchor.event.handle, self.event.handle)
            self._time_s, self._anchor = anchor.time_s() + ms / 1000, None
        return self._time_s

    def peek(self, data: memoryview, src: View) -> None:
        with self._context:
            self._clock.side_downloads.copy(data, address_of(src))
