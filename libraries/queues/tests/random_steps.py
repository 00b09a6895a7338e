"""Runs random steps on several devices, and compares their results with NumPy's."""

import random

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl

LENGTH, MAX_N = 16, 8


@rc.kernel
def mix(out, x, a):
    out[kl.global_id(0)] = 3 * out[kl.global_id(0)] + x[kl.global_id(0)] + a


def step(seed, buffers, n, a, scale):
    """Run the same random commands on buffers or on NumPy arrays, two per device."""
    chance, pool = random.Random(seed), [list(pair) for pair in buffers]
    is_numpy = isinstance(pool[0][0], np.ndarray)
    for _ in range(chance.randint(1, 30)):
        own, other = chance.choice(pool), chance.choice(pool)
        length = scale * chance.choice([n, MAX_N - n, chance.randint(1, MAX_N)])
        dst, src, far = (
            buffer[(start := scale * chance.choice([0, n, MAX_N])) : start + length]
            for buffer in (*chance.sample(own, 2), chance.choice(other))
        )
        match chance.randrange(8), is_numpy:
            case 0 | 1 | 2, True:
                dst[:] = 3 * dst + src + a
            case 0 | 1 | 2, False:
                mix.over(length)(dst, src, a)
            case 3, _:
                dst.fill(7)
            case 4, _:
                whole = other[0]
                own.append(whole.copy() if is_numpy else whole.to(own[0].device))
            case _, True:
                dst[:] = far.copy()
            case _, False:
                dst.copy_from(far)
    return [chance.choice(pool)[-1]]


def check(devices, seeds, scale=1):
    """Replay two graphs in turn, with swapped buffers and without waiting between."""
    for seed in seeds[::2]:
        chance = random.Random(seed)
        values = np.random.default_rng(seed).integers(
            99, size=(len(devices), 3, LENGTH * scale), dtype="i4"
        )
        arrays = [list(rows) for rows in values]
        buffers = [
            list(map(d.array, rows)) for d, rows in zip(devices, values, strict=True)
        ]
        jitted = rc.jit(step, static=("seed", "scale"), bounds={"n": (0, MAX_N)})
        used = [
            chance.sample(range(len(devices)), chance.randint(1, len(devices)))
            for _ in "ab"
        ]
        for call in range(6):
            n, a, order = (
                chance.randint(0, MAX_N),
                chance.randrange(9),
                chance.sample(range(3), 2),
            )
            for run, memory in ((step, arrays), (jitted, buffers)):
                given = [[memory[d][i] for i in order] for d in used[call % 2]]
                (result,) = run(seed + call % 2, given, n, a, scale)
                memory[0].append(
                    result.copy() if run is step else result.to(result.device)
                )
        assert jitted.stats.captures == 2
        for own, expected in zip(buffers, arrays, strict=True):
            for buffer, array in zip(own, expected, strict=True):
                np.testing.assert_array_equal(buffer.numpy(), array, f"seed {seed}")
