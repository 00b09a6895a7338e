"""`newest.py SITE FOLDER` builds cubins with the NVRTC that pip has put in SITE.

That NVRTC is too large to bring to a card, whose driver should still take its cubins.
"""

import ctypes
import sys
from pathlib import Path

from cuda.bindings import nvrtc

from runtime_core_cuda._nvrtc import compile_text

_TEXT = 'extern "C" __global__ void mark(int *x) { *x = 7; }'


def main(site: Path, folder: Path) -> None:
    # The bindings use the library that is already loaded.
    for pattern in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
        ctypes.CDLL(str(next(site.rglob(pattern))))
    for architecture in nvrtc.nvrtcGetSupportedArchs()[1]:
        cubin, _ = compile_text(_TEXT, architecture)
        (folder / f"newest-sm_{architecture}.cubin").write_bytes(cubin)
    print("Built cubins with NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
