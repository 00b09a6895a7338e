"""The command line: `python -m benchmarks.publish out/bench.json`."""

import argparse
from pathlib import Path

from benchmarks.catalogue import DEFAULT_ROWS, ROWS
from benchmarks.harness import ROOT
from benchmarks.harness.results import Result, load
from benchmarks.publish import pages


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.publish",
        description="Write the figures of a run into the README and the manual.",
    )
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="what `python -m benchmarks --json FILE` wrote; a further file supplies "
        "the rows that failed in the first",
    )
    machines: list[str] = []
    results: dict[str, Result] = {}
    for path in parser.parse_args().runs:
        try:
            machine, found = load(path, ROWS)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"{path} is not a run of today's benchmarks: {error}")
        machines.append(machine)
        results |= {result.row.name: result for result in found}

    lacking = [
        f"--only {row.name}"
        for row in DEFAULT_ROWS
        if row.name not in results
        or any(outcome.status != "ok" for outcome in results[row.name].outcomes)
    ]
    if lacking:
        parser.error(
            "nothing was written, because some rows lack a figure. Measure them with\n"
            f'  make bench ARGS="--json out/more.json {" ".join(lacking)}"\n'
            "and then name out/more.json here as a further file."
        )
    in_order = [results[row.name] for row in DEFAULT_ROWS]
    for path in pages.write(ROOT, machines[0], in_order):
        print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
