"""The native command processor. `processor/processor.h` describes its packets."""

from collections.abc import Callable
from typing import Any

OP_EXEC: int
OP_COPY: int
OP_FILL: int
OP_UPLOAD: int
OP_TIMESTAMP: int
OP_WAIT: int
OP_SIGNAL: int
OP_POST: int
OP_DELIVER: int
RING_DEPTH: int
SCRATCH_NBYTES: int

class Queue:
    """An in-order queue and its timeline, which counts finished submissions."""

    def submitted(self) -> int:
        """The timeline's value once all submissions so far have finished."""

    def timeline(self) -> int: ...
    def wait(self, value: int, timeout_s: float | None, /) -> bool:
        """Wait for a timeline value. With no time-out, help with the work.

        The main thread helps only with groups that are sure to end soon.
        """

    def mark(self) -> tuple[int, bytearray]:
        """Queue a timestamp, without blocking even if the queue is full.

        Once the timeline has the value, the bytes start with the time in nanoseconds.
        """

    def drain(self) -> None:
        """Wait for all submissions so far, and help with them."""

    def waiting_for(self) -> int:
        """The address of the signal that holds the queue, or 0."""

    def fail(self, cause: str, /) -> None:
        """Skip all further work. The queues that wait for this one fail with it."""

class Signal:
    """The methods of a `HostSignal`, which starts at 0."""

    def address(self) -> int: ...
    def value(self) -> int: ...
    def set(self, value: int) -> None:
        """Raise it, and run the short work that this lets go on."""

    def wait(self, value: int, timeout_s: float | None = None) -> bool: ...
    def fail(self, cause: str) -> None: ...
    def free(self) -> None: ...

class Code:
    """A kernel's function, which stays loaded for as long as this object lives.

    If `source` is bytes, a copy is made executable, and `entry` is an offset in it. Any
    other object is kept alive, and `entry` is an address. Its end must run no Python.
    """

    def __init__(self, source: object, entry: int, /) -> None: ...
    def address(self) -> int: ...
    def record(
        self, cost_ns: int, size_words: int, brief_size: int, needs_scratch: bool, /
    ) -> int:
        """Describe a group, once. Returns the address by which packets name it."""

class Stream:
    """Packets and their patches, ready to be submitted any number of times.

    `formats` has a byte for each item of a submission: `i` for an integer, `f` and
    `d` for floats, `x` for anything that no patch uses, or a rank for a view, which
    gives its address and that many lengths. `codes` outlive the last submission.
    """

    def __init__(
        self,
        queue: Queue,
        words: bytes,
        patches: bytes,
        formats: bytes,
        codes: set[Code],
        /,
    ) -> None: ...
    def submit(self, *tuples: tuple[Any, ...]) -> None:
        """Queue the packets with the items of `tuples`. Blocks if the queue is full."""

def start(
    seats: int,
    cores: list[int],
    device_lost: type[Exception],
    on_ctrl_c: Callable[[], object],
    /,
) -> None:
    """Set how many threads may run kernels at once. Threads start when needed.

    One that would inherit the first of `cores` gets all of them as its affinity.
    `on_ctrl_c` is called whenever a `KeyboardInterrupt` ends a wait.
    """

def begin_exit() -> None:
    """From now on, a wait fails its queue if work that Ctrl-C interrupted is stuck."""

def stop(keep: object, /) -> None:
    """Start no more work, and never free `keep`."""

def allocate(nbytes: int, /) -> int: ...
def release(address: int, nbytes: int, /) -> None: ...
def untouched_nbytes(address: int, nbytes: int, /) -> int:
    """How much of a range has no page in memory. 0 for one that is not mapped."""

def memory(address: int, nbytes: int, /) -> memoryview: ...
