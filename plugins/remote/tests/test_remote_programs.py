"""A server keeps a program, and its IR, only while the client can launch it."""

import gc
import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import runtime_core as rc
from runtime_core import ir
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._objects import MAX_WEIGHT, Objects

BUFFER, RECORD, GRAPH = range(1, 4)


def put(value, has_record=False):
    """A kernel that stores `value`. `Driver.compile` needs one with a record."""
    b = ir.Builder("put", block=1)
    b.store(b.buffer("out", "i4", 0), [], b.const(value, "i4"))
    if has_record:
        b.buffer("record", "i8")
    return b.finish()


def sent(relay, kind):
    return [r for frame in relay.requests() for r in frame if type(r) is kind]


@pytest.fixture
def raw(server, dial):
    raw = dial(server)
    raw.log_in()
    raw.ask(wire.Open, 0)
    raw.send(wire.Allocate(BUFFER, 0, 4), wire.NewRecord(RECORD, 0))
    return raw


def test_the_server_keeps_ir_until_its_last_program_is_freed(raw):
    digest = hashlib.sha256(ir.to_json(put(7)).encode()).digest()
    first, second = raw.compile(put(7)), raw.compile(put(7))
    raw.send(wire.Free(second))
    third = raw.ask(wire.Compile, 0, digest, None)
    raw.send(wire.Free(first), wire.Free(third))
    assert "has that digest" in raw.refusal(wire.Compile(9, 0, digest, None))


def test_a_program_that_is_freed_right_after_its_launch_still_runs(raw):
    program = raw.compile(put(7))
    launch = wire.Launch(program, (1, 1, 1), ((BUFFER, 0, 4, ()),), RECORD)
    raw.send(launch, wire.Free(program))
    assert raw.download(BUFFER, 0, 4) == b"\7\0\0\0"
    assert "no program" in raw.refusal(launch)


def test_a_graph_keeps_its_programs(raw):
    digest = hashlib.sha256(ir.to_json(put(7)).encode()).digest()
    program, out = raw.compile(put(7)), wire.Operand(BUFFER, 0, None, 4, ())
    node = wire.LaunchNode(program, (1, 1, 1), [out], wire.Slot(0))
    raw.send(wire.Build(GRAPH, ["record"], [node], [()]), wire.Free(program))
    raw.send(wire.Replay(GRAPH, [RECORD]), wire.Free(GRAPH))
    assert raw.download(BUFFER, 0, 4) == b"\7\0\0\0"
    assert "has that digest" in raw.refusal(wire.Compile(9, 0, digest, None))


def test_an_object_counts_against_the_limit_while_another_needs_it():
    objects = Objects()
    objects.add(1, "program", MAX_WEIGHT - 1)
    objects.add(2, "graph", 1, needs=[1])
    assert objects.remove(1) == []
    with pytest.raises(rc.Error, match="limit"):
        objects.require_room(3, 1)
    assert objects.remove(2) == ["graph", "program"]
    objects.require_room(3, MAX_WEIGHT)


def test_a_client_sends_ir_again_once_its_programs_have_gone(relay):
    dev, kernel = rc.device(relay.url), put(7, has_record=True)
    programs = [dev.driver.compile(kernel) for _ in range(2)]
    programs.clear()
    assert not dev.driver.session.programs
    dev.driver.compile(kernel)
    dev.synchronize()
    compiles = sent(relay, wire.Compile)
    assert [request.ir is None for request in compiles] == [False, True, False]
    assert {free.id for free in sent(relay, wire.Free)} == {r.id for r in compiles}


def test_kernels_that_a_program_makes_and_drops_leave_the_session(relay):
    x, count = rc.device(f"{relay.url}/emu").zeros((), "i4"), 100
    for value in range(count):
        rc.kernel(put(value))[1, 1](x)
        assert x.numpy() == value
    gc.collect()
    for _ in range(2):  # the first wait drops the programs, and the second follows them
        x.device.synchronize()
    compiled = {request.id for request in sent(relay, wire.Compile)}
    kept = compiled - {request.id for request in sent(relay, wire.Free)}
    assert len(x.device.driver.session.programs) == len(kept) < len(compiled) == count


def test_threads_may_compile_and_drop_the_same_kernel(relay):
    driver, kernel = rc.device(f"{relay.url}/emu").driver, put(7, has_record=True)
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: driver.compile(kernel).id, range(400)))
    driver.wait()
    assert {request.id for request in sent(relay, wire.Free)} == ids
    assert not driver.session.programs
