"""Timing a kernel on its device's clock, without changing its arguments."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from numbers import Real
from typing import Any

from runtime_core._api._buffer import Buffer
from runtime_core._base._errors import ArgumentError
from runtime_core._commands._commands import Launch
from runtime_core._commands._hook import unlogged
from runtime_core._commands._recording import refuse_while_recording
from runtime_core._jit._function import jit

_MIN_RUNS, _MAX_RUNS = 3, 1000


def check_budget(budget_s: Any) -> None:
    if not (isinstance(budget_s, Real) and float(budget_s) >= 0):
        raise ArgumentError(f"budget_s must be a number of seconds, not {budget_s!r}")


def time_kernel(
    launch: Callable[..., object], /, *args: Any, budget_s: float = 0.1, **kwargs: Any
) -> float:
    """The median seconds that the device takes for `launch(*args, **kwargs)`.

    Neither compiling, a first run nor the host's own time counts. Every run finds the
    buffers as they were at the call, and so does the caller afterwards.

    Args:
        launch: Such as `kernel[grid, block]`, or any function that `rc.jit` can record.
        budget_s: It runs for about this long, but 3 to 1,000 times.

    Raises:
        KernelFault: It has faulted, or an earlier kernel on its devices has.
    """
    refuse_while_recording("timing a kernel", "time it outside the jitted function")
    check_budget(budget_s)
    if not callable(launch):
        raise ArgumentError(
            f"time_kernel needs something to call, not {launch!r}",
            hint="write rc.time_kernel(kernel[grid, block], *args)",
        )

    def step() -> None:
        launch(*args, **kwargs)

    graph = jit(step).capture()
    commands = graph._contents.commands
    uses = [use for command in commands for use in command.uses()]
    devices = {buffer.device for buffer, _, _ in uses}
    devices.update(c.kernel.device for c in commands if isinstance(c, Launch))
    if not commands:
        raise ArgumentError(f"{launch!r} issues no work, so there is nothing to time")
    # The function's own buffers are stand-ins, and are fresh in each run.
    written = dict.fromkeys(b for b, _, writes in uses if writes and type(b) is Buffer)

    def wait() -> None:
        for device in devices:
            device.synchronize()

    def restore() -> None:
        for buffer, copy in copies:
            buffer.copy_from(copy)

    def run_s() -> float:
        try:
            seconds = graph.time()
            wait()
        finally:
            restore()
        return seconds

    with unlogged():
        wait()
        copies = [(buffer, buffer.to(buffer.device)) for buffer in written]
        run_s()
        times_s: list[float] = []
        deadline_s = time.monotonic() + budget_s
        while len(times_s) < _MIN_RUNS or (
            len(times_s) < _MAX_RUNS and time.monotonic() < deadline_s
        ):
            times_s.append(run_s())
        wait()
    return float(statistics.median(times_s))
