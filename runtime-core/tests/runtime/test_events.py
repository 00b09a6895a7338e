"""What an event refuses."""

import pytest

import runtime_core as rc


@pytest.mark.parametrize("timeout_s", [-1, float("nan"), "1"])
def test_a_bad_timeout_is_refused(dev, timeout_s):
    with pytest.raises(rc.ArgumentError, match="timeout_s"):
        dev.event().wait(timeout_s)


def test_elapsed_time_needs_events_of_one_device(dev):
    with pytest.raises(rc.ArgumentError, match="another event"):
        dev.event().elapsed_s(rc.device("cpu:1").event())
