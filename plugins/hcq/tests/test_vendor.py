"""What the framework asks of a vendor's hardware, alone and together with `cpu`."""

import gc
import itertools
import threading

import numpy as np
import pytest
from bus import Bus
from driver import SimulatedDriver, SimulatedEncoder, copy_bytes
from machine import ARGUMENT_ALIGNMENT, Machine
from network import Network
from queue_support import bump, fresh, hold, relay

import runtime_core as rc

MAX_IN_FLIGHT = 256


@pytest.fixture
def sim():
    """Makes the devices of one machine."""
    machine, numbers = Machine(seed=0), itertools.count()
    network, bus = Network(machine, copy_bytes), Bus(machine)

    def make(group=0, maps_host=True):
        name, own_bus = f"sim:{next(numbers)}", bus if maps_host else None
        return rc.Device(
            name, SimulatedDriver(machine, name, group, network, bus=own_bus)
        )

    return make


@pytest.fixture
def spy(monkeypatch):
    """Lists each call of a method, as its arguments and then its result."""

    def watch(owner, name):
        calls, method = [], getattr(owner, name)

        def watched(*args):
            result = method(*args)
            calls.append((*args[1:], result))
            return result

        monkeypatch.setattr(owner, name, watched)
        return calls

    return watch


def in_use(handles):
    return sum(bool(handle.users) for handle in handles)


def test_queues_are_encoded_once_and_without_timestamps(sim, spy):
    x, y = sim().array([0]), sim().array([0])
    step = rc.jit(relay)
    step(x, y)
    encoders, stamps = (
        spy(SimulatedDriver, "encoder"),
        spy(SimulatedEncoder, "timestamp"),
    )
    for _ in range(3):
        step(x, y)
    assert not encoders
    rc.jit(relay)(x, y)
    assert (len(encoders), stamps, y.numpy()[0]) == (3, [], 6)


def test_every_queue_sees_what_the_host_wrote_between_replays(sim):
    x, y, step = sim().array([0]), sim().array([0]), rc.jit(relay)
    for value in (10, 20):
        x.copy_from([value])
        y.copy_from([-1])
        step(x, y)
        assert y.numpy()[0] == value + 2


def test_each_device_has_one_aligned_arena_until_its_graph_has_gone_and_ended(sim, spy):
    buffers, launches = (
        [sim().array([0]), sim().array([0])],
        spy(SimulatedEncoder, "exec"),
    )
    graph = rc.jit(lambda xs: [bump.over(1)(x) for x in xs * 3]).capture(buffers)
    parts = [arena for *_, arena, _ in launches]
    arenas = list(dict.fromkeys(part.handle for part in parts))
    assert [arena.users for arena in arenas] == [["sim:0"], ["sim:1"]]
    assert [p.offset / ARGUMENT_ALIGNMENT for p in parts] == [0, 1, 2] * 2
    assert all(p.offset + p.nbytes <= len(p.handle.data.data) for p in parts)

    graph(buffers)
    assert [x.numpy()[0] for x in buffers] == [3, 3]
    gate = hold(buffers[1].device)
    graph(buffers)
    del graph
    gc.collect()
    buffers[0].device.synchronize()
    assert in_use(arenas) == 2
    gate.set(1)
    assert buffers[1].numpy()[0] == 6
    assert in_use(arenas) == 0


