"""The entry point of the `cpu` device."""

from __future__ import annotations

from runtime_core import ArgumentError, DeviceUnavailable
from runtime_core.backend import DeviceSpec, Driver, hookimpl

try:
    from runtime_core_hcq.cpu._driver import CpuDriver
    from runtime_core_hcq.cpu._target import find_target
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "llvmlite":
        raise
    raise DeviceUnavailable(
        "llvmlite is not installed", hint='pip install "runtime-core[cpu]"'
    ) from error

INTERFACE_VERSION = 1
PRIORITY = 10


@hookimpl
def open_device(spec: DeviceSpec) -> Driver:
    """Any `cpu:N`. Each has its own queue, and all share one pool of threads."""
    options = dict(spec.options)
    target = options.pop("target", None)
    if options or spec.address:
        raise ArgumentError(
            f"cpu does not understand {str(spec)!r}",
            hint="write cpu, cpu:N or cpu:N?target=NAME",
        )
    return CpuDriver(find_target(target))
