"""Builds the library, once for each version of its sources."""

from __future__ import annotations

import fcntl
import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
BUILD = FOLDER.parents[1] / "build" / "stand_in"
SONAME = "libcuda.so.1"

_OPTIONS = [
    "-std=gnu++20",
    "-Wall",
    "-ffp-contract=off",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-semantic-interposition",
]
_OPTIMISATION = {"driver": "-O1", "machine": "-O2"}
_LINK_OPTIONS = ["-shared", "-pthread", "-ldl", f"-Wl,-Bsymbolic,-soname,{SONAME}"]
_SERVE = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    "from stand_in.translator import serve; serve(sys.argv[2])"
)


def library() -> Path:
    """Return the library's path, building it if needed.

    If several processes ask at once, one builds it and the others wait.
    """
    # Imported here, because the translator runs without installed packages.
    from unittest import SkipTest

    from cuda.pathfinder import find_nvidia_header_directory

    if not shutil.which("c++"):
        raise SkipTest("needs system package: g++")
    headers = find_nvidia_header_directory("cudart")
    if headers is None:
        raise RuntimeError("cuda.h is missing: install nvidia-cuda-runtime")
    header = Path(headers, "cuda.h").read_text(encoding="utf-8")
    sources = sorted([*FOLDER.glob("*/*.cpp"), *FOLDER.glob("*/*.h")])
    python = str(Path(sys.executable).resolve())
    key = digest([Path(__file__), *sources], header, python, str(FOLDER))
    path = BUILD / f"library-{key}" / SONAME
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with (path.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _write_tables(path, header, python)
                _compile(path, headers)
    return path


def digest(files: list[Path], *texts: str) -> str:
    """Return a cache key for building these files and texts on this architecture."""
    parts = [*(file.read_text(encoding="utf-8") for file in files), *texts]
    joined = "\0".join([platform.machine(), *parts])
    return hashlib.sha256(joined.encode()).hexdigest()[:20]


def _write_tables(path: Path, header: str, python: str) -> None:
    errors = re.findall(r"^\s*(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=", header, re.MULTILINE)
    command = [python, "-I", "-S", "-c", _SERVE, str(FOLDER.parent), str(path)]
    tables = {
        "error_names.inc": [f'{{{name}, "{name}"}}' for name in errors],
        "translator_command.inc": [json.dumps(w, ensure_ascii=False) for w in command],
    }
    for name, rows in tables.items():
        text = "".join(f"{row},\n" for row in rows)
        path.with_name(name).write_text(text, encoding="utf-8")


def _compile(path: Path, headers: str) -> None:
    includes = ["-isystem", headers, "-I", str(path.parent)]

    def compile_folder(name: str) -> str:
        """Compile a folder as one unit, as the standard headers take most time."""
        output = str(path.with_name(f"{name}.o"))
        sources = sorted((FOLDER / name).glob("*.cpp"))
        options = [*_OPTIONS, _OPTIMISATION[name], *includes]
        subprocess.run(
            ["c++", *options, "-c", "-xc++", "-", "-o", output],
            input="".join(f'#include "{source}"\n' for source in sources),
            text=True,
            check=True,
        )
        return output

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_folder, _OPTIMISATION))
    partial = path.with_name("partial")
    subprocess.run(["c++", *objects, *_LINK_OPTIONS, "-o", partial], check=True)
    partial.replace(path)
