"""The conformance suite's cases on arrays, through the core's passes.

Our own drivers take vectors, views and tables as they are, and never need those passes.
"""

from dataclasses import replace

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core_conformance.cases.arrays.test_accesses import *  # noqa: F403
from runtime_core_conformance.cases.conftest import mem  # noqa: F401


@pytest.fixture(scope="module")
def dev():
    device = rc.device("emu:77?sanitize=off")
    device._driver.capabilities = replace(device.capabilities, native=frozenset())
    return device


def test_a_table_is_a_copy():
    values = np.zeros(2)
    table = kl.table(values)
    values[0] = 1
    assert table[0] == 0
