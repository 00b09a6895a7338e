"""Moving data between peer groups, which cannot reach each other's memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from runtime_core.backend._driver import View


class Signal(ABC):
    """A signed 64-bit counter that starts at 0 and only grows, for any thread."""

    @abstractmethod
    def value(self) -> int:
        """The value now."""

    @abstractmethod
    def set(self, value: int) -> None:
        """Raise it from the host. Its waiters then see what the host has written."""

    @abstractmethod
    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        """Block until it is at least `value`; False if time ran out first.

        On success the host sees all that was written before it was set. Ctrl-C gets
        through.

        Raises:
            DeviceLost: What sets it has failed. Later waits report the same cause.
        """

    def free(self) -> None:  # noqa: B027
        """Give up its resources. Nothing uses it any more."""


class Ring(ABC):
    """One side of a queue pair: views to send, or to receive into.

    Positions count the postings from 0, and never wrap. Position `p` may be posted once
    `doorbell` is `p` and `completed` is above `p - depth`.

    Attributes:
        position: The next that nobody has claimed. Whoever claims some advances it, on
            both sides of the pair alike, and must post them all.
        doorbell: How many have been posted.
        completed: How many have ended, which they do in order. A send's view may then
            be changed, and a receive's holds the data.
    """

    def __init__(self, depth: int, doorbell: Signal, completed: Signal) -> None:
        self.depth, self.doorbell, self.completed = depth, doorbell, completed
        self.position = 0

    @abstractmethod
    def post(self, position: int, view: View) -> None:
        """Enter a view, which may be empty, and ring the doorbell. Never blocks."""


class QueuePair(NamedTuple):
    """Send `p` fills receive `p`, which has its size, and may have to wait for it.

    A receive's view is not written before its send is posted. Whoever sees the receive
    end also sees what the send's poster had seen.
    """

    send: Ring
    receive: Ring


class Transport(ABC):
    """A network between peer groups, in the manner of RDMA."""

    @abstractmethod
    def connect(self, source: object, target: object) -> QueuePair:
        """The one pair from one peer group to another. Any thread may call this.

        The send ring takes views of the source's devices, and its signals are that
        group's; the receive ring likewise belongs to the target.
        """
