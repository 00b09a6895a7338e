"""Writing a new plugin's package from the templates."""

from __future__ import annotations

import re
from contextlib import ExitStack, suppress
from importlib import resources, util
from pathlib import Path
from string import Template

from importlib_metadata import PackageNotFoundError, distribution

from runtime_core._api._plugins import plugins
from runtime_core._base._errors import ArgumentError

# Valid as a scheme, in a distribution's name and, without hyphens, in a module's.
_NAME = re.compile(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*")
_MAX_NAME_LENGTH = 32

# Where each template goes.
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "plugin.py": "src/$module/__init__.py",
    "test_conformance.py": "tests/test_conformance.py",
}


def new_plugin(name: str, folder: Path | None) -> Path:
    """Write the package of the device `name`, and return its folder.

    Raises:
        ArgumentError: The name or the folder will not do. Nothing has changed.
    """
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise ArgumentError(
            f"{name!r} cannot name a device",
            hint=f"use up to {_MAX_NAME_LENGTH} lower-case ASCII letters and digits, "
            "starting with a letter; a single - or _ may join words",
        )
    fields = {
        "name": name,
        "package": f"runtime-core-{name.replace('_', '-')}",
        "module": f"runtime_core_{name.replace('-', '_')}",
        "title": name.title().replace("-", "").replace("_", ""),
    }
    if owner := _owner(name, fields["package"], fields["module"]):
        raise ArgumentError(
            f"the name {name!r} is taken by {owner}", hint="choose another name"
        )
    templates = resources.files(__package__) / "templates"
    texts = {
        path: (templates / f"{template}.template").read_text("utf-8")
        for template, path in _FILES.items()
    }
    folder = folder or Path(fields["package"])
    files = {
        folder / Template(path).substitute(fields): Template(text).substitute(fields)
        for path, text in texts.items()
    }
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ArgumentError(
                f"{folder} already exists, and is not an empty folder",
                hint=f"name another: runtime-core new-plugin {name} DIR",
            )
        _write_all_or_nothing(files)
    except OSError as error:
        raise ArgumentError(f"cannot write to {folder}: {error}") from None
    return folder


def _owner(name: str, package: str, module: str) -> str | None:
    """What the new package would clash with."""
    if plugin := plugins().get(name):
        return f"a device of {plugin.package}"
    with suppress(PackageNotFoundError):
        return f"the package {distribution(package).name}"
    with suppress(PackageNotFoundError):
        if name in distribution("runtime-core").metadata.get_all("Provides-Extra", []):
            return f"the extra runtime-core[{name}]"
    return f"the module {module}" if util.find_spec(module) else None


def _write_all_or_nothing(files: dict[Path, str]) -> None:
    with ExitStack() as undo:
        for path, text in files.items():
            for parent in reversed(path.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            with path.open("x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()
