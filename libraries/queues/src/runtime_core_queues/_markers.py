"""Implements markers as submissions that only write a timestamp."""

from __future__ import annotations

from runtime_core.backend import Batch, Marker, View
from runtime_core_queues._encoding import Encoding
from runtime_core_queues._graph import Stamps
from runtime_core_queues._hardware import Hardware
from runtime_core_queues._layout import QueueLayout
from runtime_core_queues._submission import MAX_IN_FLIGHT, Submitter, in_flight, lock


class _Timestamp(Marker):
    def __init__(self, device: Hardware, value: int, stamps: Stamps) -> None:
        self._device, self.value, self._stamps = device, value, stamps

    def wait(self, timeout_s: float | None) -> bool:
        return self._device.timeline.wait(self.value, timeout_s)

    def time_s(self) -> float:
        return self._stamps.read_ns()[0] / 1e9

    def peek(self, data: memoryview, src: View) -> None:
        self._device.peek(data, src)


class Markers:
    """Makes a device's markers.

    Making one must never block, or a wait for a full queue could not time out. So a
    queue keeps one place beyond `MAX_IN_FLIGHT` for a marker. While a marker holds that
    place, nothing can be queued behind it, and `mark` returns it again.
    """

    def __init__(self, device: Hardware) -> None:
        layout = QueueLayout(Batch((), (), list), [device])
        self._device, self._submitter = device, Submitter(layout)
        self._encoding = Encoding(layout, "replay", [])
        self._last: _Timestamp | None = None

    def mark(self) -> Marker:
        device, encoding = self._device, self._encoding
        device.timeline.wait(0)  # a lost device raises here
        stamps = Stamps(device, *encoding.stamp_counts)
        with lock:
            last, promised = self._last, device.promised()
            is_full = in_flight(device) > MAX_IN_FLIGHT
            if not (is_full and last and last.value == promised):
                (value,) = self._submitter.submit_now(
                    encoding.submits, (), (stamps.view,), [promised]
                )
                self._last = last = _Timestamp(device, value, stamps)
            return last
