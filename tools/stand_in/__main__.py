"""Run a command with the stand-in as its CUDA driver."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path


def main() -> None:
    # `python tools/stand_in` runs this file outside its package, so make the package
    # importable.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    import stand_in

    parser = argparse.ArgumentParser(
        "stand_in", description=__doc__, argument_default=argparse.SUPPRESS
    )
    for option in ("--seed", "--devices", "--driver-version", "--memory-nbytes"):
        parser.add_argument(option, type=int, metavar="N")
    parser.add_argument("--capability", metavar="X.Y")
    parser.add_argument("--log", metavar="FILE")
    parser.add_argument("--peer-access", action=argparse.BooleanOptionalAction)
    parser.add_argument("command", nargs=argparse.REMAINDER, default=[])
    settings = vars(parser.parse_args())
    command = settings.pop("command")
    if not command:
        parser.error("give a command to run")
    try:
        os.execvpe(command[0], command, os.environ | stand_in.environment(**settings))
    except ValueError as error:
        parser.error(str(error))
    except FileNotFoundError as error:
        parser.error(f"cannot run {os.path.basename(error.filename)}: {error.strerror}")


if __name__ == "__main__":
    main()
