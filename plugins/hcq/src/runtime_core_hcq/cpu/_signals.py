"""Wraps the processor's signals and queues in the framework's interfaces."""

from __future__ import annotations

import sys

from runtime_core.backend import Marker, Signal, View
from runtime_core_hcq.cpu import _processor
from runtime_core_queues import HostSignal, QueueDriver

# The name of each signal, by its address, for `describe_queues`.
_names: dict[int, str] = {}


class CpuSignal(_processor.Signal, HostSignal):
    """A signal of the processor.

    Its `set` is a native method, so Ctrl-C cannot interrupt a submission at that call.
    """

    def __init__(self, name: str) -> None:
        _names[self.address()] = name

    def free(self) -> None:
        del _names[self.address()]
        super().free()


class CpuTimeline(Signal):
    """The count of a queue's finished submissions, which the processor keeps."""

    def __init__(self, queue: _processor.Queue) -> None:
        self._queue = queue

    def value(self) -> int:
        return self._queue.timeline()

    def set(self, value: int) -> None:
        raise TypeError("a cpu timeline cannot be set: its queue advances it")

    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        return self._queue.wait(value, timeout_s)


class CpuMarker(Marker):
    """A timestamp that has been queued."""

    def __init__(self, driver: QueueDriver, queue: _processor.Queue) -> None:
        self._driver, self._queue = driver, queue
        self._value, self._stamp = queue.mark()

    def wait(self, timeout_s: float | None) -> bool:
        return self._queue.wait(self._value, timeout_s)

    def time_s(self) -> float:
        return int.from_bytes(self._stamp[:8], sys.byteorder) / 1e9

    def peek(self, data: memoryview, src: View) -> None:
        self._driver.peek(data, src)


# Every queue of the process, with its name. The processor never frees a queue.
_queues: list[tuple[str, _processor.Queue]] = []


def new_queue(name: str) -> _processor.Queue:
    _queues.append((name, queue := _processor.Queue()))
    return queue


def describe_queues() -> list[str]:
    """What each queue that has work is doing."""
    lines = []
    for name, queue in _queues:
        if address := queue.waiting_for():
            lines.append(f"{name} waits for {_names.get(address, 'a signal')}")
        elif pending := queue.submitted() - queue.timeline():
            lines.append(f"{name} is running the first of {pending} submissions")
    return lines
