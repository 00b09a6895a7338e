"""Schedules together with the log, saved graphs and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl


@rc.kernel
def ramp(out, slope):
    out[kl.global_id(0)] = slope * kl.global_id(0)


@pytest.fixture
def ramps(dev):
    """Takes n, and gives the first 2n multiples of n / 2, but for the first."""
    n, slope = rc.Var("n", 1, 8), rc.Var("slope", dtype=float)
    whole, out = (rc.Placeholder(2 * n - i, np.float32, dev) for i in (0, 1))
    schedule = [
        rc.Launch(ramp, [whole, slope / 2], over=2 * n),
        rc.Copy(out, whole[1:]),
    ]
    return lambda i: rc.run_schedule(schedule, {n: i, slope: i})[out]


def expected(n):
    return [i * n / 2 for i in range(1, 2 * n)]


def test_a_saved_schedule_keeps_its_limits(ramps, tmp_path):
    rc.jit(lambda n: ramps(n)).capture(2).save(tmp_path / "ramps")
    loaded = rc.load(tmp_path / "ramps", device="emu")
    assert [loaded(n).numpy().tolist() for n in (1, 8)] == [expected(1), expected(8)]
    with pytest.raises(rc.ArgumentError, match="n <= 8"):
        loaded(9)


def test_threads_can_run_one_schedule_at_once(ramps, way):
    run, counts = way(ramps), [1 + i % 8 for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: run(n).numpy().tolist(), counts)
    assert list(results) == list(map(expected, counts))


@pytest.mark.parametrize("way", ["", "rc.jit"], ids=["eager", "replayed"])
def test_a_run_can_stay_out_of_the_log(run_python, way):
    script = f"""
        import runtime_core as rc

        @rc.kernel
        def loud(x):
            x[0] = 1

        @rc.kernel
        def quiet(x):
            x[0] = 2

        def step(x):
            rc.run_schedule([rc.Launch(quiet, [x], over=1)], log=False)
            rc.run_schedule([rc.Launch(loud, [x], over=1)])

        step, x = {way}(step), rc.device("cpu").zeros(1)
        step(x), step(x), x.numpy()
    """
    log = run_python(script, RUNTIME_CORE_DEBUG="1").stderr
    assert (log.count("loud"), log.count("quiet")) == (2, 0)
