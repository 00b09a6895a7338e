"""A device with queues, as graphs see it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence

from runtime_core import ir
from runtime_core.backend import Driver, Program, Signal, Transport, View
from runtime_core_hcq._encoder import Encoder


class Hardware(Driver):
    """The part of `QueueDriver` that a vendor fills in.

    Attributes:
        name: The device's, for people.
        timeline: Advanced by one when a submission's work on this device has ended,
            the work of peers on its memory included.
        peer_group: Devices with equal groups can map each other's memory and use each
            other's signals. By default a device is alone.
        transport: Reaches other peer groups whose devices have the same object.
        copy_queues: How many there are, beside the one compute queue.
        in_order: Whether a queue's command ends before its next starts.
        small_copy_nbytes: Smaller copies within the device stay on the compute queue.
        needs_mapping: Whether `map` has anything to do.
        counts_submissions: Whether the compute queue runs submissions one by one and
            advances `timeline` itself. The driver then overrides `promised`.
    """

    transport: Transport | None = None
    copy_queues: int = 0
    in_order: bool = False
    small_copy_nbytes: int = 0
    argument_alignment: int = 64
    needs_mapping: bool = True
    counts_submissions: bool = False

    def __init__(self, name: str, timeline: Signal, peer_group: object = None) -> None:
        self.name, self.timeline = name, timeline
        self.peer_group = name if peer_group is None else peer_group
        self._promised = 0
        self._retired: list[tuple[Mapping[Hardware, int], Callable[[], None]]] = []

    @abstractmethod
    def encoder(self, engine: int, slots: Sequence[ir.DType | None]) -> Encoder:
        """A new encoder, whose tables are laid out as `Batch.slots` describes.

        `engine` is 0 for the compute queue, and counts the copy queues from 1. A queue
        may be created when it is first asked for.
        """

    @abstractmethod
    def new_signal(self, name: str) -> Signal:
        """A signal at 0 that the whole peer group can use. `name` is for people."""

    @abstractmethod
    def peek(self, data: memoryview, src: View) -> None:
        """Copy to the host now, past the queues."""

    @abstractmethod
    def poke(self, dst: View, data: memoryview) -> None:
        """Copy from the host now, past the queues."""

    @abstractmethod
    def fail(self, cause: str) -> None:
        """Give up for good. Every wait, present or later, raises the first cause."""

    def map(self, view: View, owner: Hardware) -> None:
        """Make a peer's allocation usable until it is freed. It may be so already."""
        raise NotImplementedError

    def argument_nbytes(self, program: Program) -> int:
        """The room that a launch needs in the arena; 0 if its packet holds them."""
        return 0

    def promised(self) -> int:
        """The timeline's value once all submissions so far have ended."""
        return self._promised

    def _retire(self, users: Sequence[Hardware], free: Callable[[], None]) -> None:
        """Call `free` after the work that `users` now have. Safe in a finaliser."""
        self._retired.append(({user: user.promised() for user in users}, free))

    def _reap(self) -> None:
        for _ in range(len(self._retired)):
            try:
                values, free = entry = self._retired.pop(0)
            except IndexError:  # another thread took it
                return
            if all(user.timeline.value() >= value for user, value in values.items()):
                free()
            else:
                self._retired.append(entry)
