"""Steps, and ways to hold them up, for the tests of graphs."""

import itertools

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core.backend import Slot
from runtime_core_queues import Patch

_indices = itertools.count(100)


@rc.kernel
def bump(x):
    x[kl.global_id(0)] += 1


def relay(x, y):
    bump.over(x.shape)(x)
    y.copy_from(x)
    bump.over(y.shape)(y)


def fresh(options=""):
    """A cpu device that a test may ruin."""
    return rc.device(f"cpu:{next(_indices)}{options}")


def hold(device):
    """Stop a device's compute queue at a signal, which is returned."""
    signal = device._driver.new_signal("the test's gate")
    encoder = device._driver.encoder(0, [np.dtype(np.int64)])
    encoder.wait(signal, Patch(Slot(0)))
    encoder.finish()((1,))
    return signal
