"""The host inside a step: reads, uploads, `rc.host_call` and faults."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import runtime_core as rc


def items(buffer):
    return buffer.numpy().tolist()


@pytest.fixture
def x(dev):
    return dev.array([1, 2], np.int32)


@pytest.mark.parametrize(
    "read",
    [
        lambda b: b.numpy(),
        lambda b: np.asarray(b),
        lambda b: np.from_dlpack(b),
        lambda b: bool(b),
        lambda b: b.device.event(),
    ],
)
@pytest.mark.parametrize("is_held", [False, True])
def test_reading_while_recording_raises_at_that_line(x, read, is_held):
    with pytest.raises(rc.CaptureError, match="hint") as raised:
        rc.jit(lambda b: read(x if is_held else b))(x)
    assert raised.value.location[:2] == (__file__, read.__code__.co_firstlineno)


@pytest.mark.parametrize(
    "derive",
    [
        lambda a: a,
        lambda a: a[::-1],
        lambda a: [a],
        lambda a: np.broadcast_to(a, (1, 2)),
        memoryview,
    ],
    ids=["itself", "view", "in a list", "read-only view", "memoryview"],
)
def test_an_upload_follows_an_outside_array(dev, derive):
    table = np.zeros(2, np.int32)
    step = rc.jit(lambda: dev.array(derive(table)))
    for captures, table[0] in enumerate((3, 5), start=1):
        assert items(step()) == items(step()) == np.array(derive(table)).tolist()
        assert step.stats.captures == captures


def test_a_copy_follows_an_array_in_an_attribute(x):
    class Holder:
        def __init__(self):
            self.tables = {"k": np.zeros(2, np.int32)}

    holder, step = Holder(), rc.jit(lambda holder: x.copy_from(holder.tables["k"]))
    for holder.tables["k"][1] in 3, 5:
        step(holder)
        assert items(x) == holder.tables["k"].tolist()


def test_sharing_an_array_while_recording_raises():
    with pytest.raises(rc.CaptureError, match="DLPack import"):
        rc.jit(lambda: rc.from_dlpack(np.zeros(2)))()


def test_a_read_only_outside_array_can_be_uploaded(dev):
    table = np.array([1, 2])
    table.flags.writeable = False
    assert items(rc.jit(lambda: dev.array(table[::-1]))()) == [2, 1]


def test_capturing_does_not_run_a_host_call():
    seen = []
    graph = rc.jit(lambda: rc.host_call(seen.append, 1)).capture()
    assert seen == []
    graph()
    assert seen == [1]


def test_arrays_are_read_only_unless_in_writes(x):
    step = rc.jit(lambda x: rc.host_call(lambda array: array.fill(0), x))
    with pytest.raises(ValueError, match="read-only"):
        step(x)
    assert items(x) == [1, 2]


def test_a_host_call_runs_on_the_calling_thread():
    seen = []
    step = rc.jit(lambda: rc.host_call(lambda: seen.append(threading.get_ident())))
    step()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(lambda: (step(), threading.get_ident())).result()[1]
    assert seen == [threading.get_ident(), other]


@pytest.mark.parametrize(
    "call",
    [
        lambda log, n: rc.host_call(list.append, log, n),
        lambda log, n: rc.host_call(log.append, n),
        lambda log, n: rc.host_call(lambda: log.append(n)),
        lambda log, n: rc.host_call(lambda to=log, *, n=n: to.append(n)),
        lambda log, n: rc.host_call(functools.partial(log.append, n)),
        lambda log, n: rc.host_call(lambda c: c["to"].append(c[0]), {"to": log, 0: n}),
    ],
    ids=["argument", "method", "closure", "defaults", "partial", "nested"],
)
@pytest.mark.parametrize("origin", ["argument", "outside", "inside"])
def test_a_host_call_reaches_the_objects_of_its_own_replay(call, origin):
    outside = []

    @rc.jit
    def step(argument, n):
        log = {"argument": argument, "outside": outside, "inside": []}[origin]
        call(log, n)
        return log

    for n in (1, 2):
        argument = []
        outside.clear()
        log = step(argument, n)
        assert log == [n]
        assert (log is argument, log is outside) == (
            origin == "argument",
            origin == "outside",
        )
    assert step.stats.captures == 1


def test_a_host_call_shares_variables_and_arrays_from_outside():
    count, array = 0, np.zeros(2)

    @rc.jit
    def step():
        def bump(view):
            nonlocal count
            count += 1
            view += 1

        rc.host_call(bump, array[1:])

    for _ in range(3):
        step()
    assert (count, array.tolist(), step.stats.captures) == (3, [0, 3], 1)


def test_a_host_call_shares_what_the_function_stored_outside():
    logs = {}

    @rc.jit
    def step(n):
        rc.host_call(logs.setdefault("k", []).append, n)

    step(1)
    step(2)
    assert logs == {"k": [1, 2]}


def test_a_temporary_nested_in_a_host_call_is_still_live(dev, x):
    seen = []

    @rc.jit
    def step(x):
        tmp = x.to(dev)
        dev.zeros(2, np.int32)
        rc.host_call(lambda buffers: seen.append(items(buffers[0])), [tmp])

    step(x)
    assert seen == [[1, 2]]


def test_changing_what_a_host_call_uses_afterwards_is_refused():
    def in_a_loop():
        for i in range(2):
            rc.host_call(lambda: print(i))  # noqa: B023

    def in_place():
        values = [1]
        rc.host_call(print, values)
        values.append(2)

    def in_an_array():
        values = np.zeros(1)
        rc.host_call(print, values)
        values[0] = 2

    for function in (in_a_loop, in_place, in_an_array):
        with pytest.raises(rc.CaptureError, match="is changed later") as raised:
            rc.jit(function)()
        assert raised.value.location.line == function.__code__.co_firstlineno + 2


def test_a_host_call_fills_a_view_of_the_array_that_is_returned(x):
    @rc.jit
    def step(x):
        table = np.zeros((2, 2), np.int32)
        rc.host_call(np.copyto, table[1], x)
        return table

    assert step(x).tolist() == step(x).tolist() == [[0, 0], [1, 2]]


def test_passing_an_object_on_to_a_host_call_does_not_read_it(x):
    class Callback:
        def __init__(self, log):
            self.log = log

        def __call__(self):
            self.log.append("called")

    def probe(function, *args):
        rc.host_call(function, *args)

    log = []

    @rc.jit
    def step():
        probe(list.append, log, "probed")
        rc.host_call(Callback(log))
        x.fill(0)

    step()
    step()
    assert (log, step.stats.captures) == (["probed", "called"] * 2, 1)
