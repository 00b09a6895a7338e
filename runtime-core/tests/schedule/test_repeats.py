"""A schedule that recurs is replayed, and nothing but its speed shows that."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core._schedule._repeat import Repeat

SETTINGS = SimpleNamespace(bias=0)


@rc.kernel
def scale(out, x, a):
    i = kl.global_id(0)
    out[i] = a * x[i] + SETTINGS.bias


@pytest.fixture
def lowered(monkeypatch):
    """The number of runs so far that have gone item by item."""
    runs, hear = [], Repeat.consider
    monkeypatch.setattr(Repeat, "consider", lambda *a: runs.append(0) or hear(*a))
    return runs.__len__


@pytest.fixture
def twice(dev):
    """Runs one schedule, which multiplies the first `n` elements by `a` twice."""
    n, a = rc.Var("n", 0, 8), rc.Var("a", dtype=float)
    x, middle, out = (rc.Placeholder(n, "f4", dev) for _ in range(3))
    items = [
        rc.Launch(scale, (middle, x, a), over=n),
        rc.Launch(scale, (out, middle, a), over=n),
    ]
    return lambda data, count, factor: rc.run_schedule(
        items, {x: data, n: count, "a": factor}
    )[out]


def test_new_values_and_buffers_need_no_lowering(dev, twice, lowered):
    host = np.arange(8, dtype="f4")
    results = [twice(dev.array(host + n), n, n / 2) for n in range(9)]
    for n, result in enumerate(results):
        assert result.numpy().tolist() == ((host + n)[:n] * (n / 2) ** 2).tolist()
    assert lowered() == 2


def test_a_bad_value_gets_the_message_of_a_first_run(dev, twice):
    def message(*args):
        with pytest.raises(rc.ArgumentError) as raised:
            twice(*args)
        return raised.value.message

    x = dev.zeros(4)
    bad = [(x, 9, 1.0), (x, 5, 1.0), (x, 1.5, 1.0), (dev.zeros(4, "i4"), 1, 1.0)]
    first = [message(*args) for args in bad]
    for _ in range(4):
        twice(x, 1, 1.0)
    assert [message(*args) for args in bad] == first


def test_a_changed_constant_and_changing_shapes_are_followed(dev, twice, monkeypatch):
    for length in range(1, 30):
        monkeypatch.setattr(SETTINGS, "bias", length // 10)
        result = twice(dev.array(np.ones(length, "f4")), 1, 1.0)
        assert result.numpy().tolist() == [1 + 2 * (length // 10)]


def test_changes_to_the_list_and_to_parts_of_its_items_are_followed(dev):
    x, value, over = dev.zeros(3), np.array(0.0), [1]
    filled, covered = [rc.Fill(x, value)], [rc.Launch(scale, (x, x, 2.0), over=over)]
    for turn in range(1, 7):
        value[...], over[0] = turn, turn // 2
        rc.run_schedule(filled)
        rc.run_schedule(covered)
        assert x.numpy().tolist() == [turn * (1 + (i < turn // 2)) for i in range(3)]
    items = [rc.Fill(x, 1)]
    for _ in range(4):
        rc.run_schedule(items)
    items[0] = rc.Fill(x, 2)
    rc.run_schedule(items)
    assert x.numpy().tolist() == [2] * 3


def test_what_only_a_plain_run_allows_goes_on_working(dev):
    x, block = dev.zeros(4), rc.Var("block", 1, 4)
    items = [rc.Fill(x, 1), rc.Launch(scale, (x, x, 2.0), grid=1, block=block)]
    for size in (1, 2, 3, 4, 1, 2):
        rc.run_schedule(items, {block: size})
        assert x.numpy().sum() == 4 + size


def test_a_schedule_keeps_its_buffers_no_longer_than_its_items(dev):
    x = dev.zeros(1)
    items, reference = [rc.Launch(scale, (x, x, 1.0), over=1)], weakref.ref(x._storage)
    for _ in range(4):
        rc.run_schedule(items)
    del x, items
    gc.collect()
    assert reference() is None


def test_a_schedule_is_not_replayed_if_that_would_need_more_memory(dev, lowered):
    """The output could take the place of the temporary, which has died by then."""
    first, last = (rc.Placeholder(1 << 22, "u1", dev) for _ in range(2))
    items = [rc.Fill(first, 1), rc.Fill(last, 2)]
    for _ in range(5):
        assert rc.run_schedule(items, outputs=[last])[last][:1].numpy()[0] == 2
    assert lowered() == 5
