"""The command line: runs the chosen rows and prints their table."""

import argparse
import math
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.catalogue import DEFAULT_ROWS, GROUPS, MEANS, ROWS, select
from benchmarks.harness import comparison, installation, table, verdicts
from benchmarks.harness.launcher import Launcher
from benchmarks.harness.measurement import usable_cores
from benchmarks.harness.results import Result, save
from benchmarks.harness.rows import Row
from benchmarks.harness.runner import run_rows

ROUNDS = 5
# The fewest with which an interval leaves out the lowest and the highest ratio.
ROUNDS_AGAINST = 9


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure runtime-core against its peers or another commit.",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=[*GROUPS, *ROWS],
        metavar="ROW",
        help="run only this group or row (%(choices)s); may be repeated",
    )
    parser.add_argument(
        "--against",
        metavar="COMMIT",
        help="compare the working tree with this commit, and not with the peers",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        metavar="N",
        help=f"turns for each contender (default: {ROUNDS}, or {ROUNDS_AGAINST} with "
        "--against, which needs at least 6 to give an interval)",
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=math.inf,
        help="leave out the rounds that would end later; each row still has one",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write every measurement to FILE"
    )
    parser.add_argument(
        "--peers-python",
        default=sys.executable,
        metavar="PATH",
        help="the Python that has the peers (default: this one)",
    )
    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = ROUNDS_AGAINST if arguments.against else ROUNDS
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.minutes > 0:
        parser.error("--minutes must be more than 0")
    if arguments.json and (
        arguments.json.is_dir() or not arguments.json.parent.is_dir()
    ):
        parser.error("--json must name a file in a folder that exists")
    return arguments


def describe_machine() -> str:
    processor = platform.machine()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        pairs = (line.partition(":") for line in lines)
        facts = {key.strip(): value.strip() for key, _, value in pairs}
        # A virtual machine often has a vague name, so the numbers are given too.
        with suppress(KeyError):
            vectors = "AVX-512" if "avx512f" in facts["flags"] else "no AVX-512"
            processor = (
                f"{facts['model name']} "
                f"(family {facts['cpu family']}, model {facts['model']}, {vectors})"
            )
    return (
        f"{usable_cores()} cores of {processor}, {platform.system()}, "
        f"Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )


def measure(
    rows: Sequence[Row], launch: Launcher, machine: str, arguments: argparse.Namespace
) -> list[Result]:
    results: list[Result] = []
    for results in run_rows(rows, launch, arguments.rounds, 60 * arguments.minutes):
        # Saving each time lets an interrupted run keep what it has measured.
        if arguments.json:
            save(arguments.json, machine, results)
    return results


def main() -> int:
    arguments, machine = parse_arguments(), describe_machine()
    rows = select(arguments.only) if arguments.only else DEFAULT_ROWS
    if arguments.against:
        then = installation.install_commit(arguments.against)
        now = installation.install_working_tree()
        # Neither side may run kernels that another version of the compiler has cached.
        with tempfile.TemporaryDirectory() as caches:
            launch = Launcher({"ours": now, "other commit": then}, Path(caches))
            rows = comparison.rows_against(rows, arguments.against)
            results = measure(rows, launch, machine, arguments)
        cells = [comparison.cells(result) for result in results]
    else:
        launch = Launcher({"ours": sys.executable, "peers": arguments.peers_python})
        results = measure(rows, launch, machine, arguments)
        cells = [verdicts.cells(line) for line in verdicts.judge_all(results, MEANS)]

    print(f"\n{machine}\n\n{table.for_terminal(cells)}")
    has_failed = False
    for result in results:
        for each in result.outcomes:
            has_failed |= each.status == "failed"
            if each.reason:
                print(f"\n{result.row.name}: {each.label} {each.status}: {each.reason}")
    return int(has_failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except installation.InstallError as error:
        sys.exit(f"error: --against cannot install both sides. This failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
