"""The entry point, which adds `runtime-core conformance`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from runtime_core.backend import hookimpl

INTERFACE_VERSION = 1


def _up_to(most: float) -> Any:
    def number(text: str) -> float:
        if not 0 < float(text) <= most:
            raise argparse.ArgumentTypeError(f"must be above 0, and at most {most:g}")
        return float(text)

    return number


@hookimpl
def add_commands(commands: argparse._SubParsersAction[Any]) -> None:
    parser = commands.add_parser(
        "conformance", help="test devices against the semantics and the interface"
    )
    add = parser.add_argument
    add("devices", nargs="*", metavar="DEVICE", help="by default, one for each plugin")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")
    add("-k", default="", metavar="EXPR", help="select cases, as pytest's -k does")
    add("--area", action="append", default=[], help="only this area; may be repeated")
    add(
        "--sample",
        type=_up_to(1),
        default=1,
        metavar="SHARE",
        help="run only this share of the cases, such as 0.1",
    )
    add(
        "--timeout",
        type=_up_to(1e6),
        default=120,
        metavar="S",
        help="the seconds that each case may take; by default 120",
    )
    add(
        "-x",
        "--exitfirst",
        action="store_true",
        help="stop at a device's first failure",
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    # Every command of runtime-core imports this module, so the rest is imported late.
    from runtime_core_conformance._command import run

    return run(options)
