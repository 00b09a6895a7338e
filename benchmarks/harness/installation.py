"""Installs the working tree and another commit, each in an environment of its own.

Both are installed in the same way, by `pip install` of the repository's root with
today's pins. So the layout of a commit does not matter, and neither side pays for an
editable install when it starts. The environments stay under build/ for the next run.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT

FOLDER = ROOT / "build" / "against"


class InstallError(Exception):
    """A side cannot be installed. The message is for the user."""


def install_commit(commit: str) -> str:
    """Install a commit of this repository, and return the Python that has it."""
    with tempfile.TemporaryDirectory() as folder:
        archive, source = Path(folder, "source.tar"), Path(folder, "source")
        _run("git", "archive", "--output", archive, "--end-of-options", commit)
        source.mkdir()
        _run("tar", "--extract", "--file", archive, "--directory", source)
        return _install(source, FOLDER / "commit", commit)


def install_working_tree() -> str:
    """Install all files that git does not ignore, and return the Python that has them.

    pip builds a copy, because a build leaves files behind that would confuse .venv.
    """
    listing = _run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in listing.split("\0"):
            if (ROOT / name).is_file():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, Path(folder, name))
        return _install(Path(folder), FOLDER / "tree", "the working tree")


def _install(source: Path, venv: Path, title: str) -> str:
    print(f"installing {title} in {venv.relative_to(ROOT)}", file=sys.stderr)
    python = venv / "bin" / "python"
    if not (venv / "bin" / "pip").exists():
        _run(sys.executable, "-m", "venv", "--clear", venv)
    # pip always reinstalls a project from a folder, and removes the earlier files.
    pins = ROOT / "requirements-dev.txt"
    _run(python, "-m", "pip", "install", "--constraint", pins, f"{source}[all]")
    return str(python)


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        raise InstallError(f"{' '.join(map(str, command))}\n{done.stderr.rstrip()}")
    return done.stdout
