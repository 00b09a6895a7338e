"""When work runs: streams, events and graphs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stand_in.tests.support import (
    Parameters,
    cu,
    download,
    fails,
    function,
    launch,
    new_stream,
    ok,
    pinned,
    start,
    upload,
)

ROUNDS = 100


def test_work_waits_for_a_wait_and_then_reads_pinned_memory():
    start()
    p, (source, before), (target, after) = upload([0], "i4"), pinned(), pinned()
    before[0] = 1
    ok(cu.cuMemcpyHtoDAsync(p, source, 4, 0))
    ok(launch(function("append"), p, 3))
    ok(cu.cuMemcpyDtoHAsync(target, p, 4, 0))
    before[0] = 2
    assert after == -1
    fails(cu.cuStreamQuery(0), "NOT_READY")
    while cu.cuStreamQuery(0)[0]:
        pass
    assert after == 23


@pytest.mark.parametrize(
    ("first", "second", "orders"),
    [
        ("non-blocking", "non-blocking", {12, 21}),
        ("legacy", "non-blocking", {12, 21}),
        ("blocking", "per-thread", {12, 21}),
        ("legacy", "blocking", {12}),
        ("per-thread", "legacy", {12}),
    ],
)
def test_streams_run_in_every_legal_order(first, second, orders):
    start()
    makers = {
        "non-blocking": new_stream,
        "blocking": lambda: ok(cu.cuStreamCreate(0)),
        "legacy": lambda: 1,
        "per-thread": lambda: 2,
    }
    streams = makers[first](), makers[second]()
    append, (p, digits), seen = function("append"), pinned(), set()
    for _ in range(ROUNDS):
        digits[0] = 0
        for digit, stream in enumerate(streams, 1):
            ok(launch(append, p, digit, stream=stream))
        for stream in streams:
            ok(cu.cuStreamSynchronize(stream))
        seen.add(digits.item())
    assert seen == orders


def test_a_stream_waits_for_what_the_event_held_at_the_call():
    start()
    append, (p, digits) = function("append"), pinned()
    first, second, event = new_stream(), new_stream(), ok(cu.cuEventCreate(0))
    for _ in range(ROUNDS):
        digits[0] = 0
        ok(launch(append, p, 1, stream=first))
        ok(cu.cuEventRecord(event, first))
        ok(cu.cuStreamWaitEvent(second, event, 0))
        ok(launch(append, p, 2, stream=second))
        ok(cu.cuEventRecord(event, second))
        ok(cu.cuEventSynchronize(event))
        assert digits == 12


def test_other_streams_and_threads_proceed_while_a_kernel_runs():
    start()
    flag, event = upload([0], "i4"), ok(cu.cuEventCreate(0))
    ok(launch(function("wait_for"), flag))
    ok(cu.cuEventRecord(event, 0))
    context, side = ok(cu.cuCtxGetCurrent()), new_stream()
    with ThreadPoolExecutor(initializer=cu.cuCtxSetCurrent, initargs=[context]) as pool:
        waiter = pool.submit(cu.cuEventSynchronize, event)
        for _ in range(3):
            fails(cu.cuEventQuery(event), "NOT_READY")
            assert download(flag, stream=side) == 0
        ok(cu.cuMemsetD32Async(flag, 1, 1, side))
        ok(cu.cuStreamDestroy(side))
        ok(waiter.result())


def test_elapsed_time_needs_two_completed_timed_events():
    start()
    early, late, untimed = (ok(cu.cuEventCreate(flags)) for flags in (0, 0, 2))
    fails(cu.cuEventElapsedTime(early, late), "INVALID_HANDLE", "never recorded")
    for event in (early, untimed, late):
        ok(cu.cuEventRecord(event, 0))
    fails(cu.cuEventElapsedTime(early, late), "NOT_READY")
    ok(cu.cuCtxSynchronize())
    fails(cu.cuEventElapsedTime(early, untimed), "INVALID_HANDLE", "timing disabled")
    assert ok(cu.cuEventElapsedTime(early, late)) > 0


def filled(struct, **fields):
    for name, value in fields.items():
        setattr(struct, name, value)
    return struct


_kept = []  # the structs hold only addresses


def kernel_node(function, *values, grid=1):
    _kept.append(parameters := Parameters(values))
    sizes = {f"{kind}Dim{axis}": 1 for kind in ("grid", "block") for axis in "XYZ"}
    node = filled(cu.CUDA_KERNEL_NODE_PARAMS(), **sizes)
    return filled(node, func=function, gridDimX=grid, kernelParams=parameters.address)


def copy_node(to, source, nbytes=4, **fields):
    unified = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    node = filled(cu.CUDA_MEMCPY3D(), srcMemoryType=unified, dstMemoryType=unified)
    node = filled(node, WidthInBytes=nbytes, Height=1, Depth=1)
    return filled(node, dstDevice=to, srcDevice=source, **fields)


def fill_node(to, value, count=1):
    node = filled(cu.CUDA_MEMSET_NODE_PARAMS(), elementSize=4, height=1)
    return filled(node, dst=to, value=value, width=count)


def add_kernel(graph, node, *after):
    return cu.cuGraphAddKernelNode(graph, after, len(after), node)


def diamond_results(seed):
    start(seed=seed)
    append, (p, digits), graph = function("append"), pinned(), ok(cu.cuGraphCreate(0))
    top = ok(add_kernel(graph, kernel_node(append, p, 1)))
    sides = [ok(add_kernel(graph, kernel_node(append, p, n), top)) for n in (2, 3)]
    join = ok(cu.cuGraphAddEmptyNode(graph, sides, 2))
    ok(add_kernel(graph, kernel_node(append, p, 4), join))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    for _ in range(ROUNDS):
        digits[0] = 0
        ok(cu.cuGraphLaunch(executable, 0))
        ok(cu.cuStreamSynchronize(0))
        yield digits.item()


def test_nodes_run_in_every_legal_order():
    assert set(diamond_results(0)) == {1234, 1324}


def test_the_seed_decides_the_order():
    def in_child(seed):
        reader, writer = os.pipe()
        if not os.fork():
            os.write(writer, repr(list(diamond_results(seed))).encode())
            os._exit(0)
        os.close(writer)
        return os.read(reader, 4096)

    assert in_child(1) == in_child(1) != in_child(2)


def test_updates_affect_later_launches_which_never_overlap():
    start()
    append, (p, digits), graph = function("append"), pinned(), ok(cu.cuGraphCreate(0))
    node = ok(add_kernel(graph, kernel_node(append, p, 1)))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    digits[0] = 0
    for digit, enabled in [(2, 1), (3, 0), (4, 1), (5, 1)]:
        ok(cu.cuGraphLaunch(executable, last := new_stream()))
        update = kernel_node(append, p, digit)
        ok(cu.cuGraphExecKernelNodeSetParams(executable, node, update))
        ok(cu.cuGraphNodeSetEnabled(executable, node, enabled))
    ok(cu.cuGraphDestroy(graph))
    fails(
        cu.cuGraphNodeSetEnabled(executable, node, 1), "INVALID_VALUE", "source graph"
    )
    ok(cu.cuGraphExecDestroy(executable))
    ok(cu.cuStreamSynchronize(last))
    assert digits == 124


def test_bad_nodes_are_refused():
    context, _ = start()
    graph, other = ok(cu.cuGraphCreate(0)), ok(cu.cuGraphCreate(0))
    put, p = function("put"), upload([0, 0], "i4")
    good, empty = kernel_node(put, p, 1), ok(cu.cuGraphAddEmptyNode(graph, [], 0))
    fails(add_kernel(graph, good, empty, empty), "INVALID_VALUE", "twice")
    fails(add_kernel(other, good, empty), "INVALID_VALUE", "another graph")
    fails(add_kernel(graph, kernel_node(put, p, 1, grid=0)), "INVALID_VALUE", "x is 0")
    for add, node, because in [
        (cu.cuGraphAddMemcpyNode, copy_node(p, p + 4, 0), "dimension is 0"),
        (cu.cuGraphAddMemcpyNode, copy_node(p, p + 4, srcPitch=2**31), "MAX_PITCH"),
        (cu.cuGraphAddMemsetNode, fill_node(p, 0, 0), "dimension is 0"),
        (cu.cuGraphAddMemsetNode, fill_node(p, 0, 3), "overrun"),
    ]:
        fails(add(graph, [], 0, node, context), "INVALID_VALUE", because)
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    fails(
        cu.cuGraphNodeSetEnabled(executable, empty, 0), "INVALID_VALUE", "only kernel"
    )
    late = ok(add_kernel(graph, good))
    fails(
        cu.cuGraphNodeSetEnabled(executable, late, 0), "INVALID_VALUE", "instantiated"
    )
    ok(cu.cuGraphAddMemsetNode(graph, [], 0, fill_node(p, 0), context))
    ok(cu.cuMemFree(p))
    fails(cu.cuGraphInstantiate(graph, 0), "INVALID_VALUE", "no live allocation")


def test_a_graph_spans_devices_and_its_nodes_keep_their_contexts():
    first, second = start()
    p, append_on_first = upload([0, 0, 0], "i4"), function("append")
    ok(cu.cuCtxSetCurrent(second))
    q, graph = upload([0, 0], "i4"), ok(cu.cuGraphCreate(0))
    fill = ok(cu.cuGraphAddMemsetNode(graph, [], 0, fill_node(p, 1, 2), first))
    copy = ok(cu.cuGraphAddMemcpyNode(graph, [fill], 1, copy_node(q, p), second))
    append = ok(add_kernel(graph, kernel_node(function("append"), q, 2), copy))
    executable = ok(cu.cuGraphInstantiate(graph, 0))

    def update_fill(*values):
        node = fill_node(*values)
        return cu.cuGraphExecMemsetNodeSetParams(executable, fill, node, first)

    def update_copy(*values):
        node = copy_node(*values)
        return cu.cuGraphExecMemcpyNodeSetParams(executable, copy, node, second)

    ok(cu.cuGraphLaunch(executable, 0))
    ok(update_fill(p + 8, 7))
    ok(update_copy(q, p + 4, 8))
    assert download(q, 2).tolist() == [12, 0]
    fails(update_fill(p, 1, 3), "INVALID_VALUE")
    fails(update_copy(q, q + 4), "INVALID_VALUE")
    fails(update_copy(q, pinned()[0]), "INVALID_VALUE")
    moved = kernel_node(append_on_first, p, 1)
    refusal = cu.cuGraphExecKernelNodeSetParams(executable, append, moved)
    fails(refusal, "INVALID_VALUE", "another context")
    ok(cu.cuGraphLaunch(executable, 0))
    assert download(q, 2).tolist() == [12, 7]


def test_each_launch_records_the_events_of_its_nodes():
    start()
    graph, events, after = ok(cu.cuGraphCreate(0)), [], []
    for _ in range(2):
        events.append(ok(cu.cuEventCreate(0)))
        after = [ok(cu.cuGraphAddEventRecordNode(graph, after, len(after), events[-1]))]
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    for _ in range(2):
        ok(cu.cuGraphLaunch(executable, 0))
        fails(cu.cuEventQuery(events[1]), "NOT_READY")
        ok(cu.cuEventSynchronize(events[1]))
        assert ok(cu.cuEventElapsedTime(*events)) >= 0  # some clocks are coarse
    ok(cu.cuEventDestroy(events[0]))
    fails(cu.cuGraphLaunch(executable, 0), "INVALID_HANDLE", "was destroyed")
