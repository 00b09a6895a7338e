"""The `runtime-core` command."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from runtime_core._errors import Error
from runtime_core._kit import new_plugin
from runtime_core._runtime._device import Device
from runtime_core._runtime._discovery import Offer, offers
from runtime_core._runtime._plugins import plugins


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="runtime-core", description="Kernels in Python, on any device."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    devices = commands.add_parser(
        "devices", help="list devices, and plugins without any"
    )
    devices.add_argument("--json", action="store_true", help="print one JSON object")
    devices.set_defaults(run=_devices)
    new = commands.add_parser("new-plugin", help="write a working plugin to start from")
    new.add_argument("name", metavar="NAME", help="the name of its device")
    new.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=Path,
        help="a new or empty folder for the package (default: runtime-core-NAME)",
    )
    new.set_defaults(run=_new_plugin)
    for plugin in plugins().values():
        with suppress(Error):  # `devices` reports a plugin that does not load
            plugin.call("add_commands", commands=commands)
    options = parser.parse_args(argv)
    try:
        return int(options.run(options) or 0)
    except Error as error:
        print(f"runtime-core: {error}", file=sys.stderr)
        return 1


def _new_plugin(options: argparse.Namespace) -> int:
    folder = new_plugin(options.name, options.folder).absolute()
    print(
        f"Wrote {folder}. Next:\n"
        f"  pip install --editable {shlex.quote(f'{folder}[test]')}\n"
        f"  runtime-core conformance {options.name}"
    )
    return 0


def _devices(options: argparse.Namespace) -> int:
    found = offers()
    if options.json:
        report = {
            "devices": [
                _device_json(d, offer) for offer in found for d in offer.devices
            ],
            "plugins": [_plugin_json(offer) for offer in found],
        }
        print(json.dumps(report, indent=2))
        return 0
    for plugin, devices, problem in found:
        for device in devices:
            print(
                f"{device.name}  {device.capabilities.description}  ({plugin.package})"
            )
        if problem:
            print(problem)
        elif not devices:
            print(f"{plugin.scheme} (from {plugin.package}) lists no devices")
    if not found:
        print('no plugin is installed\nhint: pip install "runtime-core[cpu]"')
    return 0


def _device_json(device: Device, offer: Offer) -> dict[str, Any]:
    capabilities = {
        name: sorted(map(str, value)) if isinstance(value, Set) else value
        for name, value in vars(device.capabilities).items()
    }
    capabilities["native_mmas"] = list(map(str, capabilities["native_mmas"]))
    return {
        "name": device.name,
        "plugin": offer.plugin.scheme,
        "capabilities": capabilities,
    }


def _plugin_json(offer: Offer) -> dict[str, Any]:
    problem = offer.problem
    return {
        "name": offer.plugin.scheme,
        "package": offer.plugin.package,
        "status": problem.status if problem else "available",
        "problem": problem and problem.message,
        "hint": problem and problem.hint,
    }
