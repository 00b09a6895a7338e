"""Selecting the stand-in, observing it, forking and exiting."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stand_in
from stand_in.tests.support import KERNELS, cu, cubin, fails, ok, start

FOLDER = Path(stand_in.__file__).parent


def test_a_command_gets_the_settings_and_exits_quietly_while_a_kernel_runs():
    script = """if True:
        from stand_in.tests.support import *
        print(len(start()), ok(cu.cuDeviceGetName(14, 0)).decode()[:13])
        spin, flag = function("wait_for"), upload([0], "i4")
        ok(launch(spin, flag))
        ok(launch(spin, flag))
        fails(cu.cuStreamQuery(0), "NOT_READY")
        print(stand_in.load().calls()["cuLaunchKernel"])
    """
    options = ["--devices", "3", "--capability", "8.0"]
    done = subprocess.run(
        [sys.executable, FOLDER, *options, sys.executable, "-c", script],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (
        0,
        "3 Stand-in sm_8\n2\n",
        "",
    )


def test_bad_settings_are_refused():
    with pytest.raises(TypeError, match="use one of seed"):
        stand_in.environment(sed=1)
    with pytest.raises(ValueError, match="not of the form"):
        stand_in.environment(capability="90")
    with pytest.raises(ValueError, match="from 0 up"):
        stand_in.environment(devices=-1)


def test_loading_leaves_the_environment_alone():
    before = dict(os.environ)
    assert stand_in.load(seed=1) is stand_in.load()
    assert os.environ == before


def test_violations_are_logged():
    with tempfile.NamedTemporaryFile("r") as log:
        start(log=log.name)
        fails(cu.cuMemAlloc(0), "INVALID_VALUE", "size is 0")
        assert log.read() == "cuMemAlloc: the size is 0\n"


def test_without_devices_nothing_starts():
    stand_in.load(devices=0)
    fails(cu.cuInit(0), "NO_DEVICE")
    fails(cu.cuDeviceGetCount(), "NOT_INITIALIZED", "cuInit has not succeeded")
    assert ok(cu.cuGetErrorName(cu.CUresult(100))) == b"CUDA_ERROR_NO_DEVICE"


def test_an_old_driver_lacks_new_functions_and_refuses_new_cubins():
    start(driver_version=12040)
    assert ok(cu.cuDriverGetVersion()) == 12040
    fails(cu.cuModuleLoadData(cubin(KERNELS, "90")), "INVALID_IMAGE", "from CUDA 13")
    with pytest.raises(RuntimeError, match="cuEventElapsedTime"):
        cu.cuEventElapsedTime(0, 0)


def test_what_is_unknown_fails():
    start()
    clock = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE
    fails(cu.cuDeviceGetAttribute(clock, 0), "NOT_SUPPORTED", "unknown")
    fails(cu.cuStreamCreate(8), "INVALID_VALUE", "flags 0x8")
    with pytest.raises(RuntimeError, match="cuMemAllocManaged"):
        cu.cuMemAllocManaged(4, 1)


def test_calls_and_objects_are_counted():
    start()
    watcher = stand_in.load()
    watcher.reset_calls()
    addresses = [ok(cu.cuMemAlloc(4)) for _ in range(3)]
    ok(cu.cuMemFree(addresses[0]))
    ok(cu.cuEventCreate(0))
    assert watcher.calls() == {"cuMemAlloc": 3, "cuMemFree": 1, "cuEventCreate": 1}
    live = {kind: count for kind, count in watcher.live().items() if count}
    assert live == {"allocations": 2, "events": 1}


def test_an_injected_error_comes_once_unless_it_is_sticky():
    start()
    stand_in.load().inject("cuMemAlloc", 2, after=2)
    assert [cu.cuMemAlloc(4)[0] for _ in range(4)] == [0, 0, 2, 0]
    stand_in.load().inject("cuStreamQuery", 700)
    assert [cu.cuMemAlloc(4)[0], cu.cuStreamQuery(0)[0]] == [0, 700]
    fails(cu.cuMemAlloc(4), "ILLEGAL_ADDRESS")
    with pytest.raises(ValueError, match="no entry point"):
        stand_in.load().inject("cuMemAlloc_v2", 2)


def test_a_forked_child_cannot_use_it():
    start()
    if not (child := os.fork()):
        os._exit(10 * cu.cuInit(0)[0] + cu.cuMemAlloc(4)[0])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 33
    ok(cu.cuMemAlloc(4))
