"""The interface of a network that moves data between peer groups.

A peer group is a set of devices that can reach each other's memory. Devices of
different groups cannot, so they exchange data through a `Transport`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from runtime_core.backend._driver import View


class Signal(ABC):
    """A signed 64-bit counter that starts at 0 and only grows. It is thread-safe."""

    @abstractmethod
    def value(self) -> int:
        """Return the current value."""

    @abstractmethod
    def set(self, value: int) -> None:
        """Raise the value from the host.

        Whoever waits for this value then sees all that the host wrote before the call.
        """

    @abstractmethod
    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        """Block until the signal is at least `value`. Return False if time runs out.

        After a successful wait, the host sees all that was written before the signal
        was set. The wait must let Ctrl-C through.

        Raises:
            DeviceLost: The device or connection that sets the signal has failed. Later
                waits report the same cause.
        """

    def free(self) -> None:  # noqa: B027
        """Release the signal's resources. It is called once nothing uses the signal."""


class Ring(ABC):
    """One side of a queue pair: a queue of views to send, or of views to receive into.

    Each view is posted at a position. Positions count from 0 and never wrap. Position
    `p` may be posted once `doorbell` has reached `p` and `completed` is above `p -
    depth`.

    Attributes:
        depth: The most views that can be posted and not yet completed.
        position: The next position that nobody has claimed. A caller claims positions
            by advancing this equally on both rings of the pair, and must then post all
            of them.
        doorbell: Counts the views that have been posted.
        completed: Counts the views that have completed, which they do in order. After
            that a sent view may be changed, and a receiving view holds the data.
    """

    def __init__(self, depth: int, doorbell: Signal, completed: Signal) -> None:
        self.depth, self.doorbell, self.completed = depth, doorbell, completed
        self.position = 0

    @abstractmethod
    def post(self, position: int, view: View) -> None:
        """Post a view, which may be empty, and advance `doorbell`. Never blocks."""


class QueuePair(NamedTuple):
    """The two ends of a connection in one direction.

    The send at position `p` fills the receive at position `p`, which has the same size.
    The send may have to wait until that receive is posted, and the receiving view is
    not written before the send is posted. Whoever sees the receive complete also sees
    every write that the sender had seen when it posted.
    """

    send: Ring
    receive: Ring


class Transport(ABC):
    """A network between peer groups, in the manner of RDMA."""

    @abstractmethod
    def connect(self, source: object, target: object) -> QueuePair:
        """Return the queue pair from the peer group `source` to the group `target`.

        Every call with the same two groups returns the same pair, and any thread may
        call. The send ring takes views of the source's devices, and its signals belong
        to that group. The receive ring belongs to the target in the same way.
        """
