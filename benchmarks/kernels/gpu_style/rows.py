"""A row for each program, and the target for their geometric mean."""

from benchmarks.harness.rows import MS, Contender, Mean, Row, ours
from benchmarks.kernels.gpu_style.workloads import PROGRAMS

ROWS = tuple(
    Row(
        name=name,
        title=f"GPU-style {name}",
        unit=MS,
        ours=ours(f"kernels.gpu_style.ours:measure:{name}"),
        peers=(Contender("PoCL", f"kernels.gpu_style.with_pocl:measure:{name}"),),
    )
    for name in PROGRAMS
)
MEAN = Mean("gpu-style", "Eight GPU-style kernels, geometric mean", ROWS, speedup=2)