def test_a_graph_that_cannot_be_built_leaves_nothing_behind(sim, spy, monkeypatch):
    x, y = sim().array([0]), sim().array([0])
    signals, launches = (
        spy(SimulatedDriver, "new_signal"),
        spy(SimulatedEncoder, "exec"),
    )
    monkeypatch.setattr(SimulatedEncoder, "copy", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rc.jit(relay)(x, y)
    gc.collect()
    x.device.synchronize()
    assert {signal.group for _, signal in signals} == {None}
    assert [arena.handle.users for *_, arena, _ in launches] == [[]]


@pytest.mark.parametrize("far", ["peer", "other group", "host"])
def test_a_profile_and_a_timed_replay_follow_the_hazards(sim, far):
    other = {"peer": sim, "other group": lambda: sim("far"), "host": fresh}[far]
    x, y = sim().array([0]), other().array([0])
    graph = rc.jit(relay).capture(x, y)
    with rc.profile() as profile:
        graph(x, y)
    first, send, *rest, last = profile.spans
    assert [(s.device, s.queue, s.after) for s in (first, send, last)] == [
        ("sim:0", "compute", ()),
        ("sim:0", "copy 1", (0,)),
        (y.device.name, "compute", (1 + len(rest),)),
    ]
    assert 0 < first.start_s < first.end_s < send.start_s < send.end_s
    assert graph.time(x, y) > 0
    assert y.numpy()[0] == 3


@pytest.mark.parametrize("vendor", ["cpu", "sim"])
def test_with_a_full_queue_replays_block_and_events_time_out(sim, vendor):
    make = {"cpu": fresh, "sim": sim}[vendor]
    x, y, step = make().array([0]), make().array([0]), rc.jit(relay)
    # A gate on `cpu` holds the machine too, which then sees no deadlock.
    host, done = fresh().array([0]), []
    gate = hold(host.device)

    def replay():
        step(x, y)  # a thread's first launch may wait
        x.device.synchronize()
        x.copy_from(host)
        for _ in range(MAX_IN_FLIGHT + 5):
            done.append(step(x, y))

    thread = threading.Thread(target=replay, daemon=True)
    watchdog = threading.Timer(20, gate.set, [1])
    thread.start()
    watchdog.start()
    while len(done) < MAX_IN_FLIGHT - 1 and thread.is_alive():
        thread.join(0.01)
    events = [x.device.event() for _ in range(3)]
    with pytest.raises(rc.WaitTimeout, match=f"{x.device.name} .* waits for"):
        events[-1].wait(0.01)
    assert (gate.value(), len(done)) == (0, MAX_IN_FLIGHT - 1)
    if vendor == "sim":
        assert x.device._driver.promised() - x.device._driver.timeline.value() == 257
    watchdog.cancel()
    gate.set(1)
    thread.join(60)
    assert events[0].elapsed_s(events[-1]) >= 0
    assert y.numpy()[0] == MAX_IN_FLIGHT + 6


def there_and_back(host, device):
    bump.over(host.shape)(host)
    device.copy_from(host)
    bump.over(device.shape)(device)
    host.copy_from(device)
    bump.over(host.shape)(host)


def test_host_memory_shares_a_batch_with_device_memory(dev, sim):
    host, device = dev.array([1, 2]), sim().array([0, 0])
    graph = rc.jit(there_and_back).capture(host, device)
    graph(host, device)
    assert host.numpy().tolist() == [4, 5]
    lines = [line.strip() for line in graph.explain().splitlines()]
    assert lines[0].endswith("5 commands in 1 batch")
    assert lines[-3:] == [
        "cpu:0 compute: join; run 0; signal 2; wait for sim:0 copy 1 at 2; run 4; "
        "advance the timeline",
        "sim:0 compute: join; signal 1; wait for sim:0 copy 1 at 1; run 2; signal 2; "
        "wait for sim:0 copy 1 at 2; advance the timeline",
        "sim:0 copy 1: wait for cpu:0 compute at 2; wait for sim:0 compute at 1; "
        "run 1; signal 1; wait for sim:0 compute at 2; run 3; signal 2",
    ]


def test_swapped_host_memory_is_pinned_for_just_its_replay(dev, sim, spy):
    rows, device = np.arange(6).reshape(3, 2), sim().array([0, 0])
    step, pins = rc.jit(there_and_back), spy(SimulatedDriver, "pin")
    bump.over(2)(device)  # the first launch uploads, which waits for the queue
    gate = hold(device.device)
    for row in (2, 0):
        step(rc.from_dlpack(rows)[row], device)
    handles = [handle for *_, handle in pins]
    assert [pin[:2] for pin in pins] == [(rows[i].ctypes.data, 16) for i in (2, 0)]
    assert in_use(handles) == 2
    gate.set(1)
    dev.synchronize()
    assert rows.tolist() == [[3, 4], [2, 3], [7, 8]]
    device.device.synchronize()
    assert (in_use(handles), step.stats.captures) == (0, 1)


def test_fixed_host_memory_is_pinned_once_for_its_graph(dev, sim, spy):
    host, device, pins = dev.array([0]), sim().array([0]), spy(SimulatedDriver, "pin")
    graph = rc.jit(lambda: there_and_back(host, device)).capture()
    for _ in range(3):
        graph()
    assert (host.numpy()[0], device.numpy()[0]) == (9, 8)
    ((*_, handle),) = pins
    assert in_use([handle])
    del graph
    gc.collect()
    dev.synchronize()
    assert not in_use([handle])


def test_an_eager_copy_to_and_from_the_host_is_queued(sim):
    host, device = fresh().array([1]), sim().array([0])
    there_and_back(host, device)
    gate = hold(device.device)  # a wait for it would be reported as a deadlock
    there_and_back(host, device)
    with pytest.raises(rc.WaitTimeout, match="compute waits for sim:0 copy 1"):
        host.device.event().wait(0.01)
    gate.set(1)
    assert host.numpy()[0] == 7


def test_a_device_that_cannot_reach_the_host_is_served_through_it(dev, sim):
    host, device = dev.array([1]), sim(maps_host=False).array([0])
    graph = rc.jit(there_and_back).capture(host, device)
    graph(host, device)
    assert "refused it: no transport leads from cpu:0 to sim:0" in graph.explain()
    assert host.numpy()[0] == 4


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_crosses_between_the_host_and_the_device(sim, failing):
    buffers = fresh().array([0]), sim().array([0])
    lost, other = buffers[failing].device, buffers[1 - failing].device
    bump.over(1)(buffers[1])  # the first launch uploads, which waits for the queue
    hold(lost)
    rc.jit(there_and_back)(*buffers)
    events = [other.event(), lost.event()]
    lost._driver.fail("it overheated")
    lost._driver.fail("and then it melted")
    for event in events:
        with pytest.raises(rc.DeviceLost, match=r"^it overheated$"):
            event.wait(20)
        with pytest.raises(rc.DeviceLost, match=r"^it overheated$"):
            event.device.event()


def test_a_replay_that_reaches_only_some_queues_fails_its_devices(sim, monkeypatch):
    host, device = fresh().array([0]), sim().array([0])
    monkeypatch.setattr(SimulatedEncoder, "finish", lambda self: lambda table: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rc.jit(relay)(host, device)
    for buffer in (host, device):
        with pytest.raises(rc.DeviceLost, match="only some of its queues"):
            buffer.device.event().wait(20)
