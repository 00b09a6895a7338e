"""Runs cases on one device under pytest, and reports each to the parent process.

`python -m runtime_core_conformance._worker FD` reads its job from standard input, and
writes events to the file descriptor FD, each as one line of JSON.
"""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import zlib
from pathlib import Path
from typing import Any, TextIO

import pytest

import runtime_core as rc
from runtime_core.testing import known_failures

CASES = Path(__file__).parent / "cases"
DEVICES_VARIABLE = "RUNTIME_CORE_CONFORMANCE"


class _Reporter:
    """A pytest plugin that selects the job's cases and sends an event for each."""

    def __init__(self, job: dict[str, Any], events: TextIO) -> None:
        self._job, self._events = job, events
        self._reports: list[pytest.TestReport] = []

    def send(self, event: str, **fields: object) -> None:
        print(json.dumps({"event": event, **fields}), file=self._events, flush=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.send(
                "problem", text=f"{report.nodeid} does not load: {report.longrepr}"
            )

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done, threshold = set(self._job["done"]), self._job["sample"] * 2**32
        items[:] = [
            item
            for item in items
            if item.nodeid not in done and zlib.crc32(item.nodeid.encode()) < threshold
        ]
        self.send("collected", count=len(items))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._reports = []
        self.send("started", case=nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        worst = max(self._reports, key=lambda report: (report.failed, report.skipped))
        detail = worst.longreprtext
        if isinstance(worst.longrepr, tuple):
            detail = worst.longrepr[2].removeprefix("Skipped: ")
        seconds = round(sum(report.duration for report in self._reports), 3)
        self.send(
            "ended", case=nodeid, outcome=worst.outcome, detail=detail, seconds=seconds
        )


def main() -> None:
    job = json.load(sys.stdin)
    with open(int(sys.argv[1]), "w", encoding="utf-8") as events:
        reporter = _Reporter(job, events)
        faulthandler.enable()
        try:
            name = rc.device(job["device"]).name
            reporter.send("opened", name=name, known=known_failures(name))
        except rc.Error as error:
            reporter.send("problem", text=str(error))
            return
        # The user's own pytest settings and plugins must not change the verdict.
        os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        os.environ[DEVICES_VARIABLE] = name
        arguments = [str(CASES / area) for area in job["areas"]] or [str(CASES)]
        arguments += ["-c", os.devnull, f"--rootdir={CASES}", f"--confcutdir={CASES}"]
        arguments += [
            "-p",
            "no:cacheprovider",
            "-q",
            "--tb=short",
            "-k",
            job["keywords"],
        ]
        status = pytest.main(arguments, plugins=[reporter])
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            reporter.send("stopped", status=pytest.ExitCode(status).name)


if __name__ == "__main__":
    main()
