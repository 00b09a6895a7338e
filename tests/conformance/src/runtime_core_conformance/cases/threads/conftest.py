"""Makes Python switch threads often, so that a driver's races show."""

import sys

import pytest


@pytest.fixture(autouse=True)
def _hasty_switches():
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval_s)
