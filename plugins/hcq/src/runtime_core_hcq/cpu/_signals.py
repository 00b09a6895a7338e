"""The signals and the queues of the native command processor."""

from __future__ import annotations

from functools import partial

from runtime_core.backend import Signal
from runtime_core_hcq.cpu import _processor

_names: dict[int, str] = {}


class CpuSignal(Signal):
    """A word that queues set and wait for."""

    def __init__(self, name: str) -> None:
        self.address = _processor.new_signal()
        _names[self.address] = name
        # Native, so that it can be part of a submission that Ctrl-C cannot split.
        vars(self)["set"] = partial(_processor.set_signal, self.address)

    def value(self) -> int:
        return _processor.signal_value(self.address)

    def set(self, value: int) -> None:
        _processor.set_signal(self.address, value)

    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        return _processor.wait_signal(self.address, value, _limit(timeout_s))

    def free(self) -> None:
        del _names[self.address]
        _processor.free_signal(self.address)


class CpuTimeline(Signal):
    """The count of a queue's finished submissions, which the processor keeps."""

    def __init__(self, queue: _processor.Queue) -> None:
        self._queue = queue

    def value(self) -> int:
        return self._queue.timeline()

    def set(self, value: int) -> None:
        raise TypeError("only the processor advances a timeline")

    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        return self._queue.wait(value, _limit(timeout_s))


def _limit(timeout_s: float | None) -> float:
    return -1 if timeout_s is None else timeout_s


# Every queue of the process, by its name. The processor never drops one.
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
