"""The driver's rules about contexts, memory, modules and launches."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stand_in
from stand_in.tests.support import (
    KERNELS,
    cu,
    cubin,
    download,
    fails,
    function,
    kernel,
    launch,
    load_module,
    new_stream,
    ok,
    pinned,
    start,
    upload,
)

ATTRIBUTE = cu.CUfunction_attribute


def test_the_current_context_is_a_stack_for_each_thread():
    first, second = start()
    with ThreadPoolExecutor() as pool:
        fails(pool.submit(cu.cuMemAlloc, 4).result(), "INVALID_CONTEXT", "no current")
    ok(cu.cuCtxPushCurrent(second))
    assert int(ok(cu.cuCtxGetDevice())) == 1
    assert [int(ok(cu.cuCtxPopCurrent())) for _ in "12"] == [int(second), int(first)]
    fails(cu.cuCtxPopCurrent(), "INVALID_CONTEXT", "no context to pop")


def test_the_last_release_destroys_what_the_context_had():
    start()
    upload([1]), pinned(), new_stream(), load_module()
    ok(cu.cuDevicePrimaryCtxRetain(0))
    ok(cu.cuDevicePrimaryCtxRelease(0))
    assert sum(stand_in.load().live().values()) == 4
    ok(cu.cuDevicePrimaryCtxRelease(0))
    assert sum(stand_in.load().live().values()) == 0
    fails(cu.cuMemAlloc(4), "CONTEXT_IS_DESTROYED", "released")
    fails(cu.cuDevicePrimaryCtxRelease(0), "INVALID_CONTEXT", "not retained")


def test_objects_belong_to_their_context():
    _, second = start()
    module, event, stream = load_module(), ok(cu.cuEventCreate(0)), new_stream()
    bounded = function("bounded", module)
    ok(cu.cuCtxSetCurrent(second))
    fails(launch(bounded), "INVALID_HANDLE", "the stream of device 1")
    fails(launch(bounded, stream=stream), "INVALID_HANDLE", "context of device 1")
    fails(cu.cuEventRecord(event, 0), "INVALID_HANDLE", "the event is of device 0")
    fails(cu.cuModuleUnload(module), "INVALID_CONTEXT", "not of the current")
    ok(cu.cuStreamWaitEvent(0, event, 0))


def test_destroyed_objects_are_refused():
    start()
    module, event, stream = load_module(), ok(cu.cuEventCreate(0)), new_stream()
    bounded, address, (host, _) = function("bounded", module), upload([1]), pinned()
    for destroy, handle, error, because in [
        (cu.cuModuleUnload, module, "INVALID_HANDLE", "module"),
        (cu.cuEventDestroy, event, "INVALID_HANDLE", "event"),
        (cu.cuStreamDestroy, stream, "INVALID_HANDLE", "stream"),
        (cu.cuMemFree, address, "INVALID_VALUE", "live allocation"),
        (cu.cuMemFreeHost, host, "INVALID_VALUE", "live allocation"),
    ]:
        ok(destroy(handle))
        fails(destroy(handle), error, because)
    fails(launch(bounded), "INVALID_HANDLE", "function")
    fails(cu.cuMemcpyHtoDAsync(upload([1]), host, 4, 0), "INVALID_VALUE", "no live")


def test_memory_is_poisoned_and_limited():
    start(memory_nbytes=5 << 30)
    large, small = int(ok(cu.cuMemAlloc((5 << 30) - 4))), ok(cu.cuMemAlloc(4))
    assert download(large + (5 << 30) - 8) == download(small) == pinned()[1] == -1
    fails(cu.cuMemAlloc(1), "OUT_OF_MEMORY")
    ok(cu.cuMemFree(small))
    ok(cu.cuMemAlloc(1))
    fails(cu.cuMemAlloc(0), "INVALID_VALUE", "size is 0")


def test_copies_and_fills_are_checked_to_the_byte():
    first, second = start()
    p = upload(np.zeros(12, "u1"))
    ok(cu.cuMemsetD8Async(p + 1, 1, 1, 0))
    ok(cu.cuMemsetD16Async(p + 2, 0x0302, 1, 0))
    ok(cu.cuMemsetD32Async(p + 4, 0x07060504, 2, 0))
    ok(cu.cuMemcpyDtoDAsync(p + 10, p, 2, 0))
    assert download(p, 12, "u1").tolist() == [*range(8), 4, 5, 0, 1]
    fails(cu.cuMemsetD8Async(p + 1, 0, 12, 0), "INVALID_VALUE", "overrun")
    fails(cu.cuMemsetD32Async(p + 2, 0, 1, 0), "INVALID_VALUE", "not aligned")
    fails(cu.cuMemcpyDtoDAsync(p + 1, p, 2, 0), "INVALID_VALUE", "overlap")
    fails(cu.cuMemcpyHtoDAsync(p, p + 4, 4, 0), "INVALID_VALUE", "given as host")
    ok(cu.cuCtxSetCurrent(second))
    q = upload([0], "i4")
    fails(cu.cuMemcpyPeerAsync(q, first, p, first, 4, 0), "INVALID_VALUE", "context")
    ok(cu.cuMemcpyPeerAsync(q, second, p, first, 4, 0))
    assert download(q) == 0x03020100


def test_peer_access_goes_one_way():
    first, second = start()
    on_first, put_from_first = upload([0], "i4"), function("put")
    ok(cu.cuCtxEnablePeerAccess(second, 0))
    fails(cu.cuCtxEnablePeerAccess(second, 0), "PEER_ACCESS_ALREADY_ENABLED")
    ok(cu.cuCtxSetCurrent(second))
    on_second, put_from_second = upload([0], "i4"), function("put")
    ok(cu.cuCtxSetCurrent(first))
    ok(launch(put_from_first, on_second, 5))
    assert download(on_second) == 5
    ok(cu.cuCtxSetCurrent(second))
    ok(launch(put_from_second, on_first, 5))
    fails(cu.cuCtxSynchronize(), "ILLEGAL_ADDRESS", "device 1 has no peer access")


def test_peer_access_may_be_unsupported():
    _, second = start(peer_access=False)
    assert not ok(cu.cuDeviceCanAccessPeer(0, 1))
    fails(cu.cuCtxEnablePeerAccess(second, 0), "PEER_ACCESS_UNSUPPORTED")


def test_a_cubin_must_suit_the_device_and_hold_its_ptx():
    start(capability="8.6")
    source = 'extern "C" __global__ void k() {}'
    module = ok(cu.cuModuleLoadData(cubin(source, "80")))
    fails(cu.cuModuleGetFunction(module, b"other"), "NOT_FOUND")
    for architecture in ("75", "89"):
        image = cubin(source, architecture)
        fails(cu.cuModuleLoadData(image), "NO_BINARY_FOR_GPU", "device is sm_86")
    fails(cu.cuModuleLoadData(cubin(source, "80", ())), "INVALID_IMAGE", "-lineinfo")
    fails(cu.cuModuleLoadData(b".version 9.0\0"), "INVALID_IMAGE", "not a cubin")
    damaged = cubin(KERNELS, "90")[:64].ljust(1 << 16, b"\xff")
    fails(cu.cuModuleLoadData(damaged), "INVALID_IMAGE", "damaged")


@pytest.mark.parametrize(
    ("text", "because"),
    [
        ("pmevent 1;", "the opcode is unknown"),
        ("{.reg .b32 a; prmt.b32.f4e a, 1, 2, 3;}", "the modifier .f4e is unknown"),
        ("{.reg .b32 a; mov.u32 a, %smid;}", "the operand %smid is unknown"),
    ],
)
def test_unknown_ptx_does_not_load(text, because):
    start()
    source = f'extern "C" __global__ void k() {{ asm volatile("{text}"); }}'
    fails(cu.cuModuleLoadData(cubin(source, "90")), "NOT_SUPPORTED", because)


def test_the_limits_of_grids_and_blocks():
    start()
    module, p = load_module(), upload([0], "i4")
    put, bounded = function("put", module), function("bounded", module)
    for shape, because in [
        ({"grid": 0}, "grid's x is 0"),
        ({"grid": 1 << 31}, "grid's x is 2147483648"),
        ({"grid": (1, 65536)}, "grid's y is 65536"),
        ({"grid": (1, 1, 65536)}, "grid's z is 65536"),
        ({"block": (1, 0)}, "block's y is 0"),
        ({"block": (1, 1, 65)}, "block's z is 65"),
        ({"block": (33, 32)}, "at most 1024 threads"),
    ]:
        fails(launch(put, p, 1, **shape), "INVALID_VALUE", because)
    fails(launch(bounded, block=65), "INVALID_VALUE", "at most 64 threads")
    ok(launch(bounded, block=64))
    ok(launch(put, p, 1, grid=(2**31 - 1, 65535, 65535), block=(4, 4, 64)))


def test_many_registers_allow_fewer_threads():
    start()
    steps = "".join(f"float x{i} = p[{i}];" for i in range(100))
    steps += "".join(f"p[{i}] = x{99 - i};" for i in range(100))
    hungry = kernel("volatile float *p", steps)
    registers = ok(cu.cuFuncGetAttribute(ATTRIBUTE.CU_FUNC_ATTRIBUTE_NUM_REGS, hungry))
    attribute = ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
    assert 96 < registers <= 128
    assert ok(cu.cuFuncGetAttribute(attribute, hungry)) == 512
    ok(launch(hungry, 0, block=512))
    fails(launch(hungry, 0, block=513), "LAUNCH_OUT_OF_RESOURCES", "do not fit")


def test_large_shared_memory_needs_opting_in():
    start()
    shared, p = function("with_shared"), upload([0], "i4")
    attribute = ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    default, most = 47 << 10, 226 << 10  # the static array takes 1 KiB
    ok(launch(shared, p, 0, shared=default))
    fails(launch(shared, p, 0, shared=default + 1), "INVALID_VALUE", "opted in")
    fails(cu.cuFuncSetAttribute(shared, attribute, most + 1), "INVALID_VALUE", "exceed")
    ok(cu.cuFuncSetAttribute(shared, attribute, most))
    ok(launch(shared, p, most // 4 - 1, shared=most))
    assert download(p) == 7
    occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
    assert [ok(occupancy(shared, 256, n)) for n in (0, most, most + 1)] == [4, 1, 0]


@pytest.mark.parametrize("early", ["memory", "pinned", "module"])
def test_what_queued_work_needs_may_not_be_freed(early):
    start()
    module, p, (host, _) = load_module(), upload([0], "i4"), pinned()
    ok(launch(function("put", module), p, 1))
    ok(cu.cuMemcpyDtoHAsync(host, p, 4, 0))
    free, handle, error, because = {
        "memory": (cu.cuMemFree, p, "ILLEGAL_ADDRESS", "no live allocation"),
        "pinned": (cu.cuMemFreeHost, host, "ILLEGAL_ADDRESS", "has been freed"),
        "module": (cu.cuModuleUnload, module, "LAUNCH_FAILED", "was unloaded"),
    }[early]
    ok(free(handle))
    fails(cu.cuStreamSynchronize(0), error, because)
