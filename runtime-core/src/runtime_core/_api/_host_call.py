"""Running Python inside a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from runtime_core._api._buffer import Buffer
from runtime_core._base._errors import ArgumentError
from runtime_core._commands._commands import HostCallCommand
from runtime_core._commands._recording import submit


def host_call(
    fn: Callable[..., object], *args: Any, writes: Buffer | Iterable[Buffer] = ()
) -> None:
    """Call `fn` after the work before it, in every replay of a jitted function.

    `fn` runs on the calling thread, with no lock held, and its result is ignored. Each
    buffer among `args` arrives as a NumPy array of its own, which is read-only unless
    the buffer is in `writes`; symbolic numbers arrive with their values. A pending
    `KernelFault` is raised instead of calling `fn`.
    """
    submit(host_call_command(fn, args, writes))


def as_several(writes: Any) -> list[Any]:
    """A host call's `writes`, which may be one buffer."""
    is_several = isinstance(writes, Iterable) and not isinstance(writes, Buffer)
    return list(writes) if is_several else [writes]


def host_call_command(
    fn: Callable[..., object], args: tuple[Any, ...], writes: Any
) -> HostCallCommand:
    if not callable(fn):
        raise ArgumentError(f"host_call needs a function, not {type(fn).__name__}")
    buffers = [i for i, arg in enumerate(args) if isinstance(arg, Buffer)]
    written = []
    for target in as_several(writes):
        places = [i for i in buffers if args[i]._is_same_view(target)]
        if not places:
            raise ArgumentError(
                f"{target!r} is in `writes`, but is not a buffer among the arguments",
                hint="write host_call(fn, out, x, writes=[out])",
            )
        written += places
    return HostCallCommand(fn, args, buffers, written)
