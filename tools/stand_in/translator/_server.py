"""Answers the library's requests for translations, from a cache where possible."""

from __future__ import annotations

import os
import signal
import struct
import subprocess
import sys
import traceback
from pathlib import Path

from .._build import BUILD, FOLDER, digest
from ._cubin import Cubin, InvalidImage, read_cubin
from ._module import translate
from ._syntax import Unsupported

_INVALID_IMAGE, _NOT_SUPPORTED, _UNKNOWN = 200, 801, 999
_HEADER = FOLDER / "machine" / "ptx.h"
# Registers live in memory, so optimising would take longer and gain little.
_OPTIONS = [
    *("-O0", "-w", "-fwrapv", "-ffp-contract=off", "-frounding-math", "-fexceptions"),
    *("-pipe", "-shared", "-fPIC", "-fno-plt", "-nostdlib", "-fno-use-linker-plugin"),
]


def serve(library: str) -> None:
    """Read cubins from stdin until it ends, and write a path or an error for each.

    A request is a length and the bytes. A reply is a CUresult, a length and the text.
    """
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly if the asker has gone
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), os.defpath])
    version = digest([_HEADER, *sorted(Path(__file__).parent.glob("*.py"))])
    while len(length := sys.stdin.buffer.read(4)) == 4:
        image = sys.stdin.buffer.read(int.from_bytes(length, "little"))
        try:
            path = _compiled(read_cubin(image), BUILD / f"modules-{version}", library)
            code, text = 0, str(path)
        except InvalidImage as error:
            code, text = _INVALID_IMAGE, str(error)
        except Unsupported as error:
            code, text = _NOT_SUPPORTED, str(error)
        except Exception:
            code, text = _UNKNOWN, traceback.format_exc()
        reply = text.encode()
        sys.stdout.buffer.write(struct.pack("<II", code, len(reply)) + reply)
        sys.stdout.buffer.flush()


def _compiled(cubin: Cubin, cache: Path, library: str) -> Path:
    path = cache / f"{digest([], cubin.ptx, repr(cubin.registers))}.so"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        source = ["-include", str(_HEADER), "-xc", "-", "-xnone"]
        done = subprocess.run(
            ["cc", *_OPTIONS, *source, library, "-o", str(partial)],
            input=translate(cubin),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"cc refused the translated PTX:\n{done.stderr}")
        partial.replace(path)
    return path
