"""Steps, and a way to hold them up, for the tests of the framework and of `cpu`."""

import itertools
from importlib.util import find_spec

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core.backend import Slot
from runtime_core_queues import Patch

needs_cpu = pytest.mark.skipif(
    not find_spec("runtime_core_hcq"), reason="needs the cpu device"
)
_indices = itertools.count(100)


@rc.kernel
def bump(x):
    x[kl.global_id(0)] += 1


def relay(x, y):
    bump.over(x.shape)(x)
    y.copy_from(x)
    bump.over(y.shape)(y)


def fresh(options=""):
    """A new cpu device, which a test may block or make fail."""
    return rc.device(f"cpu:{next(_indices)}{options}")


def hold(device):
    """Block a device's compute queue until the returned signal is set to 1."""
    signal = device.driver.new_signal("the test's gate")
    encoder = device.driver.encoder(0, [np.dtype(np.int64)])
    encoder.wait(signal, Patch(Slot(0)))
    encoder.finish()((1,))
    return signal


def in_use(handles):
    """How many of these handles to simulated memory are still mapped."""
    return sum(bool(handle.users) for handle in handles)
