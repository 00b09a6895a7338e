"""The `runtime-core` command."""

from __future__ import annotations

import argparse
import io
import json
import os
import shlex
import sys
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from runtime_core import __version__
from runtime_core._api._device import Device
from runtime_core._api._discovery import EXTRAS, Offer, install_command, offers
from runtime_core._api._plugins import plugins
from runtime_core._base._errors import Error
from runtime_core.backend import _cache
from runtime_core_kit import new_plugin
from runtime_core_profiling._command import add_profile_command


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    options = _parser().parse_args(argv)
    try:
        status = int(options.run(options) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes again at exit, and would
        # print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError) as error:
        print(f"runtime-core: {error}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="runtime-core", description="Kernels in Python, on any device."
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {__version__}"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    devices = commands.add_parser(
        "devices", help="list devices, and say why a plugin has none"
    )
    devices.add_argument("--json", action="store_true", help="print one JSON object")
    devices.set_defaults(run=_devices)
    inspect = commands.add_parser("inspect", help="check and show a saved graph, or IR")
    inspect.add_argument("file", metavar="FILE", type=Path)
    inspect.add_argument("--ir", action="store_true", help="show a graph's kernels too")
    inspect.set_defaults(run=_inspect)
    cache = commands.add_parser("cache", help="show or empty the compile cache")
    actions = cache.add_subparsers(dest="action", required=True)
    info = actions.add_parser("info", help="show its folder and its size")
    info.add_argument("--json", action="store_true", help="print one JSON object")
    info.set_defaults(run=_cache_info)
    actions.add_parser("clear", help="remove its entries").set_defaults(
        run=_cache_clear
    )
    add_profile_command(commands)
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
    return parser


def _inspect(options: argparse.Namespace) -> int:
    from runtime_core._saved._inspect import inspect_file

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(inspect_file(options.file, options.ir), end="")
    return 0


def _cache_info(options: argparse.Namespace) -> int:
    folder, sizes = _cache.cache_folder().absolute(), _cache.entry_sizes()
    nbytes, problem = sum(sizes.values()), _cache.write_problem()
    if options.json:
        report = {"folder": str(folder), "entries": len(sizes), "nbytes": nbytes}
        print(json.dumps(report | {"problem": problem}, indent=2))
        return 0
    print(f"folder:  {folder}\nentries: {len(sizes):,}")
    print(f"size:    {nbytes:,} bytes, of at most {_cache.LIMIT_NBYTES:,}")
    if problem:
        print(f"It cannot be written ({problem}), so each process compiles again.")
        print("hint: set RUNTIME_CORE_CACHE to another folder")
    return 0


def _cache_clear(options: argparse.Namespace) -> int:
    sizes = _cache.clear()
    print(
        f"Removed {len(sizes):,} {'entry' if len(sizes) == 1 else 'entries'} "
        f"({sum(sizes.values()):,} bytes) from {_cache.cache_folder().absolute()}"
    )
    return 0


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
            "not_installed": _not_installed(),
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
            print(
                f"{plugin.scheme} (from {plugin.package}) lists no devices\n"
                f"hint: name one in full, such as {plugin.scheme}://ADDRESS"
            )
    for scheme, hint in _not_installed().items():
        print(f"{scheme} is not installed\nhint: {hint}")
    return 0


def _not_installed() -> dict[str, str]:
    """Our own plugins that are absent, and how to get each."""
    absent = (scheme for scheme in EXTRAS if scheme not in plugins())
    return {scheme: install_command(scheme) for scheme in absent}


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
