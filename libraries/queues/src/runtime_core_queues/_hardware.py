"""A device with queues, as graphs see it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from runtime_core import DeviceLost, ir
from runtime_core.backend import Driver, Program, Signal, Transport, View
from runtime_core_queues._encoder import Encoder


class HostSignal(Signal):
    """A signal in host memory, between `cpu` queues and those of another vendor.

    Hardware may poll its word. It is raised only by `set`, say from the handler of an
    interrupt, as that is what wakes the host's queues.
    """

    @abstractmethod
    def address(self) -> int:
        """Where its value lies, as an int64."""

    @abstractmethod
    def fail(self, cause: str) -> None:
        """Say that a promised `set` will never come. Its waiters fail with `cause`."""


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
        argument_alignment: Of each launch's part, from the start of the arena.
        needs_mapping: Whether `map` has anything to do.
        maps_host: Whether its queues can copy to and from host memory, given `pin`,
            and use a `HostSignal`.
        is_host: Whether its memory is the host's, and each signal a `HostSignal`.
        counts_submissions: Whether the compute queue runs submissions one by one and
            advances `timeline` itself. The driver then overrides `promised`.
    """

    transport: Transport | None = None
    copy_queues: int = 0
    in_order: bool = False
    small_copy_nbytes: int = 0
    argument_alignment: int = 64
    needs_mapping: bool = True
    maps_host: bool = False
    is_host: bool = False
    counts_submissions: bool = False

    def __init__(self, name: str, timeline: Signal, peer_group: object = None) -> None:
        self.name, self.timeline = name, timeline
        self.peer_group = name if peer_group is None else peer_group
        self._promised = 0
        self._retired: list[_Retired] = []

    @abstractmethod
    def encoder(self, engine: int, slots: Sequence[ir.DType | None]) -> Encoder:
        """A new encoder, whose tables are laid out as `Batch.slots` describes.

        `engine` is 0 for the compute queue, and counts the copy queues from 1. A queue
        may be created when it is first asked for. A table also has the views of other
        devices, whose handles may be another vendor's.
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
        """Give up for good. Every wait, present or later, raises the first cause.

        So does each `HostSignal` that its queues have yet to set.
        """

    def map(self, view: View, owner: Hardware) -> None:
        """Make a peer's allocation usable until it is freed. It may be so already."""
        raise NotImplementedError

    def pin(self, address: int, nbytes: int) -> Any:
        """A handle by which this device's copies reach `nbytes` (maybe 0) of the host.

        Ranges may overlap. Needed only with `maps_host`, as is `unpin`.
        """
        raise NotImplementedError

    def unpin(self, handle: Any) -> None:
        """No work uses the handle any more. The host may have freed the memory."""
        raise NotImplementedError

    def argument_nbytes(self, program: Program) -> int:
        """The room that a launch needs in the arena; 0 if its packet holds them."""
        return 0

    def promised(self) -> int:
        """The timeline's value once all submissions so far have ended."""
        return self._promised

    def _reap(self) -> None:
        for _ in range(len(self._retired)):
            try:
                entry = self._retired.pop(0)
            except IndexError:  # another thread took it
                return
            if not entry.settle():
                self._retired.append(entry)


class _Retired:
    def __init__(self, users: Sequence[Hardware], free: Callable[[], None]) -> None:
        self._ends = [(user.timeline, user.promised()) for user in users]
        self._free = [free]  # any of the users may get to it first

    def settle(self) -> bool:
        """Free it, unless its work has yet to end."""
        if any(timeline.value() < value for timeline, value in self._ends):
            return False
        try:
            for timeline, value in self._ends:
                timeline.wait(value, 0)
            free = self._free.pop()
        except (DeviceLost, IndexError):
            # A lost device's other queues may still use it, and so it is leaked.
            return True
        free()
        return True


def retire(users: Sequence[Hardware], free: Callable[[], None]) -> None:
    """Call `free` after the work that `users` now have. Safe in a finaliser."""
    entry = _Retired(users, free)
    for user in users:
        user._retired.append(entry)
