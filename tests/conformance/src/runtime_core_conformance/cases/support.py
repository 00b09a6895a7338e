"""Helpers that cases share: skips, rule ids, assertions and guarded buffers."""

import numpy as np
import pytest

import runtime_core as rc
from runtime_core_conformance._results import LACKS

_GUARD_NBYTES, _GUARD_BYTE = 256, 0x5A


def needs(is_declared, capability):
    """Skip unless the device declares a capability. No other skip is allowed."""
    if not is_declared:
        pytest.skip(LACKS + str(capability))


def needs_type(dev, *dtypes):
    """Skip if the case needs float64, the only type that a device may lack."""
    if np.dtype("f8") in map(np.dtype, dtypes):
        needs(np.dtype("f8") in dev.capabilities.dtypes, "float64")


def rule(*ids):
    """Cite the rules that a case tests. `_rules.py` explains their ids."""

    def note(case):
        case.rules = ids
        return case

    return note


def each(name, dtypes):
    """Repeat a case for each of these types."""
    types = sorted(map(np.dtype, dtypes), key=str)
    return pytest.mark.parametrize(name, types, ids=str)


def items(buffer):
    return buffer.numpy().tolist()


def assert_holds(buffer, expected):
    np.testing.assert_array_equal(buffer.numpy(), expected, strict=True)


def fault_of(dev):
    """Return the fault that the next wait raises, and check that it comes only once."""
    with pytest.raises(rc.KernelFault) as raised:
        dev.synchronize()
    dev.synchronize()
    return raised.value


class Guarded:
    """`empty`, `zeros` and `array` of a device, with guard regions on both sides."""

    def __init__(self, device):
        self.device = device
        self._wholes = []

    def empty(self, shape, dtype=np.float32):
        """A buffer whose bytes are not zero, so that a missing store shows."""
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        whole = self.device.array(
            np.full(nbytes + 2 * _GUARD_NBYTES, _GUARD_BYTE, "u1")
        )
        self._wholes.append(whole)
        return whole[_GUARD_NBYTES : _GUARD_NBYTES + nbytes].view(dtype).reshape(shape)

    def zeros(self, shape, dtype=np.float32):
        return self.array(np.zeros(shape, dtype))

    def array(self, values, dtype=None):
        values = np.asarray(values, dtype)
        buffer = self.empty(values.shape, values.dtype)
        buffer.copy_from(values)
        return buffer

    def check(self):
        for whole in self._wholes:
            data = whole.numpy()
            guards = np.concatenate([data[:_GUARD_NBYTES], data[-_GUARD_NBYTES:]])
            assert (guards == _GUARD_BYTE).all(), "bytes next to a buffer have changed"
