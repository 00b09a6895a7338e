"""Asynchronous work, events, faults and threads, on any device."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import runtime_core as rc
import runtime_core.lang as kl

ROUNDS = 4_000_000


@rc.kernel
def churn(state, rounds):
    x = state[0]
    for _ in range(rounds):
        x = (x ^ (x >> 7)) * 1664525 + 1
    state[0] = x


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


@rc.kernel
def poke(out, i):
    out[i] = 1


@rc.kernel
def positive(x):
    assert x[0] > 0, "not positive"


def occupy(device):
    """Queue some milliseconds of work, so that what follows has to wait."""
    churn[1, 1](device.zeros(1, np.uint32), ROUNDS)


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@pytest.fixture
def x(dev):
    """Four zeros, for which the kernels have been compiled."""
    buffer = dev.zeros(4, np.int32)
    add.over(4)(buffer, buffer, 0)
    poke[1, 1](buffer.to(dev), 0)
    churn[1, 1](dev.zeros(1, np.uint32), 1)
    yield buffer
    dev.synchronize()


def test_commands_take_effect_in_order(dev, x):
    y = dev.empty(4, np.int32)
    occupy(dev)
    x.fill(1)
    add.over(4)(y, x, 10)
    x.copy_from([5, 6, 7, 8])
    y[:2].copy_from(x[2:])
    add.over(4)(y, y, 100)
    assert y.numpy().tolist() == [107, 108, 111, 111]


@pytest.mark.parametrize("length", [3, 1 << 20])
def test_a_host_array_is_read_at_the_call(dev, length):
    host, buffer = np.ones(length, np.int32), dev.empty(length, np.int32)
    occupy(dev)
    buffer.copy_from(host)
    host[:] = 2
    assert (buffer.numpy() == 1).all()


def test_queued_work_keeps_its_buffers(dev, x):
    occupy(dev)
    for value in range(1, 4):
        add.over(1)(x[value:], dev.array([value], np.int32), 0)
        dev.array([-1], np.int32)
    assert x.numpy().tolist() == [0, 1, 2, 3]


def test_work_on_a_dropped_buffer_does_not_reach_the_next(dev, x):
    occupy(dev)
    add.over(4)(dev.empty(4, np.int32), x, 9)
    assert dev.array([1, 2, 3, 4], np.int32).numpy().tolist() == [1, 2, 3, 4]


def test_more_launches_than_any_queue_holds_all_run(dev, x):
    occupy(dev)
    for _ in range(5000):
        add.over(4)(x, x, 1)
    assert x.numpy().tolist() == [5000] * 4


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (70 << 18,)])
def test_a_buffer_moves_between_devices(dev, shape):
    host = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    there = dev.array(host).to("cpu:1")
    assert there.device is rc.device("cpu:1")
    assert np.array_equal(dev.array(there).numpy(), host)


def test_a_copy_between_devices_follows_the_writer_of_its_source(dev, x):
    occupy(dev)
    add.over(4)(x, x, 3)
    assert x.to("cpu:1").numpy().tolist() == [3] * 4


def test_a_copy_between_devices_follows_the_readers_of_its_target(dev, x):
    ones, seen = rc.device("cpu:1").array([1] * 4, np.int32), dev.empty(4, np.int32)
    occupy(dev)
    add.over(4)(seen, x, 0)
    x.copy_from(ones)
    assert (seen.numpy().tolist(), x.numpy().tolist()) == ([0] * 4, [1] * 4)


def test_a_copy_between_devices_precedes_later_use_of_its_source(dev, x):
    other = rc.device("cpu:1")
    target, source = other.empty(4, np.int32), dev.array([1, 2, 3, 4], np.int32)
    occupy(other)
    target.copy_from(source)
    source.fill(-1)
    del source
    dev.zeros(4, np.int32)
    assert target.numpy().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("timeout_s", [None, 60, np.float32(60), float("inf"), 10**400])
def test_an_event_is_done_after_its_wait(dev, timeout_s):
    occupy(dev)
    event = dev.event()
    event.wait(timeout_s)
    assert event.done()
    assert event.device is dev


@pytest.mark.parametrize("timeout_s", [-1, float("nan"), "1"])
def test_a_bad_timeout_is_refused(dev, timeout_s):
    with pytest.raises(rc.ArgumentError, match="timeout_s"):
        dev.event().wait(timeout_s)


def test_elapsed_time_follows_the_order_of_events(dev):
    start = dev.event()
    occupy(dev)
    end = dev.event()
    assert start.elapsed_s(end) > 0
    assert end.elapsed_s(start) == -start.elapsed_s(end)
    assert end.elapsed_s(end) == 0


def test_elapsed_time_needs_events_of_one_device(dev):
    with pytest.raises(rc.ArgumentError, match="another event"):
        dev.event().elapsed_s(rc.device("cpu:1").event())


WAITS = {
    "synchronize": lambda x: x.device.synchronize(),
    "numpy": lambda x: x.numpy(),
    "empty numpy": lambda x: x[:0].numpy(),
    "event": lambda x: x.device.event().wait(),
    "timed event": lambda x: x.device.event().wait(60),
    "transfer": lambda x: x.to("cpu:1").numpy(),
    "host call": lambda x: rc.host_call(pytest.fail, x),
    "bare host call": lambda x: rc.host_call(pytest.fail, "it was called"),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("issuer", [lambda launch: launch(), in_thread])
def test_the_next_wait_raises_a_fault_once(dev, x, wait, issuer):
    def launch():
        occupy(dev)
        poke[1, 1](x, 4)

    issuer(launch)
    with pytest.raises(rc.KernelFault, match="index 4"):
        WAITS[wait](x)
    dev.event().wait()
    assert x.numpy().tolist() == [0] * 4


def test_a_fault_gives_its_line_index_and_shape(dev, x):
    poke[1, 1](x, -2)
    with pytest.raises(rc.KernelFault, match=r"out\[i\] = 1") as caught:
        dev.synchronize()
    fault, line = caught.value, inspect.getsourcelines(poke)[1] + 2
    assert f"{__file__}:{line}" in str(fault)
    assert (fault.index, fault.shape) == ((-2,), (4,))


def test_a_failed_assertion_gives_its_message(dev, x):
    positive[1, 1](x)
    with pytest.raises(rc.KernelFault, match="not positive"):
        dev.synchronize()


def test_a_fault_spares_the_neighbours_and_later_work(dev, x):
    poke[1, 1](x[:2], 2)
    poke[1, 1](x, 3)
    with pytest.raises(rc.KernelFault):
        dev.synchronize()
    assert x.numpy().tolist() == [0, 0, 0, 1]


def test_each_wait_raises_the_first_fault_since_the_last(dev, x):
    for first in (5, 7):
        poke[1, 1](x, first)
        poke[1, 1](x, first + 1)
        with pytest.raises(rc.KernelFault, match=f"index {first}"):
            dev.synchronize()


def test_a_fault_stays_on_its_device(dev, x):
    poke[1, 1](x, 4)
    rc.device("cpu:1").synchronize()
    with pytest.raises(rc.KernelFault):
        dev.synchronize()


def test_a_fault_waits_for_the_living_thread_that_caused_it(dev, x):
    with ThreadPoolExecutor(1) as issuer:
        issuer.submit(poke[1, 1], x, 4).result()
        dev.synchronize()
        dev.event().wait()
        assert isinstance(issuer.submit(dev.synchronize).exception(), rc.KernelFault)


def test_each_of_many_threads_hears_its_own_faults(dev, x):
    def work(index):
        poke[1, 1](x, index)
        with pytest.raises(rc.KernelFault) as caught:
            dev.synchronize()
        return caught.value.index[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(4, 300))) == list(range(4, 300))


def test_threads_share_one_queue(dev, x):
    def work(_):
        for _ in range(1000):
            add.over(4)(x, x, 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert x.numpy().tolist() == [8000] * 4


def test_threads_compile_allocate_and_copy_at_once(dev):
    @rc.kernel
    def double(out, x):
        out[kl.global_id(0)] = 2 * x[kl.global_id(0)]

    def work(seed):
        host = np.arange(1 + seed * 997 % 200_000).astype(("i4", "f4", "i8")[seed % 3])
        out = dev.zeros(host.shape, host.dtype)
        double.over(host.shape)(out, dev.array(host))
        assert_array_equal((out.to("cpu:1") if seed % 2 else out).numpy(), 2 * host)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(300)))
