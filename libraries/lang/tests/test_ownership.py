"""Where each thread has its own element, an update is a plain load and a store."""

import numpy as np
import pytest

import runtime_core as rc
import runtime_core_emu as emu

HEAD = "def k(a, m, data, n):\n i, j = kl.global_id(0), kl.global_id(1)\n "
STRIDE = "kl.num_groups(0) * kl.local_size(0)"
TILE = "\n".join(
    f"a[(i * 3 + {y}) * (n + n) + j * 2 + {x}] += 1" for y in range(3) for x in range(2)
)
LAUNCHES = {
    "over": lambda kernel: kernel.over(8),
    "over 2": lambda kernel: kernel.over((8, 4)),
    "alone": lambda kernel: kernel.over(1),
    "grid": lambda kernel: kernel[2, 4],
    "group": lambda kernel: kernel[1, 8],
    "tuple": lambda kernel: kernel[(2, 1, 1), 4],
    "grid 2": lambda kernel: kernel[(2, 2), (4, 3)],
}


def atomics(launch, body):
    dev = rc.device("emu")
    a, m, data = dev.zeros(512), dev.zeros((16, 16)), dev.array(np.arange(16), "u1")
    kernel = rc.kernel_from_source(HEAD + body.replace("\n", "\n "))
    with emu.trace() as trace:
        LAUNCHES[launch](kernel)(a, m, data, 4)
    assert a.numpy().any() or m.numpy().any()
    return sum(step.op.startswith("atomic") for step in trace.steps)


@pytest.mark.parametrize(
    ("launch", "body"),
    [
        *((launch, "a[i] += 1") for launch in ("over", "grid", "group", "tuple")),
        ("over", "a[len(a) - 1 - i] -= 1"),
        ("over", "a[2 * i + n] += 1\na[2 * i + n + 1] += 1"),
        ("over", "a[3 * i] += 1\na[3 * i + 1] += 1\na[3 * i + 2] += 1"),
        ("over", "a[i] += 1\na[2 * n + i] += 1"),
        ("over", "a[kl.i64(i) * n] += 1"),
        ("over", "a[(i + n) % 8] += 1"),
        ("over", "a[i ^ n] += 1"),
        ("over", "m[i // n, i % n] += 1"),
        ("over", "m[i & 3, i >> 2] += 1"),
        ("over", "y = i // n\nm[y, i - y * n] += 1"),
        ("over", "m[i, data[i]] += 1"),
        ("over", "a[i * 16 + (data[i] & 15)] += 1"),
        ("over", "row = m[i]\nfor k in range(len(row)): row[k] += 1"),
        ("over", "for k in range(n): a[i * n + k] += 1"),
        ("over", "for k in range(n): a[k * 8 + i] += 1"),
        ("over", "for k in range(i * n, min((i + 1) * n, 30)): a[k] += 1"),
        ("over", "if i == 0: a[0] += 1"),
        ("over", "if i != n: return\na[0] += 1"),
        ("over 2", "for k in range(n): m[i, j] += k"),
        ("over 2", "m[i, i + j] += 1"),
        ("over 2", "a[i * n + j] += 1\na[i * n + j] *= 2"),
        ("over 2", "a[i * m.shape[1] + j] += 1"),
        ("over 2", TILE),
        ("over", "\n".join(f"a[{k} * 2 * n + i] += 1" for k in range(9))),
        ("alone", "for k in range(n): a[data[k]] += 1"),
        ("grid", f"for k in range(i, 100, {STRIDE}): a[k] += 1"),
        ("grid", f"for k in range(i, 9, {STRIDE}): a[k] += 1\n" * 2),
        ("grid", f"while i < 100:\n a[i] += 1\n i += {STRIDE}"),
        ("grid", "a[kl.group_id(0) * kl.local_size(0) + kl.local_id(0)] += 1"),
        (
            "grid",
            "for k in range(kl.local_id(0), 7, 4): a[kl.group_id(0) * 7 + k] += 1",
        ),
        ("grid", "if kl.local_id(0) == 0: a[kl.group_id(0)] += 1"),
        ("grid", "if kl.lane_id() == 0: m[kl.group_id(0), kl.subgroup_id()] += 1"),
        (
            "grid",
            "s = kl.shared(8, kl.f32)\ns[i] = 0\ns[i] += 1\na[i] = 1",
        ),
        ("grid 2", "if i < 7 and j < n: a[i * n + j] += 1"),
        ("grid 2", "if i >= 7 or j >= n: return\na[i * n + j] += 1"),
    ],
)
def test_no_atomic_runs_where_threads_cannot_meet(launch, body):
    assert atomics(launch, body) == 0


@pytest.mark.parametrize(
    ("launch", "body"),
    [
        ("over", "a[data[i]] += 1"),
        ("over", "a[i] += 1\na[i + 1] += 1"),
        ("over", "a[i] += 1\nkl.atomic_max(a, data[i], 0)"),
        ("over", "if i < 2: a[0] += 1"),
        ("over", "if i == 0: a[0] += 1\nif i == 1: a[0] += 1"),
        ("over", "a[kl.u8(i * 64)] += 1"),
        ("over 2", "a[i] += 1"),
        ("over 2", TILE.replace("j * 2", "j")),
        ("over", "\n".join(f"a[{k} * n + i] += 1" for k in range(9))),
        ("grid", "a[kl.local_id(0)] += 1"),
        ("grid 2", "a[i * n + j] += 1"),
    ],
)
def test_atomics_run_where_they_may(launch, body):
    assert atomics(launch, body) > 0


def test_an_update_that_needs_an_atomic_which_does_not_exist_is_refused(dev):
    kernel = rc.kernel_from_source("def k(a):\n a.view(kl.i32)[0] += 1")
    with pytest.raises(rc.CompileError, match="no atomics for the int32 elements"):
        kernel.over(2)(dev.zeros(4, np.uint8))
