"""The entry point of the `emu` device."""

from __future__ import annotations

from runtime_core import ArgumentError
from runtime_core.backend import DeviceSpec, Driver, hookimpl
from runtime_core_emu._driver import EmuDriver
from runtime_core_emu._launch import Settings
from runtime_core_emu._targets import TARGETS, generic

INTERFACE_VERSION = 1
# It is the default device only when there is no other.
PRIORITY = -10


@hookimpl
def open_device(spec: DeviceSpec) -> Driver:
    """Open `emu:N` for any N, with the options that `docs/devices/emu.md` lists."""

    def need(condition: bool, hint: str) -> None:
        if not condition:
            raise ArgumentError(f"emu does not understand {str(spec)!r}", hint=hint)

    options = dict(spec.options)
    target = options.pop("target", "generic")
    sanitize = options.pop("sanitize", "on")
    width = options.pop("subgroup_size", "32") if target == "generic" else "32"
    step_limit = options.pop("step_limit", "100000")
    need(
        not options and not spec.address,
        "the options are target, sanitize, step_limit and, for the generic target "
        "only, subgroup_size; an example is emu:0?target=sm_80&sanitize=off",
    )
    need(target in TARGETS, f"the targets are {', '.join(TARGETS)}")
    widths = [str(1 << i) for i in range(8)]
    need(width in widths, f"subgroup_size is one of {', '.join(widths)}")
    need(sanitize in ("on", "off"), "sanitize is on or off")
    need(
        step_limit.isdecimal() and len(step_limit) < 19 and int(step_limit) > 0,
        "step_limit is a positive integer, such as 5000000",
    )
    chosen = generic(int(width)) if target == "generic" else TARGETS[target]
    return EmuDriver(target, chosen, Settings(sanitize == "on", int(step_limit)))
