"""Runs the suite on a device in a worker process, and replaces a worker that dies."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from runtime_core_conformance._results import Result, Run

# A worker gets at least this long to start and collect, even if cases get less.
_START_S = 120
_POLL_S = 0.2
_TAIL_NBYTES = 3000


@dataclass(frozen=True)
class Selection:
    """Which cases to run, how long each may take, and whether a failure stops it."""

    areas: Sequence[str] = ()
    keywords: str = ""
    sample: float = 1
    timeout_s: float = 120
    stop_at_failure: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.areas and not self.keywords and self.sample == 1


class _Worker:
    """A process that runs the module `_worker`, and the pipe that it reports on."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = os.pipe()
        # The worker runs in the user's folder, because paths in the environment may be
        # relative to it. -P keeps the files there from shadowing installed modules.
        python = [sys.executable, "-P"]
        self._process = subprocess.Popen(
            [*python, "-m", "runtime_core_conformance._worker", str(theirs)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs],
            # In its own session, the worker can be killed with all of its children.
            start_new_session=True,
        )
        os.close(theirs)
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(json.dumps(job).encode())

    def events(self, case_timeout_s: float) -> Iterator[dict[str, Any]]:
        """Yield the worker's events. The last is "exited", even if the worker hangs."""
        pending, limit_s, since = b"", max(_START_S, case_timeout_s), time.monotonic()
        while time.monotonic() - since < limit_s:
            status = self._process.poll()
            is_ready = select.select([self._pipe], [], [], _POLL_S)[0]
            data = os.read(self._pipe, 1 << 16) if is_ready else b""
            if not data and status is not None:
                yield {
                    "event": "exited",
                    "status": status,
                    "cause": self._cause(status),
                }
                return
            *lines, pending = (pending + data).split(b"\n")
            for event in map(json.loads, lines):
                is_case = event["event"] == "started"
                limit_s = case_timeout_s if is_case else max(_START_S, case_timeout_s)
                since = time.monotonic()
                yield event
        yield {
            "event": "exited",
            "status": None,
            "cause": f"it hung for more than {limit_s:g} s",
        }

    def output(self) -> str:
        """The end of what the process has printed."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _TAIL_NBYTES))
        return self._log.read().decode(errors="replace").strip()

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._pipe)
        self._log.close()

    def _cause(self, status: int) -> str:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"the process crashed: {how}\n{self.output()}"


def run_suite(
    device: str, selection: Selection, show: Callable[[Run, int], None]
) -> Run:
    """Run the selected cases, and call `show(run, total)` after each."""
    run = Run(device, is_whole=selection.is_whole)
    while _continue(run, selection, show):
        pass
    if not run.results and not run.problem:
        run.problem = "no case matches the selection"
    run.is_error = bool(run.problem)
    return run


def _continue(run: Run, selection: Selection, show: Callable[[Run, int], None]) -> bool:
    """Run the remaining cases in one worker. Return whether another is needed."""
    job = vars(selection) | {
        "device": run.device,
        "done": [r.case for r in run.results],
    }
    known: dict[str, str] = {}
    total, current = 0, None
    with closing(_Worker(job)) as worker:
        for event in worker.events(selection.timeout_s):
            result = None
            match event.pop("event"):
                case "opened":
                    run.device, known = event["name"], event["known"]
                case "collected":
                    total = len(run.results) + event["count"]
                case "started":
                    current = event["case"]
                case "ended":
                    result, current = Result(**event), None
                case "exited" | "stopped" if current:
                    result = Result(
                        current, "failed", event.get("cause") or worker.output()
                    )
                case "exited" if event["status"] != 0:
                    run.problem = f"outside any case, {event['cause']}"
                case "problem":
                    run.problem = event["text"]
                case "stopped" if event["status"] != "NO_TESTS_COLLECTED":
                    run.problem = f"pytest stopped: {worker.output()}"
            if run.problem:
                return False
            if result:
                run.results.append(result.judged(known))
                show(run, total)
                if selection.stop_at_failure and run.having("failed"):
                    return False
                # Start a new worker if this one died, or if its device is lost, since
                # a lost device would fail every later case.
                if current or "DeviceLost" in result.detail:
                    return len(run.results) < total
    return False
