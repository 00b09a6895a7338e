"""A fault follows its data between hosts, whichever of the two arrives first."""

import threading

import pytest

import runtime_core as rc
from runtime_core_conformance.cases.kernels import poke
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server import _alerts

PATIENCE_S = 30
WAYS = pytest.mark.parametrize("way", [lambda f: f, rc.jit], ids=["eager", "replayed"])
WAITS = {
    "read": lambda x: x.numpy(),
    "synchronize": lambda x: x.device.synchronize(),
    "event": lambda x: x.device.event().wait(),
    "event with a time-out": lambda x: x.device.event().wait(PATIENCE_S),
}


@pytest.fixture
def chain(server, relay_to):
    """The first host's relay, and a step whose data passes three hosts."""

    def start(way):
        relays = [relay_to(server) for _ in range(3)]
        first, middle, last = (rc.device(f"{relay.url}/cpu") for relay in relays)
        x, beside = first.zeros(2, "i4"), rc.device(f"{relays[0].url}/cpu:1")

        @way
        def step(i):
            poke[1, 1](x, i)
            return x.to(beside).to(middle).to(last)

        assert step(1).numpy().tolist() == [0, 1]
        return relays, step

    return start


def pass_data_alone(relays, step, eventually):
    """Run a step that faults, while nothing from its first host reaches the client."""
    relays[0].flows_down.clear()
    start = len(relays[-1].down)
    result = step(2)
    eventually(lambda: b"Alert" in relays[-1].down[start:])
    return result


@WAYS
def test_a_wait_takes_in_a_report_that_its_data_has_overtaken(chain, way, eventually):
    relays, step = chain(way)
    for wait in WAITS.values():
        result = pass_data_alone(relays, step, eventually)
        # The delay only sharpens the test.
        threading.Timer(0.05, relays[0].flows_down.set).start()
        with pytest.raises(rc.KernelFault, match="index 2"):
            wait(result)
        wait(step(1))


def test_an_event_times_out_while_the_report_is_under_way(chain, eventually):
    relays, step = chain(rc.jit)
    event = pass_data_alone(relays, step, eventually).device.event()
    with pytest.raises(rc.WaitTimeout):
        event.wait(0.05)
    relays[0].flows_down.set()
    with pytest.raises(rc.KernelFault, match="index 2"):
        event.wait()


def test_a_read_raises_once_if_the_report_is_lost(chain, eventually):
    relays, step = chain(rc.jit)
    result = pass_data_alone(relays, step, eventually)
    relays[0].cut()
    with pytest.raises(rc.DeviceLost, match="has faulted, and the report is lost"):
        result.numpy()
    assert result.numpy().tolist() == [0, 1]


def test_a_read_without_a_fault_needs_nothing_from_the_other_hosts(chain):
    relays, step = chain(rc.jit)
    with pytest.raises(rc.KernelFault):
        step(2).numpy()
    for relay in relays[:2]:
        relay.flows_down.clear()
    assert step(0).numpy().tolist() == [1, 1]


@WAYS
def test_an_event_hears_of_a_fault_on_another_device_of_its_server(relay, way):
    x, other = rc.device(relay.url).zeros(2, "i4"), rc.device(f"{relay.url}/cpu:1")
    step = way(lambda i: (poke[1, 1](x, i), x.to(other)))
    step(2)
    with pytest.raises(rc.KernelFault, match="index 2"):
        other.event().wait()
    step(1)
    other.event().wait()


def test_news_of_a_fault_stops_going_round_a_ring():
    class Host(list):
        send = list.append

        def __init__(self):
            self.alerts, self.told = _alerts.Alerts(self), 0

    ring = [Host() for _ in range(3)]
    ring[0].alerts.follow_report()
    for turn in range(3 * _alerts._MAX_HOPS):
        sender, receiver = ring[turn % 3], ring[(turn + 1) % 3]
        hops, sender.told = sender.alerts.hops_since(sender.told), sender.alerts.count
        if hops:
            receiver.alerts.pass_on(7, sender.told, hops)
    assert ring[2][0] == wire.Alert(1, 7, 1)
    assert sum(map(len, ring)) == 1 + _alerts._MAX_HOPS
