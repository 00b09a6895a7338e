"""Keeps data that a fault has spoiled from overtaking the fault's report.

Each report is followed by a numbered alert, and the next data on each link carries the
number. The receiver passes it to the client in an alert of its own, ahead of any
answer. The client then reads the sender's connection up to that number.
"""

from __future__ import annotations

from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._stream import Stream

# News is passed on this often. That is more than any way between two hosts, and ends
# its rounds among hosts that keep exchanging data.
_MAX_HOPS = 1024


class Alerts:
    """Those of one session. Only the session's own thread uses it.

    Attributes:
        count: How many have been sent.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self.count = stream, 0
        # The number and hops of each that has more hops left than all later ones.
        self._farthest: list[tuple[int, int]] = []

    def follow_report(self) -> None:
        """Call this after a report with a fault has been sent."""
        self._send(_MAX_HOPS, None, 0)

    def pass_on(self, link: int, number: int, hops: int) -> None:
        """Call this for data that came with a number and some hops."""
        self._send(hops - 1, link, number)

    def hops_since(self, count: int) -> int:
        """How far the alerts after the first `count` have yet to go."""
        return next((hops for number, hops in self._farthest if number > count), 0)

    def _send(self, hops: int, link: int | None, its_number: int) -> None:
        self.count += 1
        self._stream.send(wire.Alert(self.count, link, its_number))
        while self._farthest and self._farthest[-1][1] <= hops:
            self._farthest.pop()
        self._farthest.append((self.count, hops))
