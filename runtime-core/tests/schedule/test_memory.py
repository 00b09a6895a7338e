"""A run holds only what is live."""

import gc
import re
import weakref

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core._device._memory import Allocator
from runtime_core._symbolic._var import _FREE

LENGTH = 1024


@rc.kernel
def increment(out, x):
    out[kl.global_id(0)] = x[kl.global_id(0)] + 1


def chain(dev, count):
    links = [rc.Placeholder(LENGTH, np.int32, dev) for _ in range(count + 1)]
    yield rc.Fill(links[0], 0)
    for i in range(count):
        yield rc.Launch(increment, [links[i + 1], links[i]], over=LENGTH)


@pytest.fixture
def held(monkeypatch):
    """The size of each allocation, and how many were held just after it."""
    history, blocks = [], set()
    allocate, release = Allocator.allocate, Allocator.release

    def allocating(self, nbytes):
        storage = allocate(self, nbytes)
        if nbytes % (4 * LENGTH) == 0:
            blocks.add(storage.block.address)
            history.append((nbytes, len(blocks)))
        return storage

    def releasing(self, block):
        blocks.discard(block.address)
        release(self, block)

    increment.over(1)(*[rc.device("cpu").zeros(1, np.int32)] * 2)
    monkeypatch.setattr(Allocator, "allocate", allocating)
    monkeypatch.setattr(Allocator, "release", releasing)
    gc.disable()  # a collection must not be what frees them
    yield history
    gc.enable()


def test_a_chain_of_1000_steps_holds_two_links(dev, held):
    (result,) = rc.run_schedule(list(chain(dev, 1000))).values()
    assert (result.numpy() == 1000).all()
    assert (len(held), max(count for _, count in held)) == (1001, 2)


def test_a_replayed_chain_holds_two_links_and_its_result(dev):
    graph = rc.jit(lambda: [*rc.run_schedule(chain(dev, 1000)).values()]).capture()
    assert (graph()[0].numpy() == 1000).all()
    assert re.search(rf"\b{2 * 4 * LENGTH:,}\b", graph.explain())


def test_memory_is_allocated_at_the_first_write_and_at_its_largest(dev, held):
    out, seen = rc.Placeholder((rc.Var("n", 1, 3), LENGTH), np.int32, dev), []
    look = rc.HostCall(lambda: seen.append([nbytes for nbytes, _ in held]))
    result = rc.run_schedule([look, rc.Fill(out, 1), look], {"n": 1})[out]
    assert seen == [[], [3 * 4 * LENGTH]]
    assert result.shape == (1, LENGTH)


@pytest.mark.parametrize("container", [list, iter])
def test_an_item_and_its_buffers_are_released_once_it_has_run(dev, container):
    references, alive = [], []

    def watched(value):
        references.append(weakref.ref(value))
        return value

    def look():
        alive.append([reference() is not None for reference in references])

    out = rc.Placeholder(LENGTH, np.int32, dev)
    rc.run_schedule(
        container(
            [
                rc.HostCall(look),
                rc.HostCall(watched(lambda: None)),
                rc.Copy(out, watched(dev.zeros(LENGTH, np.int32))),
                rc.HostCall(look),
            ]
        )
    )
    assert alive == [[True, True], [False, False]]


def test_a_supplied_buffer_is_released_after_its_last_use(dev, held):
    x, y, z = (rc.Placeholder(LENGTH, np.int32, dev) for _ in range(3))
    rc.run_schedule([rc.Copy(y, x), rc.Copy(z, y)], {x: dev.zeros(LENGTH, np.int32)})
    assert [count for _, count in held] == [1, 2, 2]


def test_the_callers_list_is_left_as_it_was(dev):
    schedule = list(chain(dev, 2))
    before = list(schedule)
    rc.run_schedule(schedule)
    assert schedule == before


def test_an_allocation_that_fails_names_its_item(dev):
    huge = rc.Placeholder(2**58, np.uint8, dev)
    with pytest.raises(rc.OutOfMemory, match=r"item 0 \(Allocate\): cannot allocate"):
        rc.run_schedule([rc.Allocate(huge)])


def test_variables_that_are_dropped_leave_nothing_behind(dev):
    gc.collect()
    before = len(_FREE._variables), len(_FREE._known)
    for _ in range(50):
        n = rc.Var("n", 0, 9)
        rc.Placeholder(rc.cdiv(n, 2) * n + 1, np.int8, dev)[n:].reshape(-1, 1)
    del n
    assert (len(_FREE._variables), len(_FREE._known), _FREE.numbers) == (*before, [])
