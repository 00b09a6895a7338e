"""How the core finds a plugin's devices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pluggy

from runtime_core._base._errors import ArgumentError
from runtime_core.backend._driver import Driver

if TYPE_CHECKING:
    from argparse import _SubParsersAction

# Within one version the interface only gains optional parts with defaults.
INTERFACE_VERSION = 1
PROJECT = "runtime_core"

hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)

_SPEC = re.compile(
    r"(?P<scheme>[a-z][a-z0-9_.+-]*)"
    r"(?:://(?P<address>\S+)|(?::(?P<index>[0-9]{1,9}))?(?:\?(?P<options>\S+))?)",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class DeviceSpec:
    """A parsed device name: `scheme:index?key=value&…` or `scheme://address`."""

    scheme: str
    index: int = 0
    options: tuple[tuple[str, str], ...] = ()
    address: str | None = None

    @staticmethod
    def parse(text: str) -> DeviceSpec:
        """Raises `ArgumentError` unless `text` has one of the two forms."""
        if match := _SPEC.fullmatch(text.strip()):
            items = match["options"].split("&") if match["options"] else []
            options = {
                key: value for key, _, value in (i.partition("=") for i in items)
            }
            if len(options) == len(items) and all(options) and all(options.values()):
                return DeviceSpec(
                    match["scheme"].lower(),
                    int(match["index"] or 0),
                    tuple(sorted(options.items())),
                    match["address"],
                )
        raise ArgumentError(
            f"{text!r} is not a device spec",
            hint="write SCHEME, SCHEME:INDEX, SCHEME:INDEX?KEY=VALUE or "
            "SCHEME://ADDRESS; rc.devices() lists the devices",
        )

    def __str__(self) -> str:
        if self.address:
            return f"{self.scheme}://{self.address}"
        options = "&".join(f"{key}={value}" for key, value in self.options)
        return f"{self.scheme}:{self.index}" + (f"?{options}" if options else "")


class Hooks:
    """The hooks of a plugin, which is the module that its entry point names.

    The module sets `INTERFACE_VERSION` to the literal number that it was written for.
    It may set `PRIORITY` (default 0): the available plugin with the highest supplies
    the default device. If its import or a hook finds a dependency, a driver or the
    hardware missing, it raises `DeviceUnavailable` with the remedy as the hint.
    A plugin with `add_commands` and no `open_device` only adds commands.
    """

    @_hookspec
    def list_devices(self) -> Sequence[str]:
        """The specs of the devices on offer. Optional: the default is device 0."""
        raise NotImplementedError

    @_hookspec
    def open_device(self, spec: DeviceSpec) -> Driver:
        """The driver of one device. Called once for each canonical name.

        It is called again once that driver's `should_reopen` is true.

        Raises:
            ArgumentError: The spec has an option or an address that makes no sense.
            DeviceUnavailable: There is no such device.
        """
        raise NotImplementedError

    @_hookspec
    def add_commands(self, commands: _SubParsersAction[Any]) -> None:
        """Add subcommands to `runtime-core`. Optional.

        Each sets the default `run` to a function from parsed arguments to exit status.
        """
        raise NotImplementedError

    @_hookspec
    def conformance_devices(self, cleanup: ExitStack) -> Sequence[str]:
        """The specs that the conformance suite tests. Optional.

        The default is the first device. A plugin may start a server for them, and
        leave its end to `cleanup`.
        """
        raise NotImplementedError

    @_hookspec
    def conformance_known_failures(self) -> Mapping[str, str]:
        """Patterns of case ids that are known to fail, each with its reason. Optional.

        The patterns are those of `fnmatch`.
        """
        raise NotImplementedError
