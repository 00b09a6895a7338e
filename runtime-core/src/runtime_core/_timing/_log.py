"""The debug log, which `RUNTIME_CORE_DEBUG` turns on."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable

from runtime_core import ir
from runtime_core._base._errors import ArgumentError, printable
from runtime_core._commands import _hook
from runtime_core._device._state import DeviceState
from runtime_core._timing._timer import listen, stop_listening
from runtime_core._timing._work import Work

_logger = logging.getLogger("runtime_core")
_log: _Log | None = None


def format_seconds(seconds: float) -> str:
    """A duration with about three digits and a unit, such as "12.3 ms"."""
    for unit, scale in ("s", 1), ("ms", 1e3), ("us", 1e6):
        if (value := seconds * scale) >= 0.9995:
            return f"{value:.{(value < 99.95) + (value < 9.995)}f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def format_rate(nbytes: int, seconds: float) -> str:
    """A rate in GB/s, or "-" if there were no bytes or the clock measured no time."""
    return f"{nbytes / seconds / 1e9:.2f}" if nbytes and seconds > 0 else "-"


def set_level(text: str) -> None:
    """Turn the log on or off, given the value of `RUNTIME_CORE_DEBUG`."""
    global _log
    text = text.strip() or "0"
    if not (text.isascii() and text.isdigit()):
        raise ArgumentError(
            f"RUNTIME_CORE_DEBUG is {text!r}",
            hint="set it to 1 for each command, to 2 for IR and code too, or to 0",
        )
    with _hook.lock:
        if _log:
            stop_listening(_log)
            _logger.removeHandler(_FALLBACK)
        _log = _Log(shows_code=int(text) > 1) if int(text) else None
        if _log:
            if _logger.level == logging.NOTSET:
                _logger.setLevel(logging.DEBUG)
            _logger.addHandler(_FALLBACK)
            listen(_log)


class _Fallback(logging.Handler):
    """Writes to standard error for as long as the program has no handler of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(_logger.handlers) == 1 and not (
            _logger.propagate and logging.root.handlers
        ):
            sys.stderr.write(f"runtime_core: {record.getMessage()}\n")


_FALLBACK = _Fallback()


class _Log:
    """The listener that writes the log.

    It waits for each command, so that its line is written before a later one can crash.
    """

    def __init__(self, shows_code: bool) -> None:
        self._shows_code = shows_code

    def expect(self, devices: Iterable[DeviceState]) -> bool:
        return not _hook.log.pauses and _logger.isEnabledFor(logging.INFO)

    def hear(self, work: Work) -> None:
        origin = work.tasks.origin
        if origin and not any(map(origin.is_logged, range(len(work.tasks.items)))):
            return  # nothing will be logged, so do not wait
        for done in work.commands():
            if origin and not origin.is_logged(done.place):
                continue
            for device, _, start_s, end_s in done.times:
                seconds = end_s - start_s
                self._write(
                    logging.INFO,
                    f"{done.task.name}({', '.join(done.touched.shapes)}) "
                    f"on {device.name if device else 'host'}: "
                    f"{format_seconds(seconds)}, "
                    f"{format_rate(done.touched.nbytes, seconds)} GB/s"
                    + (
                        f", command {origin.first + done.place} of {origin.graph}"
                        if origin
                        else ""
                    ),
                )

    def compiling(
        self, kernel: ir.Kernel, lowered: ir.Kernel, device: DeviceState
    ) -> None:
        if self._shows_code and not _hook.log.pauses:
            title = f"{kernel.name} on {device.name}"
            self._write(logging.DEBUG, f"IR of {title}:\n{ir.to_text(kernel)}")
            if code := device._driver.show_code(lowered):
                self._write(logging.DEBUG, f"code of {title}:\n{code}")

    def _write(self, level: int, text: str) -> None:
        with _hook.unlogged():  # a handler may use a device too
            _logger.log(level, "%s", printable(text.rstrip("\n"), keep="\n\t"))
