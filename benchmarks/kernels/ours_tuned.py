"""Kernels that are tuned for `cpu`, although they run on every device."""

import math
from typing import Any

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks.harness.measurement import (
    Measurement,
)
from benchmarks.kernels import workloads
from benchmarks.kernels.ours import Case

# The tile of the product that one thread sums. It takes 12 of AVX2's 16 registers.
ROWS, COLUMNS = 6, 2


def row_softmax(out: Any, x: Any) -> None:
    """Each group is a single subgroup, and computes one row."""
    row, lane, lanes = kl.group_id(0), kl.local_id(0), kl.local_size(0)
    top = -math.inf
    for j in range(lane, x.shape[1], lanes):
        top = max(top, x[row, j])
    top = kl.subgroup_max(top)
    total = 0.0
    for j in range(lane, x.shape[1], lanes):
        share = kl.exp(x[row, j] - top)
        out[row, j] = share
        total += share
    scale = 1 / kl.subgroup_sum(total)
    for j in range(lane, x.shape[1], lanes):
        out[row, j] *= scale


def pack_panels(panels: Any, b: Any) -> None:
    """Cut `b` into panels of a few columns, each of them contiguous in memory."""
    k, panel, j = kl.global_id(0), kl.global_id(1), kl.global_id(2)
    column = panel * panels.shape[2] + j
    panels[panel, k, j] = b[k, column] if column < b.shape[1] else 0


def panel_product(c: Any, a: Any, panels: Any) -> None:
    """Each group is one subgroup, and multiplies ROWS rows of `a` with one panel."""
    first, last = kl.group_id(0) * ROWS, len(a) - 1
    panel, lane, lanes = kl.group_id(1), kl.local_id(0), kl.local_size(0)
    sums = kl.local((ROWS, COLUMNS), kl.f32)
    for r in range(ROWS):
        for j in range(COLUMNS):
            sums[r, j] = 0
    for k in range(a.shape[1]):
        for r in range(ROWS):
            for j in range(COLUMNS):
                sums[r, j] += (
                    a[min(first + r, last), k] * panels[panel, k, j * lanes + lane]
                )
    for r in range(ROWS):
        for j in range(COLUMNS):
            column = (panel * COLUMNS + j) * lanes + lane
            if first + r <= last and column < c.shape[1]:
                c[first + r, column] = sums[r, j]


def softmax_launch(device: rc.Device, rows: int, checked: bool = True) -> Any:
    kernel = rc.kernel(checked=checked)(row_softmax)
    return kernel[rows, device.capabilities.subgroup_size]


def matmul_launch(checked: bool = True) -> Any:
    """Return a function of `c`, `a` and `b` that computes `c = a @ b`."""
    pack = rc.kernel(checked=checked)(pack_panels)
    multiply = rc.kernel(checked=checked, fast_math=True)(panel_product)

    def launch(c: rc.Buffer, a: rc.Buffer, b: rc.Buffer) -> None:
        lanes = c.device.capabilities.subgroup_size
        depth, width = len(b), COLUMNS * lanes
        count = rc.cdiv(b.shape[1], width)
        panels = c.device.empty((count, depth, width))
        pack.over((depth, count, width))(panels, b)
        multiply[(rc.cdiv(len(a), ROWS), count), lanes](c, a, panels)

    return launch


def softmax_case(checked: bool = True) -> Case:
    x = workloads.softmax_input()
    launch = softmax_launch(rc.device("cpu"), len(x), checked)
    return Case(launch, [np.zeros_like(x), x], workloads.measure_softmax)


def matmul_case(checked: bool = True) -> Case:
    a, b = workloads.matmul_inputs()
    arrays = [np.zeros_like(a), a, b]
    return Case(matmul_launch(checked), arrays, workloads.measure_matmul)


def softmax() -> Measurement:
    return softmax_case().measure()


def matmul() -> Measurement:
    return matmul_case().measure()
