"""Ctrl-C during a recording leaves the process as it was."""

import gc
import itertools
import sys
import threading

import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core._commands._recording import thread


@rc.kernel
def add(x, a):
    x[kl.global_id(0)] += a


def interrupted(function, moment):
    """Raise at one of the places where Python looks for signals, if it gets there."""
    moments = itertools.count()

    def on_event(frame, event, arg):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(on_event)
        function()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
    return next(moments) > moment  # Python drops one that strikes in a finaliser


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_of_a_recording_leaves_nothing_behind(dev):
    x, trace = dev.zeros(1), sys.gettrace()

    def step():
        x.copy_from([1.0])
        add[1, 1](x, 2.0)

    rc.jit(step)()
    for moment in itertools.count():
        jitted = rc.jit(step)
        # A notebook keeps the last error, and with it all that its frames hold.
        error = interrupted(jitted, moment)
        assert (gc.isenabled(), sys.gettrace(), thread.recorder) == (True, trace, None)
        if not error:
            break
        del error
        assert (sys.gettrace(), thread.recorder) == (trace, None)
        if moment % 16 == 0:
            jitted()
            assert x.numpy().tolist() == [3.0]
    assert moment > 100
    # A lock that this thread still held would stop another one.
    other = threading.Thread(target=rc.jit(step), daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()
