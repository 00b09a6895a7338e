"""Compiling a user's LLVM IR in a child process, which runs this file.

LLVM ends the process at many errors that it finds while it makes machine code, such as
invalid assembly or an instruction that the CPU lacks. llvmlite cannot catch them.
"""

from __future__ import annotations

import os
import resource
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# The child's status is lost where SIGCHLD is ignored, so its output shows its progress.
_BEGUN, _ENDED = b"<object>", b"</object>"


class Refused(Exception):
    """LLVM made no object file. The message is its own."""


class _Machine(NamedTuple):
    triple: str
    cpu: str
    features: str


def to_object(text: str, triple: str, cpu: str, features: str) -> bytes | None:
    """An optimised object file, or None if no Python with LLVM can be started."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-S", __file__, triple, cpu, features],
            input=text.encode(),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": _search_path()},
            check=False,
            process_group=0,  # Ctrl-C is the parent's to handle
        )
    except OSError:
        return None
    _, begun, code = child.stdout.partition(_BEGUN)
    if not begun:
        return None
    if not code.endswith(_ENDED):
        message = child.stderr.decode(errors="replace").strip()
        raise Refused(message or f"LLVM ended with status {child.returncode}")
    return code.removesuffix(_ENDED)


def _search_path() -> str:
    """The folder from which this process has its llvmlite."""
    import llvmlite

    return str(Path(llvmlite.__file__).parents[1])


def _main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Importing it through the package would load the core and NumPy too.
    llvm = runpy.run_path(str(Path(__file__).with_name("_llvm.py")))
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # assembly can print
        output.write(_BEGUN)
        output.flush()
        text = sys.stdin.buffer.read().decode()
        try:
            output.write(llvm["to_object"](text, _Machine(*sys.argv[1:])) + _ENDED)
        except RuntimeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    _main()
