"""The eight programs: their arrays, their launches and NumPy's answers.

Both contenders run these launches, and give their kernels the names that are used here.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.harness.measurement import (
    Array,
    Measurement,
    Run,
    check_close,
    time_calls,
)

BLOCK = 256
TRANSPOSE_TILE = 32
TRANSPOSE_ROWS = 8
BINS = 256
SOFTENING = 0.01
HEAD_SIZE = 64
QUERY_TILE = 64
KEY_TILE = 32


@dataclass(frozen=True)
class KernelLaunch:
    """One launch. OpenCL C also gets `sizes`, because its arrays have no shape."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arrays: tuple[str, ...]
    sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Program:
    """After each run, the array "out" is within `tolerance` of `expected()`."""

    arrays: dict[str, Array]
    launches: list[KernelLaunch]
    expected: Callable[[], Array]
    tolerance: float = 0

    def measure(self, run: Run, read: Callable[[], Array]) -> Measurement:
        seconds, _ = time_calls(run)
        check_close(read(), self.expected(), self.tolerance)
        return Measurement(seconds)


def _uniform(*shape: int) -> Array:
    return np.random.default_rng(shape).random(shape, np.float32)


def _groups(threads: int, block: int = BLOCK) -> int:
    return -(-threads // block)


def stencil(height: int = 2048, width: int = 2048) -> Program:
    """A Jacobi step on five points. The border stays zero."""
    u = _uniform(height, width)
    grid = _groups(width, 16), _groups(height, 16)
    return Program(
        {"out": np.zeros_like(u), "u": u},
        [KernelLaunch("stencil", grid, (16, 16), ("out", "u"), (height, width))],
        lambda: np.pad(
            (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
            / 5,
            1,
        ),
        tolerance=1e-6,
    )


def transpose(height: int = 2048, width: int = 2048) -> Program:
    a = _uniform(height, width)
    grid = _groups(width, TRANSPOSE_TILE), _groups(height, TRANSPOSE_TILE)
    block = TRANSPOSE_TILE, TRANSPOSE_ROWS
    return Program(
        {"out": np.zeros((width, height), np.float32), "a": a},
        [KernelLaunch("transpose", grid, block, ("out", "a"), (height, width))],
        lambda: a.T,
    )


def reduction(length: int = 1 << 23) -> Program:
    """The sum of an array. Each pass leaves one sum for each group."""
    x = _uniform(length)
    arrays, launches, source = {"x": x}, [], "x"
    while source != "out":
        groups = _groups(length, 2 * BLOCK)
        sums = f"{source} sums" if groups > 1 else "out"
        arrays[sums] = np.zeros(groups, np.float32)
        launches.append(
            KernelLaunch("reduce", (groups,), (BLOCK,), (sums, source), (length,))
        )
        source, length = sums, groups
    return Program(
        arrays,
        launches,
        lambda: x.sum(dtype=np.float64, keepdims=True),
        tolerance=1e-6 * len(x),
    )


def scan(length: int = 1 << 22) -> Program:
    """Running sums: of each group, then of the groups' totals, which are added back."""
    x = (_uniform(length) * 100).astype(np.int32)
    arrays = {"x": x, "out": np.zeros_like(x)}

    def passes(out: str, source: str) -> list[KernelLaunch]:
        length = len(arrays[source])
        groups = _groups(length)
        totals = f"{out} totals"
        arrays[totals] = np.zeros(groups, np.int32)
        grid_and_block = (groups,), (BLOCK,)
        first = KernelLaunch(
            "scan_groups", *grid_and_block, (out, totals, source), (length,)
        )
        if groups == 1:
            return [first]
        last = KernelLaunch("add_offsets", *grid_and_block, (out, totals), (length,))
        return [first, *passes(totals, totals), last]

    return Program(arrays, passes("out", "x"), x.cumsum)


def histogram(length: int = 1 << 23) -> Program:
    """Counts of bytes, which are commonest near the middle, as in a photograph."""
    data = (_uniform(2, length).mean(axis=0) * (BINS - 1)).round().astype(np.uint8)
    return Program(
        {"out": np.zeros(BINS, np.int32), "data": data},
        [
            KernelLaunch("clear", (1,), (BINS,), ("out",)),
            KernelLaunch("histogram", (240,), (BLOCK,), ("out", "data"), (length,)),
        ],
        lambda: np.bincount(data, minlength=BINS),
    )


def spmv(rows: int = 200_000) -> Program:
    """Compressed rows of 1 to 32 entries, within 2,000 columns of the diagonal."""
    random = np.random.default_rng(3)
    row_of = np.repeat(np.arange(rows), random.integers(1, 33, rows))
    starts = np.searchsorted(row_of, np.arange(rows + 1)).astype(np.int32)
    columns = (row_of + random.integers(-2000, 2001, len(row_of))) % rows
    values, x = _uniform(len(row_of)), _uniform(rows)
    arrays = {
        "out": np.zeros_like(x),
        "starts": starts,
        "columns": columns.astype(np.int32),
        "values": values,
        "x": x,
    }
    return Program(
        arrays,
        [KernelLaunch("spmv", (_groups(rows),), (BLOCK,), tuple(arrays), (rows,))],
        lambda: np.bincount(row_of, values * x[columns]),
        tolerance=1e-4,
    )


def nbody(count: int = 4096) -> Program:
    """The accelerations of bodies (x, y, z, mass). `BLOCK` divides `count`."""
    bodies = _uniform(count, 4)
    bodies[:, 3] /= count

    def expected() -> Array:
        places, masses = bodies[:, :3].astype(np.float64), bodies[:, 3]
        norms = (places**2).sum(axis=1)
        squares = norms[:, None] + norms - 2 * places @ places.T + SOFTENING
        pulls = masses / (squares * np.sqrt(squares))
        return np.asarray(pulls @ places - pulls.sum(axis=1)[:, None] * places)

    return Program(
        {"out": np.zeros((count, 3), np.float32), "bodies": bodies},
        [
            KernelLaunch(
                "nbody", (count // BLOCK,), (BLOCK,), ("out", "bodies"), (count,)
            )
        ],
        expected,
        tolerance=1e-4,
    )


def attention(heads: int = 8, length: int = 512) -> Program:
    """Attention with a running softmax. `QUERY_TILE` divides `length`."""
    shape = 3, heads, length, HEAD_SIZE
    q, k, v = np.random.default_rng(4).standard_normal(shape, np.float32)

    def expected() -> Array:
        shares = np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) / np.sqrt(HEAD_SIZE))
        return np.asarray(shares / shares.sum(axis=2, keepdims=True) @ v)

    arrays = {"out": np.zeros_like(q), "q": q, "k": k, "v": v}
    grid_and_block = (length // QUERY_TILE, heads), (QUERY_TILE, 1)
    return Program(
        arrays,
        [KernelLaunch("attention", *grid_and_block, tuple(arrays), (length,))],
        expected,
        tolerance=1e-4,
    )


PROGRAMS: dict[str, Callable[..., Program]] = {
    make.__name__: make
    for make in (stencil, transpose, reduction, scan, histogram, spmv, nbody, attention)
}
