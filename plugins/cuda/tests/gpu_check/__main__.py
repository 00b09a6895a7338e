"""Runs the checks and writes the report. The exit status is 0 if none failed."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from . import _checks
from ._checks import Check, Outcome
from ._site import ROOT, make_site

# The benchmarks and the plugin's tests must end by these fractions of the time limit.
_BENCHMARKS_END, _OWN_TESTS_END = 0.35, 0.55
_MAX_OUTPUT_LENGTH = 30_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=ROOT / "out/gpu-check.md", metavar="FILE")
    add("--wheels", type=Path, default=ROOT / ".whl", metavar="DIR")
    add(
        "--limit",
        type=float,
        default=540,
        metavar="S",
        help="the time limit of the whole run, in seconds",
    )
    add(
        "--sample",
        type=float,
        default=1,
        metavar="SHARE",
        help="the fraction of the conformance suite to run",
    )
    return parser.parse_args()


def render(outcomes: Sequence[Outcome], share: float) -> str:
    lines = ["# GPU check", "", f"Share of the conformance suite: {share:g}", ""]
    lines += ["| Check | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {o.title} | {o.verdict} | {o.seconds:.0f} |" for o in outcomes]
    for outcome in outcomes:
        output = outcome.output[-_MAX_OUTPUT_LENGTH:]
        lines += ["", f"## {outcome.title}", "", "```text", output, "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    options, start, outcomes = parse_arguments(), time.monotonic(), list[Outcome]()
    options.report.parent.mkdir(parents=True, exist_ok=True)

    def run(checks: Sequence[Check], end: float, jobs: int = 1) -> None:
        deadline = start + end * options.limit
        with ThreadPoolExecutor(jobs) as pool:
            running = [pool.submit(c.run, variables, deadline) for c in checks]
            for outcome in (each.result() for each in as_completed(running)):
                print(f"{outcome.title}: {outcome.verdict}", flush=True)
                outcomes.append(outcome)
                # Write after each check, so that a run that is cut off has a report.
                options.report.write_text(render(outcomes, options.sample), "utf-8")

    with tempfile.TemporaryDirectory() as folder:
        variables = make_site(Path(folder), options.wheels) | {
            "RUNTIME_CORE_CACHE": os.environ.get(
                "RUNTIME_CORE_CACHE", f"{folder}/cache"
            ),
            "GPU_CHECK_WHEELS": str(options.wheels.resolve()),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
        }
        run(_checks.machine(), 1)
        if outcomes[0].verdict == "passed":
            run(_checks.benchmarks(), _BENCHMARKS_END)
            run([_checks.own_tests()], _OWN_TESTS_END)
            run(_checks.concurrent(options.sample), 1, len(os.sched_getaffinity(0)))
        else:
            print(outcomes[0].output[-1000:], file=sys.stderr)
    print(f"The report is {options.report}")
    return int(any(each.verdict in ("FAILED", "OUT OF TIME") for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
