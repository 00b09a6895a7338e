"""Random steps: replay, eager execution and a NumPy model must agree."""

import random

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core.backend import SequentialRunner

LENGTH, MAX_N = 24, 8
HELD = 2


@rc.kernel
def combine(out, x, y, a):
    i = kl.global_id(0)
    out[i] = x[i] * 3 + y[i] + a


@rc.kernel
def combine_in_order(out, x, y, a):
    """One thread, so that its arguments may overlap."""
    for i in range(out.shape[0]):
        out[i] = x[i] * 3 + y[i] + a


def reverse(out, x, a):
    out[:] = x[::-1] + a


class OnDevice:
    def __init__(self, dev):
        self.dev = dev

    def array(self, values):
        return self.dev.array(values, np.int32)

    def zeros(self, length):
        return self.dev.zeros(length, np.int32)

    def combined(self, x, y, a):
        out = self.dev.empty(x.shape, np.int32)
        combine.over(x.shape)(out, x, y, a)
        return out

    def combine(self, out, x, y, a):
        combine_in_order[1, 1](out, x, y, a)

    def copy(self, out, x):
        out.copy_from(x)

    def reverse(self, out, x, a):
        rc.host_call(reverse, out, x, a, writes=[out])

    def note(self, log, x):
        rc.host_call(lambda array: log.append(array.tolist()), x)


class Model:
    def array(self, values):
        return np.array(values, np.int32)

    def zeros(self, length):
        return np.zeros(length, np.int32)

    def combined(self, x, y, a):
        return x * 3 + y + a

    def combine(self, out, x, y, a):
        for i in range(len(out)):
            out[i : i + 1] = self.combined(x[i : i + 1], y[i : i + 1], a)

    def copy(self, out, x):
        out[:] = x.copy()

    def reverse(self, out, x, a):
        reverse(out, x, a)

    def note(self, log, x):
        log.append(x.tolist())


def run_step(seed, on, buffers, n, a, log):
    """The same commands for the same seed, whatever `n` and `a` are."""
    rng = random.Random(seed)
    # Each buffer, with a length that it has for any n.
    pool = [(buffer, LENGTH) for buffer in buffers]

    def view(length):
        buffer, least = rng.choice(pool)
        starts = [0, rng.randint(0, least - MAX_N)]
        if least >= 2 * MAX_N:
            starts += [n, MAX_N - n, n // 2 + 1, (3 * n) % 5]
        start = rng.choice(starts)
        return buffer[start : start + length]

    for _ in range(rng.randint(1, 25)):
        length = rng.choice([n, MAX_N - n, n // 2, rng.randint(0, MAX_N)])
        number = rng.choice([a, a - n, 7])
        match rng.randrange(11):
            case 0:
                pool.append((on.zeros(2 * MAX_N + 5 * length), 2 * MAX_N))
            case 1:
                pool.append((on.array(rng.sample(range(99), LENGTH)), LENGTH))
            case 2 | 3:
                pool.append((on.combined(view(MAX_N), view(MAX_N), number), MAX_N))
            case 4:
                on.copy(view(length), on.combined(view(length), view(length), number))
            case 5 | 6:
                on.combine(view(length), view(length), view(length), number)
            case 7:
                on.copy(view(length), view(length))
            case 8:
                view(length).view(rng.choice([np.uint8, np.int32])).fill(
                    rng.randrange(9)
                )
            case 9:
                on.reverse(view(length), view(length), number)
            case 10:
                on.note(log, view(length))
    return [view(rng.choice([n, MAX_N])) for _ in range(rng.randrange(4))]


def run_calls(seed, on, wrap):
    """Everything that can be observed of several calls of one step."""
    rng = random.Random(-seed)
    memory = [on.array(rng.sample(range(999), 2 * LENGTH)) for _ in range(5)]
    held = [buffer[:LENGTH] for buffer in memory[:HELD]]
    log, results = [], []
    step = wrap(lambda given, n, a: run_step(seed, on, [*given, *held], n, a, log))
    for _ in range(2):
        places = [(rng.randrange(5), rng.choice([0, 0, 3, LENGTH])) for _ in "abc"]
        for _ in range(3):
            given = [memory[i][start : start + LENGTH] for i, start in places]
            results += step(given, rng.randint(0, MAX_N), rng.randint(-9, 9))
            # The same overlaps in other memory, which the same capture must serve.
            places = [(i if i < HELD else HELD + (i - 1) % 3, at) for i, at in places]
    return [np.asarray(buffer).tolist() for buffer in (*memory, *results)], log


def assert_all_agree(dev, seed):
    steps = []

    def jitted(function):
        steps.append(rc.jit(function, bounds={"n": (0, MAX_N)}))
        return steps[0]

    expected = run_calls(seed, Model(), lambda function: function)
    assert run_calls(seed, OnDevice(dev), lambda function: function) == expected, seed
    assert run_calls(seed, OnDevice(dev), jitted) == expected, seed
    assert steps[0].stats.captures <= 2, seed


class Shuffling(SequentialRunner):
    """Runs a batch in a random order that respects only its dependencies."""

    def replay(self, table, /):
        rng, waiting = random.Random(0), dict(enumerate(self.batch.dependencies))
        while waiting:
            ready = [
                i for i, after in waiting.items() if waiting.keys().isdisjoint(after)
            ]
            del waiting[i := rng.choice(ready)]
            self.batch.nodes[i].run(table)


SEEDS = pytest.mark.parametrize(
    "seeds",
    [range(60), pytest.param(range(60, 2000), marks=pytest.mark.long)],
    ids=["few", "many"],
)


@SEEDS
def test_replay_equals_eager_and_numpy(dev, seeds):
    for seed in seeds:
        assert_all_agree(dev, seed)


@SEEDS
def test_any_order_that_the_hazards_allow_gives_the_same(dev, monkeypatch, seeds):
    monkeypatch.setattr(dev._driver, "graph_runner", Shuffling)
    for seed in seeds:
        assert_all_agree(dev, seed)


def test_verify_finds_no_difference_in_an_unchanging_step(dev, monkeypatch):
    monkeypatch.setenv("RUNTIME_CORE_JIT", "verify")
    for seed in range(15):
        assert_all_agree(dev, seed)
