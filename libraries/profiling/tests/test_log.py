"""The debug log."""

import logging
import re

import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core._commands._hook import hook
from runtime_core._timing._environment import follow_environment

LINE = re.compile(r"(.*) on (\S+): ([\d.]+) (\w?s), ([\d.]+|-) GB/s(?:, (.*))?")
SCALES = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


@pytest.fixture
def debug(dev, caplog):
    """Sets the variable, as if before a device is opened."""
    with pytest.MonkeyPatch.context() as patch:

        def set_to(value):
            patch.setenv("RUNTIME_CORE_DEBUG", value)
            follow_environment()

        yield set_to
    follow_environment()
    assert hook.timer is None


def commands(caplog):
    return [LINE.fullmatch(message).group(1, 2, 6) for message in caplog.messages]


def step(x):
    add.over(4)(x[0], x[1], 1)
    x[1].fill(0)


def test_each_command_is_logged_with_its_device_shapes_time_and_rate(
    debug, caplog, dev
):
    x = dev.zeros((2, 1 << 16), "i4")
    debug("1")
    step(x)
    rc.jit(step)(x)
    assert x[0, :1].numpy()[0] == 1
    kernel, fill = "add(int32[65536], int32[65536])", "fill(int32[65536])"
    assert commands(caplog) == [
        (kernel, dev.name, None),
        (fill, dev.name, None),
        (kernel, dev.name, "command 0 of step"),
        (fill, dev.name, "command 1 of step"),
        ("download(int32[1])", dev.name, None),
    ]
    assert {(r.name, r.levelname) for r in caplog.records} == {("runtime_core", "INFO")}
    number, unit, rate = LINE.fullmatch(caplog.messages[1]).group(3, 4, 5)
    expected = (4 << 16) / (float(number) * SCALES[unit]) / 1e9
    assert float(rate) == pytest.approx(expected, rel=0.01, abs=0.01)


@pytest.mark.parametrize(("spec", "code"), [("cpu", "define "), ("emu", None)])
def test_level_2_adds_the_ir_and_the_code_of_each_compilation(
    debug, caplog, spec, code
):
    x, kernel = rc.device(spec).zeros(4), rc.kernel(add.__wrapped__)
    debug("2")
    kernel[1, 4](x, x, 1)
    kernel[1, 4](x, x, 1)
    first, *more = [r.message for r in caplog.records if r.levelname == "DEBUG"]
    assert first.startswith(f"IR of add on {x.device.name}:\n")
    assert "store" in first
    assert [code in text for text in more] == [True] * bool(code)


@pytest.mark.parametrize("way", [lambda f: f, rc.jit], ids=["eager", "replayed"])
def test_a_call_can_turn_the_log_off(debug, caplog, dev, way):
    @way
    def work(x):
        rc.run_schedule([rc.Fill(x, 1), rc.HostCall(len, [x])], {}, log=False)
        rc.run_schedule([rc.Fill(x[:2], 2)], {}, log=False)
        rc.run_schedule([rc.Fill(x[:1], 3)], {})

    x = dev.empty(3, "i4")
    debug("2")
    work(x), work(x)
    assert [line[0] for line in commands(caplog)] == ["fill(int32[1])"] * 2
    assert x.numpy().tolist() == [3, 2, 1]


def test_the_loggers_level_and_a_value_of_0_turn_it_off(debug, caplog, dev):
    x = dev.zeros(1)
    debug("1")
    with caplog.at_level(logging.WARNING, "runtime_core"):
        x.fill(1)
    debug("0")
    x.fill(2)
    assert not caplog.records


def test_a_profile_and_the_log_see_the_same_commands(debug, caplog, dev):
    x = dev.zeros((2, 4), "i4")
    debug("1")
    with rc.profile() as profile:
        step(x)
    step(x)
    assert (len(profile.spans), len(caplog.records)) == (2, 4)


def test_a_fault_waits_for_its_usual_place(debug, dev):
    x = dev.zeros(2, "i4")
    debug("1")
    add[1, 3](x, x, 1)
    with pytest.raises(rc.KernelFault):
        dev.synchronize()


@pytest.mark.parametrize("value", ["yes", "-1", "1.5", "²"])
def test_another_value_is_refused(debug, value):
    with pytest.raises(rc.ArgumentError, match="RUNTIME_CORE_DEBUG is"):
        debug(value)


def test_lines_go_to_standard_error_until_the_program_has_a_handler(run_python):
    script = """
        import logging, sys
        import runtime_core as rc

        x = rc.device("emu").zeros(1, "i1")
        logging.basicConfig(stream=sys.stdout, format="mine: %(message)s")
        x.numpy()
    """
    done = run_python(script, RUNTIME_CORE_DEBUG="1")
    assert re.fullmatch(r"runtime_core: fill\(int8\[1\]\) on emu:0: .*\n", done.stderr)
    assert re.fullmatch(r"mine: download.*\n", done.stdout)


def test_none_of_it_is_loaded_while_it_is_off(run_python):
    script = """
        import sys
        import runtime_core as rc

        rc.jit(lambda x: x.fill(1))(rc.device("emu").zeros(1))
        parts = ("_profiling", "._timer", "._work", "._log", "._dot")
        print([n for n in sys.modules if "runtime_core" in n and n.endswith(parts)])
    """
    assert run_python(script).stdout == "[]\n"
