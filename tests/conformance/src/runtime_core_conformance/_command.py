"""The command `runtime-core conformance`: it runs the suite on each device."""

from __future__ import annotations

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

from runtime_core import ArgumentError, DeviceUnavailable
from runtime_core.testing import Candidate, candidates
from runtime_core_conformance import _report
from runtime_core_conformance._results import Run
from runtime_core_conformance._runner import Selection, run_suite


def run(options: argparse.Namespace) -> int:
    """Returns 0 if some device ran and none failed, 130 after Ctrl-C, and else 1."""
    _check(options)
    selection = Selection(
        options.area, options.k, options.sample, options.timeout, options.exitfirst
    )
    runs = []
    try:
        with ExitStack() as cleanup:
            named = [Candidate("", tuple(options.devices))]
            for each in named if options.devices else candidates(cleanup):
                if not each.specs:
                    runs.append(Run(each.plugin, [], each.problem, each.is_broken))
                for spec in each.specs:
                    runs.append(run_suite(spec, selection, _report.show_progress))
    except KeyboardInterrupt:
        return 130
    print(_report.to_text(runs))
    if options.json:
        options.json.write_text(json.dumps(_report.to_json(runs), indent=1) + "\n")
    has_run = any(run.results for run in runs)
    return int(not has_run or any(run.has_failed for run in runs))


def _check(options: argparse.Namespace) -> None:
    """Check the options first, so that a mistake does not waste a long run."""
    try:
        import pytest  # noqa: F401
    except ModuleNotFoundError as error:
        raise DeviceUnavailable(
            f"the conformance suite needs {error.name}, which is not installed",
            hint="pip install pytest",
        ) from None
    folders = Path(__file__).parent.glob("cases/*/__init__.py")
    areas = sorted(init.parent.name for init in folders)
    if unknown := set(options.area) - set(areas):
        raise ArgumentError(
            f"there is no area {min(unknown)!r}", hint=f"use one of {', '.join(areas)}"
        )
    if options.json:
        try:
            options.json.open("a").close()
        except OSError as error:
            raise ArgumentError(
                f"cannot write {options.json}: {error.strerror}",
                hint="give --json a file in a folder that exists and can be written",
            ) from None
