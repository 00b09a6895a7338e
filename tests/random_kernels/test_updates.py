"""Random updates lose nothing, and the emulator's sanitizer sees no race in them."""

import itertools
import random

import numpy as np
import pytest

import runtime_core as rc

SIZE = 8192
HEAD = [
    "x, y, t, g = kl.global_id(0), kl.global_id(1), kl.local_id(0), kl.group_id(0)",
    "total = kl.num_groups(0) * kl.local_size(0)",
]
GUARDS = [
    "x < n",
    "t == 0",
    "x == m",
    "x < n and y < m",
    "not (x >= n or y > 0)",
    "y == 0",
    "t < m",
]
LOOPS = [
    "n",
    "3",
    "t, n, 4",
    "x, 20, total",
    "x, 20, n",
    "x * n, x * n + m",
    "x * n, min((x + 1) * n, 20)",
    "m, -1, -1",
]


def index(rng, names):
    def term():
        name = rng.choice(names)
        digit = rng.choice(
            [name] * 8
            + [f"({name} {op} {by})" for op in ("//", "%") for by in ("n", 4)]
            + [
                f"({name} >> 1)",
                f"({name} & 1)",
                f"({name} ^ m)",
                f"kl.u8({name} * 64)",
                f"kl.i64({name})",
                f"(({name} + m) % n)",
                f"(199 - {name})",
            ]
        )
        return f"{digit} * {rng.choice([1, 1, 1, 2, 4, 8, 'n', 'n', 'm'])}"

    terms = [term() for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    return " + ".join([*terms, rng.choice(["0", "0", "1", "n"])])


def program(seed):
    rng = random.Random(seed)
    lines, names, depth = [], ["x", "x", "x", "y", "t", "g"], ""
    shared = None
    for _ in range(rng.choice([1, 1, 2])):
        depth, own = "", names
        if rng.random() < 0.5:
            lines, depth = [*lines, f"if {rng.choice(GUARDS)}:"], " "
        if rng.random() < 0.5:
            lines.append(f"{depth}for k in range({rng.choice(LOOPS)}):")
            depth, own = f"{depth} ", [*names, "k", "k", "k"]
        row = rng.choice(["0", "0", "y", "y", "x % 2", "g % 2"])
        is_like_first = (
            shared
            and ("k" in own or "k" not in shared.replace("kl.", ""))
            and rng.random() < 0.6
        )
        shared = (
            f"{shared} + {rng.choice([0, 1, 'm'])}"
            if is_like_first
            else index(rng, own)
        )
        lines.append(f"{depth}a[{row}, {shared}] += 1")
        if rng.random() < 0.25:  # as in an unrolled tile
            across, down = rng.choice([1, 2, 4]), rng.choice(["n", "m", "8", "n * m"])
            offsets = (
                f"{x * across} + {y} * {down}" for x in range(2) for y in range(3)
            )
            lines += [f"{depth}a[{row}, {shared} + {each}] += 1" for each in offsets][
                1:
            ]
    return "\n ".join(["def k(a, n, m):", *HEAD, *lines])


def in_python(text, grid, block, n, m):
    class Thread:
        u8, i64 = staticmethod(lambda v: v % 256), int
        local_size, num_groups = block.__getitem__, grid.__getitem__
        global_id = staticmethod(lambda d: place[d])
        local_id = staticmethod(lambda d: place[d] % block[d])
        group_id = staticmethod(lambda d: place[d] // block[d])

    exec(text, names := {"kl": Thread})
    counts = np.zeros((2, SIZE), np.int32)
    for place in np.ndindex(*np.multiply(grid, block)):  # noqa: B007
        names["k"](counts, n, m)
    return counts


def check(seed):
    # A narrow digit would wrap in the sum, where Python's does not.
    text, dev = program(seed).replace("kl.u8(", "one * kl.u8("), rc.device("emu")
    text = text.replace("total =", "one, total = n // n,")
    kernel = rc.kernel_from_source(text)
    launches = [((3, 1), (4, 1)), ((2, 2), (2, 1)), ((1, 1), (4, 2))]
    for (grid, block), n, m in itertools.product(launches, [1, 4, 5, 12], [1, 4]):
        a = dev.zeros((2, SIZE), np.int32)
        kernel[grid if grid[1] > 1 else grid[0], block](a, n, m)
        try:
            expected = in_python(text, grid, block, n, m)
        except IndexError:
            with pytest.raises(rc.KernelFault):
                dev.synchronize()
            continue
        np.testing.assert_array_equal(a.numpy(), expected, text)


@pytest.mark.parametrize("seed", range(120))
def test_a_random_update_loses_nothing(seed):
    check(seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(120, 3000))
def test_many_random_updates_lose_nothing(seed):
    check(seed)
