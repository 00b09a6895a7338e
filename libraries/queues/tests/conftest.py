import itertools
import sys
from pathlib import Path

import pytest

import runtime_core as rc

HERE = Path(__file__).parent
# The framework is tested on the simulated hardware of the vendor's example.
sys.path[:0] = [str(HERE), str(HERE.parents[2] / "examples" / "vendor")]

from bus import Bus  # noqa: E402
from driver import SimulatedDriver, copy_bytes  # noqa: E402
from machine import Machine  # noqa: E402
from network import Network  # noqa: E402


@pytest.fixture
def sim():
    """A function that makes another device of one simulated machine."""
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
    """A function that lists the calls of a method, as arguments and then result."""

    def watch(owner, name):
        calls, method = [], getattr(owner, name)

        def watched(*args):
            result = method(*args)
            calls.append((*args[1:], result))
            return result

        monkeypatch.setattr(owner, name, watched)
        return calls

    return watch
