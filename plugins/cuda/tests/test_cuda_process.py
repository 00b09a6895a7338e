"""Starting, failing, forking and exiting. Each needs a process of its own."""

import ctypes.util
import textwrap
from pathlib import Path

import pytest
import stand_in

PRELUDE = """
import atexit, os, sys
import runtime_core as rc
import runtime_core.lang as kl

@rc.kernel(checked=False)
def poke(out, i):
    out[i] += 1

def error_of(action):
    try:
        action()
    except rc.Error as error:
        return error
    raise AssertionError("it did not fail")
"""


@pytest.fixture
def run(run_python):
    """Run a script in which `driver` is the stand-in. It must print no error."""

    def run(script, **settings):
        loading = "import stand_in\ndriver = stand_in.load()\n"
        done = run_python(
            PRELUDE + loading + textwrap.dedent(script),
            PYTHONPATH=str(Path(stand_in.__file__).parents[1]),
            **stand_in.environment(**settings),
        )
        assert "Traceback" not in done.stderr
        return done

    return run


UNAVAILABLE = """
    error = error_of(lambda: rc.device("cuda"))
    assert isinstance(error, rc.DeviceUnavailable) and "is unavailable" in str(error)
    print(error, rc.device().name)
"""


def test_with_no_driver_the_bindings_are_not_even_imported(run_python):
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    script = UNAVAILABLE + '    assert "cuda.bindings" not in sys.modules'
    output = run_python(PRELUDE + textwrap.dedent(script)).stdout
    assert "no NVIDIA driver is installed" in output
    assert output.endswith("version 580 or later cpu:0\n")


@pytest.mark.parametrize(
    ("settings", "first", "cause", "remedy"),
    [
        ({"devices": 0}, "", "finds no card", "CUDA_VISIBLE_DEVICES"),
        ({"driver_version": 12080}, "", "for CUDA 12.8, and 13.0", "580 or later"),
        ({"capability": "7.0"}, "", "is an sm_70", '"opencl"'),
        ({"capability": "99.0"}, "", "is an sm_990", "--upgrade nvidia-cuda-nvrtc"),
        ({}, 'sys.modules["cuda.bindings"] = None', "cuda-bindings", "core[cuda]"),
        (
            {},
            "import cuda.pathfinder as finder\n"
            "def absent(name): raise finder.DynamicLibNotFoundError(name)\n"
            "finder.load_nvidia_dynamic_lib = absent",
            "NVRTC is not installed",
            "core[cuda]",
        ),
        (
            {},
            'driver.inject("cuInit", 803)',
            "differ in version",
            "reboot",
        ),
    ],
    ids=[
        "no card",
        "old driver",
        "old card",
        "new card",
        "bindings",
        "NVRTC",
        "module",
    ],
)
def test_what_is_missing_is_named_with_a_remedy(run, settings, first, cause, remedy):
    script = first + textwrap.dedent(UNAVAILABLE.replace(", rc.device().name", ""))
    message, hint = run(script, **settings).stdout.split("\nhint: ")
    assert cause in message
    assert remedy in hint


def test_listing_devices_makes_no_context(run):
    script = """
        assert rc.device("cpu") and not driver.calls()
        print([device.name for device in rc.devices()][:3], rc.device().name)
        rc.device().synchronize()
        assert not driver.calls()["cuDevicePrimaryCtxRetain"]
        print(error_of(lambda: rc.device("cuda:2")))
        assert isinstance(error_of(lambda: rc.device("cuda?a=b")), rc.ArgumentError)
    """
    first, *rest = run(script, capability="8.7").stdout.splitlines()
    assert first == "['cuda:0', 'cuda:1', 'cpu:0'] cuda:0"
    assert "no CUDA device 2" in rest[0]


def test_after_a_sticky_error_every_call_gives_the_first_cause(run):
    script = """
        dev = rc.device("cuda")
        x, step = dev.zeros(1, "i4"), rc.jit(lambda x, i: poke[1, 1](x, i))
        step(x, 0)
        poke[1, 1](x, 1 << 20)
        first = error_of(dev.synchronize)
        actions = [x.numpy, dev.event, lambda: step(x, 0), lambda: poke[1, 1](x, 0)]
        for action in [*actions, lambda: dev.empty(1 << 20), lambda: x.fill(0)]:
            error = error_of(action)
            assert isinstance(error, rc.DeviceLost) and str(error) == str(first)
        print(first, rc.device("cpu").array([1]).numpy())
    """
    output = run(script).stdout
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in output
    assert output.endswith("under compute-sanitizer [1]\n")


def test_a_call_that_fails_once_loses_nothing(run):
    script = """
        dev = rc.device("cuda")
        x = dev.zeros(1, "i4")
        for name, code, kind in [
            ("cuModuleLoadData", 2, rc.OutOfMemory),
            ("cuModuleGetFunction", 1, rc.Error),
            ("cuLaunchKernel", 701, rc.Error),
        ]:
            driver.inject(name, code)
            error = error_of(lambda: poke[1, 1](x, 0))
            assert isinstance(error, kind) and name in str(error), error
            assert not isinstance(error, rc.DeviceLost)
        poke[1, 1](x, 0)
        import gc; gc.collect()
        dev.synchronize()
        print(x.numpy(), driver.live()["modules"], driver.violations())
    """
    assert run(script).stdout == "[1] 1 []\n"


@pytest.mark.parametrize("before", ["x = dev.zeros(1)", "pass"], ids=["used", "listed"])
def test_a_forked_child_is_told_at_once_and_leaves_the_driver_alone(run, before):
    script = f"""
        dev = rc.device("cuda")
        {before}
        if os.fork() == 0:
            driver.reset_calls()
            for action in (lambda: dev.zeros(9999), lambda: rc.device("cuda:1")):
                assert "spawn" in str(error_of(action))
            atexit._run_exitfuncs()
            os._exit(sum(driver.calls().values()))
        print(os.wait()[1], dev.zeros(1).numpy())
    """
    assert run(script).stdout == "0 [0.]\n"


def test_at_exit_queued_work_ends_before_anything_is_destroyed(run):
    script = """
        def last():
            live = driver.live()
            print(live["executables"], live["graphs"], driver.violations(), x.numpy())

        atexit.register(last)
        x, kept = rc.device("cuda").zeros(1, "i4"), rc.jit(lambda x: poke[1, 1](x, 0))
        kept(x)
        rc.jit(lambda x: poke[1, 1](x, 0))(x)
        import gc; gc.collect()
    """
    done = run(script)
    assert (done.stdout, done.stderr) == ("1 1 [] [2]\n", "")
