"""The JIT's hazards and its `verify` mode, on the conformance suite's random steps."""

import random

import pytest

from runtime_core.backend import SequentialRunner
from runtime_core_conformance.cases.differential import steps


class Shuffling(SequentialRunner):
    """Runs a batch in a random order that respects only its dependencies."""

    def replay(self, table, /):
        rng, waiting = random.Random(0), dict(enumerate(self.batch.dependencies))
        while waiting:
            ready = [i for i, after in waiting.items() if not waiting.keys() & after]
            del waiting[i := rng.choice(ready)]
            self.batch.nodes[i].run(table)


def assert_replays_agree(dev, seeds):
    for seed in seeds:
        text = steps.random_step(seed)
        replayed = steps.observe(text, seed, steps.OnDevice(dev), jitted=True)
        assert replayed == steps.observe(text, seed, steps.InNumpy()), text


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.long)])
def test_any_order_that_the_hazards_allow_gives_the_same(dev, monkeypatch, count):
    monkeypatch.setattr(dev._driver, "graph_runner", Shuffling)
    assert_replays_agree(dev, range(count))


def test_verify_finds_no_difference_in_an_unchanging_step(dev, monkeypatch):
    monkeypatch.setenv("RUNTIME_CORE_JIT", "verify")
    assert_replays_agree(dev, range(15))
