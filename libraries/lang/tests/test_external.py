import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

ldexp = kl.external("ldexp", [kl.f64, kl.i32], kl.f64)
strlen = kl.external("strlen", [kl.pointer(kl.u8, writes=False)], kl.u64)
memset = kl.external("memset", [kl.pointer(kl.u8), kl.i32, kl.u64])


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
    monkeypatch.setattr(dev.driver, "capabilities", type(dev.capabilities)())
    lacking = rc.Device("lacking:0", dev.driver)
    kernel = rc.kernel_from_source(
        "def k(a):\n    a[0] = f(1, 2)", constants={"f": ldexp}
    )
    with pytest.raises(rc.CompileError, match="cannot call external functions"):
        kernel[1, 1](lacking.zeros(1, np.int32))


@pytest.mark.parametrize(
    "args",
    [("not a name",), ("f", kl.f32), ("f", [kl.f16]), ("f", [None]), ("f", [], str)],
)
def test_a_bad_declaration_is_refused(args):
    with pytest.raises(rc.ArgumentError):
        kl.external(*args)
