"""The command line: run the chosen rows and print the table."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.catalogue import ALL_ROWS, DEFAULT_ROWS, GROUPS, MEANS, select
from benchmarks.runner import Launcher, run_rows
from benchmarks.table import render
from benchmarks.verdicts import judge_all
from benchmarks.workloads import usable_cores


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure runtime-core and its peers, and judge each target.",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=[*GROUPS, *(row.name for row in ALL_ROWS)],
        metavar="ROW",
        help="run only this group or row (%(choices)s); may be repeated",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write every figure to FILE"
    )
    parser.add_argument(
        "--rounds",
        type=int,
        default=5,
        metavar="N",
        help="turns that each contender gets (default: %(default)s)",
    )
    parser.add_argument(
        "--peers-python",
        default=sys.executable,
        metavar="PATH",
        help="the Python that has the peers (default: this one)",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def describe_machine() -> str:
    processor = platform.machine()
    if sys.platform == "linux":
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                processor = line.partition(":")[2].strip()
    return (
        f"{processor}, {usable_cores()} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def main() -> int:
    arguments = parse_arguments()
    machine = describe_machine()
    launch = Launcher(arguments.peers_python)
    rows = select(arguments.only) if arguments.only else DEFAULT_ROWS
    results = []
    for result in run_rows(rows, launch, arguments.rounds):
        results.append(result)
        lines = judge_all(results, MEANS)
        outcomes = {each.row.name: each.outcomes for each in results}
        # After each row, so that an interrupted run keeps what it has measured.
        if arguments.json:
            record = {"machine": machine, "table": lines, "outcomes": outcomes}
            text = json.dumps(record, indent=2, default=asdict)
            arguments.json.write_text(text + "\n")

    print(f"\n{machine}; rounds: {arguments.rounds}\n\n{render(lines)}")
    failed = False
    for name, row_outcomes in outcomes.items():
        for outcome in row_outcomes:
            failed |= outcome.status == "failed"
            if outcome.reason:
                print(f"\n{name}: {outcome.label} {outcome.status}: {outcome.reason}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
