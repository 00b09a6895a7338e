"""The code for a modest GPU, run on whatever device there is."""

import ml_dtypes
import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core_opencl._driver import OpenClDriver
from runtime_core_opencl._platforms import Traits, find_devices


def pretend(**traits):
    lacking = dict.fromkeys(Traits.__annotations__, False) | {"max_argument_nbytes": 32}
    return rc.Device(
        "gpu:0", OpenClDriver(find_devices()[0], Traits(**lacking | traits))
    )


@pytest.fixture(scope="module")
def modest(opencl):
    return pretend()


@rc.kernel
def count(cells, i):
    kl.atomic_add(cells, i, 1)


def test_what_is_lacking_is_declared(modest):
    limits = modest.capabilities
    assert np.dtype("f8") not in limits.dtypes
    assert not any([limits.subnormals, limits.atomics64, limits.exact_division])


def test_faults_need_no_64_bit_atomics(modest):
    cells = modest.zeros(3, "i1")
    count.over(100)(cells, 1)
    count.over(100)(cells, 3)
    with pytest.raises(rc.KernelFault) as raised:
        modest.event().wait()
    assert (raised.value.index, raised.value.shape) == ((3,), (3,))
    assert cells.numpy().tolist() == [0, 100, 0]


def test_a_64_bit_atomic_is_refused_at_its_line(modest):
    with pytest.raises(rc.CompileError, match=r"no 64-bit atomics\n.*atomic_add"):
        count.over(1)(modest.zeros(1, "i8"), 0)


def test_math_needs_no_float64(modest):
    @rc.kernel
    def wave(x):
        i = kl.global_id(0)
        x[i] = kl.sin(x[i]) + kl.pow(x[i], 1.5) + kl.tanh(x[i]) + x[i] % 0.75

    x = np.linspace(0.1, 3, 50, dtype="f4")
    wave.over(50)(out := modest.array(x))
    expected = np.sin(x) + x**1.5 + np.tanh(x) + x % 0.75
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-5)


def test_rounding_that_needs_float64_is_refused(modest):
    @rc.kernel
    def convert(out, n):
        out[0] = n

    with pytest.raises(rc.CompileError, match="takes float64"):
        convert.over(1)(modest.empty(1, ml_dtypes.bfloat16), 3)


def test_float64_makes_division_exact(opencl):
    @rc.kernel
    def divide(x, y):
        i = kl.global_id(0)
        x[i] = kl.sqrt(x[i]) / y[i]

    device = pretend(float64=True)
    x, y = np.random.default_rng(0).random((2, 1000), "f4")
    divide.over(1000)(out := device.array(x), device.array(y))
    assert device.capabilities.exact_division
    np.testing.assert_array_equal(out.numpy(), np.sqrt(x) / y)


@pytest.mark.parametrize("miscompiles_barriers", [False, True])
def test_barriers_work_in_a_loop(opencl, miscompiles_barriers):
    @rc.kernel
    def scan(x, length):
        t, tile = kl.local_id(0), kl.shared(48, x.dtype)
        tile[t] = x[t]
        for step in range(length):
            kl.barrier()
            earlier = tile[t - (1 << step)] if t >= 1 << step else 0
            kl.barrier()
            tile[t] += earlier
        x[t] = tile[t] - kl.group_max(tile[t])

    x = np.arange(48, dtype="i4")
    scan[1, 48](out := pretend(miscompiles_barriers=miscompiles_barriers).array(x), 6)
    np.testing.assert_array_equal(out.numpy(), x.cumsum() - x.sum())


def test_a_plain_loop_is_left_for_pocl_to_vectorise(opencl, monkeypatch):
    @rc.kernel(checked=False)
    def sum_columns(out, x, keeps_copy: kl.const):
        i, total = kl.global_id(0), 0
        for k in range(len(x)):
            total += x[k, i]
        out[0, i] = total
        if keeps_copy:
            out[1, i] = total

    device, texts = pretend(miscompiles_barriers=True, max_argument_nbytes=1024), []
    compiler, x = device.driver._compiler, np.arange(80, dtype="i4").reshape(5, 16)
    cached = compiler._cached
    monkeypatch.setattr(compiler, "_cached", lambda t: texts.append(t) or cached(t))
    for keeps_copy in (False, True):
        sum_columns[1, 16](
            out := device.zeros((2, 16), "i4"), device.array(x), keeps_copy
        )
        np.testing.assert_array_equal(out.numpy(), [x.sum(0), x.sum(0) * keeps_copy])
    assert ["get_local_id" in text for text in texts] == [False, True]
