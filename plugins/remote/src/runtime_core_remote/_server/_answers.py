"""Answers that wait for a device's work, while the requests behind them go on."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from runtime_core.backend import Marker
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._stream import Stream

_MAX_PENDING = 1024


class DelayedAnswer(NamedTuple):
    """`sent` is done once the answer is sent. `marker` is set if it answers `Mark`."""

    sent: Future[None]
    marker: Marker | None

    def wait_if_reached(self) -> None:
        """If the device has reached the marker, wait until the answer is sent."""
        if self.marker and self.marker.wait(0):
            self.sent.result()


class DelayedAnswers:
    """Sends one device's delayed answers in order, from a thread of its own.

    Attributes:
        pending: The answers that may not have been sent yet, oldest first.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self._sender = stream, ThreadPoolExecutor(1)
        self.pending = deque[DelayedAnswer]()

    def add(
        self,
        id: int,
        wait_for_value: Callable[[], object],
        marker: Marker | None = None,
    ) -> None:
        """Answer the question `id` with what `wait_for_value` returns."""

        def answer() -> None:
            try:
                self._stream.send(wire.Answer(id, wait_for_value()))
            except Exception as error:
                self._stream.fail(error)

        if len(self.pending) >= _MAX_PENDING:
            self.pending.popleft().sent.result()
        self.pending.append(DelayedAnswer(self._sender.submit(answer), marker))

    def flush(self) -> None:
        """Wait until all have been sent."""
        while self.pending:
            self.pending.popleft().sent.result()
