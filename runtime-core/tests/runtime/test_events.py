"""What an event refuses, and how its wait raises faults from other devices."""

import pytest

import runtime_core as rc


@pytest.mark.parametrize("timeout_s", [-1, float("nan"), "1"])
def test_a_bad_timeout_is_refused(dev, timeout_s):
    with pytest.raises(rc.ArgumentError, match="timeout_s"):
        dev.event().wait(timeout_s)


def test_elapsed_time_needs_events_of_one_device(dev):
    with pytest.raises(rc.ArgumentError, match="another event"):
        dev.event().elapsed_s(rc.device("cpu:1").event())


@rc.kernel
def poke(out, i):
    out[i] = 1


@pytest.fixture
def devices():
    return [rc.device(f"cpu:{i}") for i in range(3)]


@pytest.mark.parametrize("timeout_s", [None, 60])
def test_an_event_raises_a_fault_that_its_data_has_passed(devices, timeout_s):
    first, middle, last = devices
    poke[1, 1](x := first.zeros(2, "i4"), 2)
    x.to(middle).to(last)
    event = last.event()
    x.to(middle).to(last)
    with pytest.raises(rc.KernelFault, match="index 2"):
        event.wait(timeout_s)
    event.wait(timeout_s)
    first.synchronize()


def test_an_earlier_event_does_not_make_a_read_miss_a_fault(devices):
    first, _, last = devices
    event = last.event()
    poke[1, 1](x := first.zeros(2, "i4"), 1)
    x.to(last)
    event.wait()
    poke[1, 1](x, 2)
    with pytest.raises(rc.KernelFault, match="index 2"):
        x.to(last).numpy()


@pytest.mark.parametrize("wait", ["synchronize", "event"])
def test_each_of_two_suppliers_has_its_fault_raised(devices, wait):
    *suppliers, last = devices
    for i, device in enumerate(suppliers):
        poke[1, 1](x := device.zeros(2, "i4"), 2 + i)
        x.to(last)
    wait, indices = last.event().wait if wait == "event" else last.synchronize, set()
    for _ in suppliers:
        with pytest.raises(rc.KernelFault) as raised:
            wait()
        indices.add(raised.value.index)
    assert indices == {(2,), (3,)}
    wait()


def test_a_fault_on_the_way_does_not_hide_an_earlier_one(devices):
    first, middle, last = devices
    poke[1, 1](x := first.zeros(2, "i4"), 2)
    poke[1, 1](y := x.to(middle), 3)
    result = y.to(last)
    with pytest.raises(rc.KernelFault, match="index 3"):
        middle.synchronize()
    with pytest.raises(rc.KernelFault, match="index 2"):
        result.numpy()
