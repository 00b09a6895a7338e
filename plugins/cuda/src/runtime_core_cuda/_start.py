"""Starts NVIDIA's driver, or explains why it cannot start."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from runtime_core import DeviceUnavailable

INSTALL_HINT = 'pip install "runtime-core[cuda]"'
FORKED = "CUDA cannot be used in a child that was forked after CUDA had started"
FORKED_HINT = 'start processes with multiprocessing.get_context("spawn")'

_MAJOR = 13
_DRIVER_HINT = "install NVIDIA's driver, version 580 or later"
_NO_CARD = (
    "the NVIDIA driver finds no card",
    "check that nvidia-smi lists a card and that CUDA_VISIBLE_DEVICES does not hide "
    "it; start a Docker container with --gpus all",
)
# The message and the hint for each error code of cuInit.
_FAILURES = {
    3: ("the NVIDIA driver did not start", f"check nvidia-smi, or {FORKED_HINT}"),
    34: (
        "libcuda.so.1 is the toolkit's stub",
        "remove the toolkit's stubs folder from LD_LIBRARY_PATH",
    ),
    100: _NO_CARD,
    803: (
        "the NVIDIA driver and its kernel module differ in version",
        "reboot, so that the kernel module of the installed driver is loaded",
    ),
}

_started_in: int | None = None


def count_devices() -> int:
    """Start the driver without making a context, and count the devices.

    Raises:
        DeviceUnavailable: The driver cannot start, or finds no device.
    """
    global _started_in
    if is_forked():
        raise DeviceUnavailable(FORKED, hint=FORKED_HINT)
    _check_driver()
    cu = _import_bindings()
    (status,) = cu.cuInit(0)
    if status:
        cause, hint = _FAILURES.get(status, (_FAILURES[3][0], "check nvidia-smi"))
        raise DeviceUnavailable(f"{cause} ({status.name})", hint=hint)
    _started_in = os.getpid()
    if count := int(ask(cu.cuDeviceGetCount)):
        return count
    raise DeviceUnavailable(_NO_CARD[0], hint=_NO_CARD[1])


def is_forked() -> bool:
    """Return whether this process was forked from one that had started the driver."""
    return _started_in not in (None, os.getpid())


def ask(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function of the driver that needs no context, and return its result."""
    status, answer = function(*args)
    if status:
        raise DeviceUnavailable(
            f"{function.__name__} failed with {status.name}", hint="check nvidia-smi"
        )
    return answer


def _check_driver() -> None:
    # Use ctypes, so that a machine without a driver is spared the 0.1 s that importing
    # the bindings takes.
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceUnavailable(
            f"no NVIDIA driver is installed ({error})", hint=_DRIVER_HINT
        ) from None
    version = ctypes.c_int()
    status = library.cuDriverGetVersion(ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    if not status and major < _MAJOR:
        raise DeviceUnavailable(
            f"the NVIDIA driver is for CUDA {major}.{minor}, and {_MAJOR}.0 is needed",
            hint=_DRIVER_HINT,
        )


def _import_bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceUnavailable(
            f"cuda-bindings is not installed ({error})", hint=INSTALL_HINT
        ) from error
    return driver
