"""Graphs over the queues of several cpu devices."""

import gc
import itertools
import threading
import time

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core.backend import Slot, View
from runtime_core_hcq import Patch
from runtime_core_hcq.cpu import _signals

LARGE = 1 << 16
_indices = itertools.count(100)


@rc.kernel
def bump(x):
    x[kl.global_id(0)] += 1


@rc.kernel
def await_flag(flag):
    while kl.atomic_add(flag, 0, 0) == 0:
        pass


def fresh(options=""):
    """A device that a test may ruin."""
    return rc.device(f"cpu:{next(_indices)}{options}")


def hold(device):
    """Stop a device's compute queue at a signal, which is returned."""
    signal = device._driver.new_signal("the test's gate")
    encoder = device._driver.encoder(0, [np.dtype(np.int64)])
    encoder.wait(signal, Patch(Slot(0)))
    encoder.finish()((1,))
    return signal


def relay(x, y):
    bump.over(x.shape)(x)
    y.copy_from(x)
    bump.over(y.shape)(y)


def test_explain_shows_each_queues_commands():
    x, y = rc.device("cpu").zeros(4), rc.device("cpu:1").zeros(4)
    lines = rc.jit(relay).capture(x, y).explain().splitlines()
    assert lines[0].endswith("3 commands in 1 batch")
    assert [line.strip() for line in lines[-3:]] == [
        "cpu:0 compute: join; run 0; signal 2; wait for cpu:0 copy 1 at 1; "
        "advance the timeline",
        "cpu:0 copy 1: wait for cpu:0 compute at 2; wait for cpu:1 compute at 1; "
        "run 1; signal 1",
        "cpu:1 compute: join; signal 1; wait for cpu:0 copy 1 at 1; run 2; "
        "advance the timeline",
    ]


@pytest.mark.parametrize(("length", "queues"), [(4, 1), (LARGE, 2)])
def test_a_copy_queue_is_made_when_a_copy_is_worth_it(length, queues):
    device = fresh()
    rc.jit(relay)(device.zeros(length), device.zeros(length))
    assert len(device._driver._queues) == queues


def test_a_copy_runs_while_an_earlier_kernel_does(dev):
    flag, source, target = np.zeros(1, "i4"), dev.array(np.ones(LARGE)), np.zeros(LARGE)
    if "1 threads" in dev.capabilities.description:
        pytest.skip("one thread runs one command at a time")

    @rc.jit
    def step(flag, target, source):
        await_flag[1, 1](flag)
        target.copy_from(source)

    step(rc.from_dlpack(flag), rc.from_dlpack(target), source)
    deadline = time.monotonic() + 20
    while not target.all() and time.monotonic() < deadline:
        time.sleep(0.001)
    has_arrived, flag[0] = target.all(), 1
    dev.synchronize()
    assert has_arrived


@pytest.mark.parametrize("options", ["", "?group=other"])
def test_a_replay_follows_each_devices_earlier_work_and_later_work_follows_it(options):
    first, second = fresh(), fresh(options)
    x, y, step = first.zeros(4, "i4"), second.zeros(4, "i4"), rc.jit(relay)
    gate = hold(second)
    y.fill(50)
    for _ in range(20):
        step(x, y)
    x.fill(-1)
    with pytest.raises(rc.WaitTimeout) as raised:
        first.event().wait(0.01)
    gate.set(1)

    assert f"{second.name} compute waits for the test's gate" in str(raised.value)
    assert f"{first.name} compute waits for {first.name} copy 1" in str(raised.value)
    assert (y.numpy().tolist(), x.numpy().tolist()) == ([21] * 4, [-1] * 4)


def test_without_a_transport_the_core_falls_back():
    x, y = rc.device("cpu").zeros(4), fresh("?group=b&transport=off").zeros(4)
    graph = rc.jit(relay).capture(x, y)
    graph(x, y)
    assert "refused it: no transport leads from cpu:0" in graph.explain()
    assert y.numpy().tolist() == [2] * 4


def test_the_host_can_post_to_a_queue_pair(dev):
    pair = dev._driver.transport.connect("one host", "another")
    memory = np.array([range(30), [0] * 30], np.int64)
    for position in range(30):
        for row, ring in enumerate(pair):
            ring.doorbell.wait(position)
            ring.completed.wait(position + 1 - ring.depth)
            ring.post(position, View(memory[row, position:].ctypes.data, 0, 8, (1,)))
    assert pair.receive.completed.wait(30, 20)
    assert not pair.receive.completed.wait(31, 0)
    assert memory[1].tolist() == list(range(30))


def test_threads_that_replay_in_opposite_directions_do_not_deadlock():
    devices, step, results = [fresh(), fresh(), fresh("?group=b")], rc.jit(relay), []

    def work(source, target):
        x, y = source.zeros(4, "i4"), target.zeros(4, "i4")
        for _ in range(700):
            step(x, y)
        results.append(y.numpy().tolist())

    pairs = list(itertools.permutations(devices, 2))
    threads = [threading.Thread(target=work, args=p, daemon=True) for p in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert results == [[701] * 4] * len(pairs)


def test_a_failure_wakes_every_waiter_with_the_first_cause(dev):
    first, second, causes = fresh(), fresh(), []
    x, y = first.zeros(4), second.zeros(4)
    hold(first)
    rc.jit(relay)(x, y)

    def wait(device):
        with pytest.raises(rc.DeviceLost) as raised:
            device.synchronize()
        causes.append(str(raised.value))

    threads = [threading.Thread(target=wait, args=[d]) for d in (first, second) * 2]
    for thread in threads:
        thread.start()
    first._driver.fail("it overheated")
    first._driver.fail("and then it melted")
    for thread in threads:
        thread.join(20)
    assert causes == ["it overheated"] * 4
    assert dev.array([1]).numpy() == [1]


def test_a_dropped_graph_finishes_and_then_frees_its_signals():
    first, second = fresh(), fresh()
    x, y, gate = first.zeros(4), second.zeros(4), hold(second)

    def signals():
        gc.collect()
        first._driver._reap()
        return sum(first.name in name for name in _signals._names.values())

    rc.jit(relay)(x, y)
    assert signals() == 2
    gate.set(1)
    assert y.numpy().tolist() == [2] * 4
    first.synchronize()
    assert signals() == 0


SCRIPT = """
    import os, signal, threading, time
    import runtime_core as rc
    import runtime_core.lang as kl

    @rc.kernel
    def bump(x):
        x[kl.global_id(0)] += 1

    @rc.jit
    def step(x, y):
        bump.over(x.shape)(x)
        y.copy_from(x)

    x, y = (rc.device(spec).zeros(1 << 12, "i8") for spec in ("cpu", "cpu?group=b"))
    step(x, y)
"""


def test_ctrl_c_never_leaves_half_a_replay(run_python):
    script = """
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in range(100_000):
                step(x, y)
        except KeyboardInterrupt:
            assert (x.numpy() == y.numpy()).all()
    print("whole")
    """
    assert run_python(SCRIPT + script).stdout == "whole\n"


def test_exit_is_quiet_with_replays_in_flight(run_python):
    done = run_python(SCRIPT + "    for _ in range(200): step(x, y)")
    assert done.stdout + done.stderr == ""
