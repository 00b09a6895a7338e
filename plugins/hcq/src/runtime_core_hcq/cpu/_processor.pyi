"""The native command processor. `processor/processor.h` describes its packets."""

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
    def wait(self, value: int, timeout_s: float, /) -> bool:
        """Wait for a timeline value. With a negative time-out, help with the work."""

    def drain(self) -> None:
        """Wait for all submissions so far, and help with them."""

    def waiting_for(self) -> int:
        """The address of the signal that holds the queue, or 0."""

    def fail(self, cause: str, /) -> None:
        """Skip all further work. The queues that wait for this one fail with it."""

class Stream:
    """Packets and their patches, ready to be submitted any number of times.

    `formats` has a byte for each item of a submission: `i` for an integer, `f` and
    `d` for floats, or a rank for a view, which gives its address and that many lengths.
    """

    def __init__(
        self, queue: Queue, words: bytes, patches: bytes, formats: bytes, /
    ) -> None: ...
    def submit(self, *tuples: tuple[Any, ...]) -> None:
        """Queue the packets with the items of `tuples`. Blocks if the queue is full."""

def start(seats: int, device_lost: type[Exception], /) -> None:
    """Set how many threads may run kernels at once. Threads start when needed."""

def stop(keep: object, /) -> None:
    """Start no more work, and never free `keep`."""

def load_program(function: int, cost_ns: int, needs_scratch: bool, /) -> int:
    """The address of a program record, for the life of the process."""

def new_signal() -> int:
    """The address of a signal at 0."""

def free_signal(address: int, /) -> None: ...
def signal_value(address: int, /) -> int: ...
def set_signal(address: int, value: int, /) -> None:
    """Raise a signal, and run the short work that this lets go on."""

def wait_signal(address: int, value: int, timeout_s: float, /) -> bool: ...
def allocate(nbytes: int, /) -> int: ...
def release(address: int, nbytes: int, /) -> None: ...
def memory(address: int, nbytes: int, /) -> memoryview: ...
