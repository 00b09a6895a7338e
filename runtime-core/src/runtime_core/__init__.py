"""Write a kernel once in Python, run it on any device, and replay whole steps."""

import sys as _sys
import typing as _typing

from runtime_core import _dynamo, _names
from runtime_core._errors import (
    ArgumentError,
    CaptureError,
    CompileError,
    DeviceLost,
    DeviceUnavailable,
    Error,
    FormatError,
    KernelFault,
    OutOfMemory,
    WaitTimeout,
)
from runtime_core._runtime._buffer import Buffer
from runtime_core._runtime._device import Device, Event
from runtime_core._runtime._discovery import find_device as device
from runtime_core._runtime._discovery import from_dlpack
from runtime_core._runtime._discovery import list_devices as devices
from runtime_core._runtime._host_call import host_call
from runtime_core._runtime._launch import Kernel
from runtime_core._runtime._sharded import PerDevice, Sharded, replicate, split
from runtime_core._symbolic import Var, cdiv, maximum, minimum
from runtime_core.lang._kernel import function, kernel, kernel_from_source

# These modules load when one of their names is first used, to keep start-up short.
_LAZY = {
    "_collectives": (
        "all_gather",
        "all_reduce",
        "all_to_all",
        "broadcast",
        "reduce_scatter",
    ),
    "_jit._function": ("Graph", "Jitted", "jit"),
    "_jit.saved": ("load",),
    "_profiling._autotune": ("Tuned", "autotune"),
    "_profiling._profile": ("Profile", "profile"),
    "_profiling._spans": ("Span",),
    "_profiling._time_kernel": ("time_kernel",),
    "_runtime._placeholder": ("Placeholder",),
    "_schedule._items": ("Allocate", "Copy", "Fill", "HostCall", "Launch"),
    "_schedule._run": ("run_schedule",),
}

if _typing.TYPE_CHECKING:
    from runtime_core._collectives import (
        all_gather,
        all_reduce,
        all_to_all,
        broadcast,
        reduce_scatter,
    )
    from runtime_core._jit._function import Graph, Jitted, jit
    from runtime_core._jit.saved import load
    from runtime_core._profiling._autotune import Tuned, autotune
    from runtime_core._profiling._profile import Profile, profile
    from runtime_core._profiling._spans import Span
    from runtime_core._profiling._time_kernel import time_kernel
    from runtime_core._runtime._placeholder import Placeholder
    from runtime_core._schedule._items import Allocate, Copy, Fill, HostCall, Launch
    from runtime_core._schedule._run import run_schedule
else:  # a type checker that saw this would accept every misspelt name
    __getattr__, __dir__ = _names.lazy_names(__name__, _LAZY)

__version__ = "0.1.0"

__all__ = [
    "Allocate",
    "ArgumentError",
    "Buffer",
    "CaptureError",
    "CompileError",
    "Copy",
    "Device",
    "DeviceLost",
    "DeviceUnavailable",
    "Error",
    "Event",
    "Fill",
    "FormatError",
    "Graph",
    "HostCall",
    "Jitted",
    "Kernel",
    "KernelFault",
    "Launch",
    "OutOfMemory",
    "PerDevice",
    "Placeholder",
    "Profile",
    "Sharded",
    "Span",
    "Tuned",
    "Var",
    "WaitTimeout",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "autotune",
    "broadcast",
    "cdiv",
    "device",
    "devices",
    "from_dlpack",
    "function",
    "host_call",
    "jit",
    "kernel",
    "kernel_from_source",
    "load",
    "maximum",
    "minimum",
    "profile",
    "reduce_scatter",
    "replicate",
    "run_schedule",
    "split",
    "time_kernel",
]

_dynamo.hide_package(_sys.modules[__name__])
