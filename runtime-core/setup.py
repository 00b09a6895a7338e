"""Adds the packages of `libraries/` to the core's distribution.

`rc.kernel` and other documented names live there, so every install of the core must
bring them, even one from this folder alone.
"""

import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.sdist import sdist

# An sdist has its own copy.
LIBRARIES = Path("libraries" if Path("libraries").is_dir() else "../libraries")
SOURCES = [Path("src"), *sorted(LIBRARIES.glob("*/src"))]


class SdistWithLibraries(sdist):
    def make_release_tree(self, base_dir, files):
        super().make_release_tree(
            base_dir, [f for f in files if not f.startswith("..")]
        )
        for source in SOURCES[1:]:
            shutil.copytree(
                source,
                Path(base_dir, "libraries", source.relative_to(LIBRARIES)),
                ignore=shutil.ignore_patterns("__pycache__"),
                dirs_exist_ok=True,
            )


setup(
    packages=[name for source in SOURCES for name in find_packages(source)],
    package_dir={
        init.parent.name: init.parent.as_posix()
        for source in SOURCES
        for init in source.glob("*/__init__.py")
    },
    cmdclass={"sdist": SdistWithLibraries},
)
