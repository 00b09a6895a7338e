"""Keeps data that a fault has spoiled from overtaking the fault's report.

Each report is followed by a numbered alert, and the next data on each link carries the
number. The receiver passes it to the client in an alert of its own, ahead of any
answer. The client then reads the sender's connection up to that number.
"""

from __future__ import annotations

from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._stream import Stream

# An alert is passed on at most this many times. That is more than any path between two
# hosts needs, and stops it from circling for ever among hosts that exchange data.
_MAX_HOPS = 1024


class Alerts:
    """Sends one session's alerts. Only the session's own thread calls it.

    Attributes:
        count: How many alerts have been sent.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self.count = stream, 0
        # The number and the hops left of each alert with more hops than all later ones.
        self._farthest: list[tuple[int, int]] = []

    def follow_report(self) -> None:
        """Send the alert that follows the report of a fault."""
        self._send(_MAX_HOPS, None, 0)

    def pass_on(self, link: int, number: int, hops: int) -> None:
        """Send the alert for data that came from `link` after its alert `number`."""
        self._send(hops - 1, link, number)

    def hops_since(self, count: int) -> int:
        """The most hops that any alert after the first `count` has left."""
        return next((hops for number, hops in self._farthest if number > count), 0)

    def _send(self, hops: int, link: int | None, its_number: int) -> None:
        self.count += 1
        self._stream.send(wire.Alert(self.count, link, its_number))
        while self._farthest and self._farthest[-1][1] <= hops:
            self._farthest.pop()
        self._farthest.append((self.count, hops))
