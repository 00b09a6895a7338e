"""Every row, in the table's order, and the groups that `--only` takes."""

from collections.abc import Sequence

from benchmarks import cpu_rows
from benchmarks.cuda_rows import CARD_ROWS, LAUNCH_ROW
from benchmarks.profile_rows import PROFILE_ROW
from benchmarks.rows import ROWS, Row
from benchmarks.startup_rows import STARTUP_ROWS

CPU_GROUPS: dict[str, tuple[Row, ...]] = {
    "dispatch": cpu_rows.DISPATCH_ROWS,
    "kernels": cpu_rows.KERNEL_ROWS,
    "gpu-style": cpu_rows.ORDINARY_ROWS,
    "models": cpu_rows.GPT2_ROWS,
    "start-up": STARTUP_ROWS,
}
GROUPS = {"cpu": sum(CPU_GROUPS.values(), ()), **CPU_GROUPS}
MEANS = (cpu_rows.ORDINARY_MEAN,)

DEFAULT_ROWS = (*GROUPS["cpu"], PROFILE_ROW, *ROWS, LAUNCH_ROW)
ALL_ROWS = (*DEFAULT_ROWS, *CARD_ROWS)


def select(names: Sequence[str]) -> list[Row]:
    """The rows that have one of these names, or are in a group that has."""
    grouped = {row for name in names for row in GROUPS.get(name, ())}
    return [row for row in ALL_ROWS if row.name in names or row in grouped]
