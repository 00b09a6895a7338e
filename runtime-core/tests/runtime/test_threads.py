"""Faults in work that passes between threads, many of which are short-lived."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import runtime_core as rc


@rc.kernel
def bump(out, i):
    out[i] += 1


def on_new_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    thread.join()


@pytest.fixture
def elsewhere(dev):
    """Calls a function on a second thread, which stays alive between calls."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()
        while pool.submit(dev.synchronize).exception():
            pass


@pytest.mark.parametrize("faults", [False, True])
def test_data_may_pass_through_any_number_of_threads(dev, faults):
    x, count = dev.zeros(2, "i4"), sys.getrecursionlimit() // 2
    on_new_thread(bump[1, 1], x, 2 if faults else 1)
    for _ in range(count):
        on_new_thread(bump[1, 1], x, 0)
    if faults:
        with pytest.raises(rc.KernelFault, match="index 2"):
            x.numpy()
    assert x.numpy()[0] == count


def test_waits_for_events_let_go_of_ended_threads(dev):
    threads = weakref.WeakSet()

    def serve():
        threads.add(threading.current_thread())
        bump[1, 1](dev.zeros(2, "i4"), 0)
        dev.event().wait()

    for _ in range(20):
        on_new_thread(serve)
    gc.collect()
    assert len(threads) <= 2


def test_an_event_raises_the_fault_of_an_ended_thread_once(dev):
    on_new_thread(bump[1, 1], x := dev.zeros(2, "i4"), 2)
    with pytest.raises(rc.KernelFault, match="index 2"):
        dev.event().wait()
    assert x.numpy().tolist() == [0, 0]


def test_an_event_carries_its_threads_fault_to_whoever_waits(dev, elsewhere):
    elsewhere(bump[1, 1], dev.zeros(2, "i4"), 2)
    dev.event().wait()  # this thread's own work has no part in the fault
    event = elsewhere(dev.event)
    with pytest.raises(rc.KernelFault, match="index 2"):
        event.wait()
    event.wait()
    with pytest.raises(rc.KernelFault, match="index 2"):
        elsewhere(event.wait)


def test_an_event_is_spared_a_fault_after_its_threads_next_wait(dev, elsewhere):
    event = elsewhere(dev.event)
    elsewhere(dev.synchronize)
    elsewhere(bump[1, 1], dev.zeros(2, "i4"), 2)
    dev.synchronize()
    event.wait()
    with pytest.raises(rc.KernelFault, match="index 2"):
        elsewhere(dev.synchronize)


def test_a_fault_in_copied_data_stops_a_host_call(dev, elsewhere):
    bump[1, 1](x := dev.zeros(2, "i4"), 2)
    elsewhere(x.to, dev)
    with pytest.raises(rc.KernelFault, match="index 2"):
        elsewhere(rc.host_call, lambda: None)
    with pytest.raises(rc.KernelFault, match="index 2"):
        dev.synchronize()
