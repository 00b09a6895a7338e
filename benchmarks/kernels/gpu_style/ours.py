"""The programs' kernels in Python, with bounds checks on and exact arithmetic.

Do not tune them for `cpu`. They show what its compiler makes of code that was written
for a GPU. `kernels.cl` has the same kernels in OpenCL C.
"""

import math
from collections.abc import Callable
from typing import Any

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks.harness.measurement import Array, Measurement, Run
from benchmarks.kernels.gpu_style.workloads import (
    BINS,
    BLOCK,
    HEAD_SIZE,
    KEY_TILE,
    PROGRAMS,
    QUERY_TILE,
    SOFTENING,
    TRANSPOSE_ROWS,
    TRANSPOSE_TILE,
    Program,
)

SCORE_SCALE = 1 / math.sqrt(HEAD_SIZE)


@rc.kernel
def stencil(out: Any, u: Any) -> None:
    x, y = kl.global_id(0), kl.global_id(1)
    height, width = u.shape
    if 0 < x < width - 1 and 0 < y < height - 1:
        out[y, x] = 0.2 * (
            u[y, x] + u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1]
        )


@rc.kernel
def transpose(out: Any, a: Any) -> None:
    # The extra column avoids bank conflicts.
    tile = kl.shared((TRANSPOSE_TILE, TRANSPOSE_TILE + 1), kl.f32)
    height, width = a.shape
    tx, ty = kl.local_id(0), kl.local_id(1)
    x = kl.group_id(0) * TRANSPOSE_TILE + tx
    y = kl.group_id(1) * TRANSPOSE_TILE + ty
    for j in range(0, TRANSPOSE_TILE, TRANSPOSE_ROWS):
        if x < width and y + j < height:
            tile[ty + j, tx] = a[y + j, x]
    kl.barrier()
    x = kl.group_id(1) * TRANSPOSE_TILE + tx
    y = kl.group_id(0) * TRANSPOSE_TILE + ty
    for j in range(0, TRANSPOSE_TILE, TRANSPOSE_ROWS):
        if x < height and y + j < width:
            out[y + j, x] = tile[tx, ty + j]


@rc.kernel
def reduce(sums: Any, x: Any) -> None:
    partial = kl.shared(BLOCK, kl.f32)
    t = kl.local_id(0)
    i = kl.group_id(0) * 2 * BLOCK + t
    total = x[i] if i < len(x) else 0.0
    if i + BLOCK < len(x):
        total += x[i + BLOCK]
    partial[t] = total
    kl.barrier()
    stride = BLOCK // 2
    while stride > 0:
        if t < stride:
            partial[t] += partial[t + stride]
        kl.barrier()
        stride >>= 1
    if t == 0:
        sums[kl.group_id(0)] = partial[0]


@rc.kernel
def scan_groups(out: Any, totals: Any, x: Any) -> None:
    running = kl.shared(BLOCK, kl.i32)
    t, i = kl.local_id(0), kl.global_id(0)
    running[t] = x[i] if i < len(x) else 0
    kl.barrier()
    offset = 1
    while offset < BLOCK:
        earlier = running[t - offset] if t >= offset else 0
        kl.barrier()
        running[t] += earlier
        kl.barrier()
        offset *= 2
    if i < len(x):
        out[i] = running[t]
    if t == BLOCK - 1:
        totals[kl.group_id(0)] = running[t]


@rc.kernel
def add_offsets(out: Any, totals: Any) -> None:
    group, i = kl.group_id(0), kl.global_id(0)
    if group > 0 and i < len(out):
        out[i] += totals[group - 1]


@rc.kernel
def clear(bins: Any) -> None:
    bins[kl.global_id(0)] = 0


@rc.kernel
def histogram(bins: Any, data: Any) -> None:
    counts = kl.shared(BINS, kl.i32)
    t = kl.local_id(0)
    for b in range(t, BINS, BLOCK):
        counts[b] = 0
    kl.barrier()
    for i in range(kl.global_id(0), len(data), kl.num_groups(0) * BLOCK):
        kl.atomic_add(counts, data[i], 1)
    kl.barrier()
    for b in range(t, BINS, BLOCK):
        kl.atomic_add(bins, b, counts[b])


@rc.kernel
def spmv(out: Any, starts: Any, columns: Any, values: Any, x: Any) -> None:
    row = kl.global_id(0)
    if row < len(out):
        total = 0.0
        for j in range(starts[row], starts[row + 1]):
            total += values[j] * x[columns[j]]
        out[row] = total


@rc.kernel
def nbody(out: Any, bodies: Any) -> None:
    tile = kl.shared((BLOCK, 4), kl.f32)
    t, i = kl.local_id(0), kl.global_id(0)
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax, ay, az = 0.0, 0.0, 0.0
    for start in range(0, len(bodies), BLOCK):
        for c in range(4):
            tile[t, c] = bodies[start + t, c]
        kl.barrier()
        for j in range(BLOCK):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = kl.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
            pull = tile[j, 3] * inverse * inverse * inverse
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        kl.barrier()
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@rc.kernel
def attention(out: Any, q: Any, k: Any, v: Any) -> None:
    keys = kl.shared((KEY_TILE, HEAD_SIZE), kl.f32)
    values = kl.shared((KEY_TILE, HEAD_SIZE), kl.f32)
    query, mixed = kl.local(HEAD_SIZE, kl.f32), kl.local(HEAD_SIZE, kl.f32)
    t, row, head = kl.local_id(0), kl.global_id(0), kl.group_id(1)
    for d in range(HEAD_SIZE):
        query[d] = q[head, row, d] * SCORE_SCALE
        mixed[d] = 0.0
    top, total = -math.inf, 0.0
    for start in range(0, k.shape[1], KEY_TILE):
        for e in range(t, KEY_TILE * HEAD_SIZE, QUERY_TILE):
            j, d = e // HEAD_SIZE, e % HEAD_SIZE
            keys[j, d] = k[head, start + j, d]
            values[j, d] = v[head, start + j, d]
        kl.barrier()
        for j in range(KEY_TILE):
            score = 0.0
            for d in range(HEAD_SIZE):
                score += query[d] * keys[j, d]
            new_top = max(top, score)
            fade, share = kl.exp(top - new_top), kl.exp(score - new_top)
            top, total = new_top, total * fade + share
            for d in range(HEAD_SIZE):
                mixed[d] = mixed[d] * fade + share * values[j, d]
        kl.barrier()
    for d in range(HEAD_SIZE):
        out[head, row, d] = mixed[d] / total


def prepare(program: Program, spec: str = "cpu") -> tuple[Run, Callable[[], Array]]:
    """Return functions that run the program and read its result."""
    device = rc.device(spec)
    buffers = {name: device.array(array) for name, array in program.arrays.items()}

    def run() -> None:
        for launch in program.launches:
            launcher = globals()[launch.kernel][launch.grid, launch.block]
            launcher(*(buffers[name] for name in launch.arrays))
        device.synchronize()

    return run, buffers["out"].numpy


def measure(name: str) -> Measurement:
    program = PROGRAMS[name]()
    return program.measure(*prepare(program))
