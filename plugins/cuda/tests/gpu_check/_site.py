"""Makes the checkout importable, with its entry points, without installing it."""

from __future__ import annotations

import importlib.util
import os
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]

# None of these needs a C compiler.
_MEMBERS = ["runtime-core", "plugins/cuda", "plugins/python-emu", "tests/conformance"]
_MODULES = ["numpy", "ml_dtypes", "pytest", "cuda.bindings"]
# What `make gpu-wheels` fetches, with their dependencies. All are pure Python.
_CARRIED = ["importlib_metadata", "pluggy"]


def make_site(folder: Path, wheels: Path) -> dict[str, str]:
    """Fill a folder, and return the variables with which a child process uses it."""
    for name in filter(_is_missing, _MODULES):
        raise SystemExit(
            f"this Python lacks {name}; install it, or choose another Python with "
            "`make gpu-check PYTHON=...`"
        )
    for wheel in wheels.glob("*.whl"):
        if _is_missing(wheel.name.partition("-")[0]):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
    for name in filter(_is_missing, _CARRIED):
        if not (folder / name).exists():
            raise SystemExit(
                f"this Python lacks {name}; run `make gpu-wheels` on a machine with a "
                f"network, and copy {wheels.name}/ to this one"
            )
    for member in _MEMBERS:
        _write_metadata(ROOT / member, folder)
    paths = [folder, *(ROOT / member / "src" for member in _MEMBERS)]
    paths += ROOT.glob("libraries/*/src")
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join([*map(str, paths), *inherited])}


def _is_missing(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is None
    except ModuleNotFoundError:
        return True


def _write_metadata(member: Path, folder: Path) -> None:
    project = tomllib.loads((member / "pyproject.toml").read_text("utf-8"))["project"]
    name, version = project["name"], project["version"]
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    entries = project.get("entry-points", {}).get("runtime_core", {})
    lines = ["[runtime_core]", *(f"{key} = {value}" for key, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")
