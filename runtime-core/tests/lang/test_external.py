import math

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

ldexp = kl.external("ldexp", [kl.f64, kl.i32], kl.f64)
frexpf = kl.external("frexpf", [kl.f32, kl.pointer(kl.i32)], kl.f32)
strlen = kl.external("strlen", [kl.pointer(kl.u8, writes=False)], kl.u64)
memset = kl.external("memset", [kl.pointer(kl.u8), kl.i32, kl.u64])


def test_scalars_go_in_and_come_out(each_dev):
    @rc.kernel
    def scale(out):
        i = kl.global_id(0)
        out[i] = ldexp(1.5, i - 9)

    out = each_dev.empty(21, np.float64)
    scale.over(21)(out)
    assert out.numpy().tolist() == [math.ldexp(1.5, i - 9) for i in range(21)]


def test_a_function_writes_through_a_pointer_to_shared_memory(each_dev):
    @rc.kernel
    def split(out, x):
        t, i, exponents = kl.local_id(0), kl.global_id(0), kl.shared(5, kl.i32)
        out[0, i] = frexpf(x[i], (exponents, t))
        out[1, i] = exponents[t]

    x, out = np.arange(10, dtype=np.float32) ** 3, each_dev.empty((2, 10), np.float32)
    split[2, 5](out, each_dev.array(x))
    np.testing.assert_array_equal(out.numpy(), np.frexp(x))


def test_only_active_threads_make_the_call(each_dev):
    @rc.kernel
    def stripe(a):
        i = kl.global_id(0)
        if i % 3 == 1:
            memset(a[i], i, 2)

    a = each_dev.zeros((20, 3), np.uint8)
    stripe.over(20)(a)
    assert a.numpy().tolist() == [[i * (i % 3 == 1)] * 2 + [0] for i in range(20)]


def test_a_pointer_out_of_range_faults_and_stops_the_call(each_dev):
    @rc.kernel
    def measure(out, words):
        out[kl.global_id(0)] = strlen(words[kl.global_id(0)])

    words = np.array([b"one", b"three"], "S6").view("u1").reshape(2, 6)
    out = each_dev.array([9, 9, 9])
    measure.over(3)(out, each_dev.array(words))
    with pytest.raises(rc.KernelFault, match="'words'"):
        each_dev.synchronize()
    assert out.numpy().tolist() == [3, 5, 0]


def test_only_a_const_pointer_takes_read_only_memory(dev):
    text = np.frombuffer(b"four\0", np.uint8)
    out, constants = dev.zeros(1, np.int32), {"strlen": strlen, "memset": memset}
    read, write = (
        rc.kernel_from_source(f"def k(out, a):\n    {line}", constants=constants)
        for line in ("out[0] = strlen(a)", "memset(a, 0, 1)")
    )
    read[1, 1](out, rc.from_dlpack(text))
    assert out.numpy()[0] == 4
    with pytest.raises(rc.ArgumentError, match="read-only"):
        write[1, 1](out, rc.from_dlpack(text))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("missing()", "no function no_such_function"),
        ("ldexp(1)", "takes 2 arguments"),
        ("strlen(a)", "a pointer to uint8"),
        ("strlen(kl.local(4, kl.u8))", "buffer or shared array"),
    ],
)
def test_a_bad_call_is_refused_at_its_line(each_dev, call, message):
    names = {"missing": kl.external("no_such_function"), **globals()}
    kernel = rc.kernel_from_source(f"def k(a):\n    {call}", constants=names)
    with pytest.raises(rc.CompileError, match=message) as raised:
        kernel[1, 1](each_dev.zeros(1, np.int32))
    assert raised.value.location.line == 2


def test_a_device_must_declare_external_calls(dev, monkeypatch):
    lacking = type(dev.capabilities)()
    monkeypatch.setattr(dev._driver, "capabilities", lacking)
    kernel = rc.kernel_from_source(
        "def k(a):\n    a[0] = f(1, 2)", constants={"f": ldexp}
    )
    with pytest.raises(rc.CompileError, match="cannot call external functions"):
        kernel[1, 1](dev.zeros(1, np.int32))


@pytest.mark.parametrize(
    "args",
    [("not a name",), ("f", kl.f32), ("f", [kl.f16]), ("f", [None]), ("f", [], str)],
)
def test_a_bad_declaration_is_refused(args):
    with pytest.raises(rc.ArgumentError):
        kl.external(*args)
