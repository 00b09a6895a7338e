"""The server checks all that a client sends."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core import ir
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server import _objects
from runtime_core_remote._server._kernels import read_kernel

HERE, THERE, RECORD, FAR_RECORD, GRAPH = range(1, 6)
WHOLE = (HERE, 0, 64, (16,))
S = [wire.Slot(i) for i in range(7)]


def put():
    b = ir.Builder("put", block=4)
    b.store(b.buffer("out", "i4"), [b.position("global_id", 0)], b.const(1, "i4"))
    b.scalar("small", "i1")
    return b.finish()


@pytest.fixture
def raw(server, dial):
    """A session with a buffer of 64 bytes and a record on each of two devices."""
    raw = dial(server)
    raw.log_in()
    for device in (0, 1):
        raw.ask(wire.Open, device)
        raw.send(wire.Allocate(HERE + device, device, 64))
        raw.send(wire.NewRecord(RECORD + device, device))
    raw.put = raw.compile(put())
    return raw


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (wire.Download(9, (HERE, 1, 64)), "not a valid range"),
        (wire.Download(9, (HERE, -1, 1)), "malformed"),
        (wire.Download(9, (HERE, 2**64 - 1, 2)), "malformed"),
        (wire.Download(9, (RECORD, 0, 8)), "no buffer 3"),
        (wire.Download(9, (77, 0, 8)), "no buffer 77"),
        (wire.Recall(9, (HERE, 0, 65), bytes(32)), "not a valid range"),
        (wire.Upload((HERE, 60, 8), bytes(8)), "not a valid range"),
        (wire.Upload((HERE, 0, 8), bytes(80)), "not the size"),
        (wire.Upload((HERE, 0, 1 << 40)), "not a valid range"),
        (wire.Copy((HERE, 0, 8), (THERE, 0, 64)), "differ in size"),
        (wire.Copy((HERE, 0, 0), (HERE, 0, 0)), "not a valid range"),
        (wire.Fill((HERE, 0, 6), b"abc"), "1, 2, 4 or 8"),
        (wire.Fill((HERE, 60, 4), bytes(8)), "aligned elements"),
        (wire.Allocate(HERE, 0, 8), "in use"),
        (wire.Allocate(9, 0, 0), "at least one"),
        (wire.Allocate(9, 2, 8), "has not opened"),
        (wire.TryAllocate(9, 0, 2**56), "out of memory"),
        (wire.Open(9, 3), "no device 3"),
        (wire.Free(77), "nothing to free"),
        (wire.Replay(HERE, []), "no graph 1"),
        (wire.Compile(9, 0, bytes(32), None), "has that digest"),
        (wire.Compile(9, 0, bytes(32), b"{}"), "has that digest"),
        (wire.CompileSource(9, 0, "", "k"), "no native source"),
        (wire.Specialize(9, HERE, [], (1, 1, 1)), "no module 1"),
        (wire.Answer(9), "malformed"),
    ],
    ids=lambda value: type(value).__name__.replace("str", ""),
)
def test_a_bad_request_is_refused(raw, request_, cause):
    assert cause in raw.refusal(request_)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"args": ((HERE, 4, 64, (16,)), 0)}, "not a valid range"),
        ({"args": ((HERE, 0, 64, (17,)), 0)}, "wrong rank or size"),
        ({"args": ((HERE, 0, 64, (16, 1)), 0)}, "wrong rank or size"),
        ({"args": ((HERE, 2, 8, (2,)), 0)}, "not aligned"),
        ({"args": ((THERE, 0, 64, (16,)), 0)}, "not on cpu:0"),
        ({"args": (4096, 0)}, "must be a view"),
        ({"args": (WHOLE, 128)}, "not a scalar of int8"),
        ({"args": (WHOLE, WHOLE)}, "not a scalar"),
        ({"args": (WHOLE,)}, "takes 2 arguments"),
        ({"grid": (2**29, 1, 1)}, "too many threads"),
        ({"grid": (2**28, 2**28, 2**28)}, "too many threads"),
        ({"record": None}, "no fault record"),
        ({"record": HERE}, "no fault record"),
        ({"record": FAR_RECORD}, "not on cpu:0"),
    ],
)
def test_a_bad_launch_is_refused(raw, change, cause):
    launch = wire.Launch(raw.put, (4, 1, 1), (WHOLE, 127), RECORD)
    raw.send(launch)
    assert raw.download(HERE, 60, 4) == b"\1\0\0\0"
    assert cause in raw.refusal(changed(launch, **change))


def graph(raw):
    """Every field that can vary does, and `TABLE` reaches the buffer's very end."""
    view = wire.Operand(S[0], 8, S[1], S[2], (S[3],))
    fixed = wire.Operand(THERE, 16, S[1], S[2], ())
    nodes = [
        wire.LaunchNode(raw.put, (S[4], 1, 1), [view, S[5]], S[6]),
        wire.CopyNode(0, 1, fixed, view),
        wire.FillNode(1, wire.Operand(THERE, 0, None, 16, ()), b"ab"),
    ]
    slots = ["view", *["int64"] * 4, "int8", "record"]
    return wire.Build(GRAPH, slots, nodes, [(), (0,), ()])


TABLE = [(HERE, 8), 32, 16, 4, 1, -128, RECORD]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({0: (HERE, 12)}, "outside its buffer"),
        ({0: (HERE, 0), 1: 36}, "outside its buffer"),
        ({0: (HERE, 40), 1: -20}, "outside its buffer"),
        ({0: (HERE, 6)}, "aligned elements"),
        ({0: (HERE, 65)}, "not a valid range"),
        ({0: (THERE, 8)}, "not on cpu:0"),
        ({0: 4096}, "stands for a view"),
        ({1: 30}, "aligned elements"),
        ({1: 1.5}, "not a scalar"),
        ({2: 20, 3: 5}, "outside its buffer"),
        ({2: -16, 3: -4}, "out of range"),
        ({3: 5}, "disagree"),
        ({4: 2**29}, "out of range"),
        ({5: 128}, "not a scalar of int8"),
        ({6: FAR_RECORD}, "not on cpu:0"),
        ({7: 0}, "wrong length"),
    ],
    ids=str,
)
def test_every_replay_is_checked(raw, change, cause):
    raw.send(graph(raw), wire.Replay(GRAPH, TABLE))
    assert raw.download(THERE, 0, 64) == b"ab" * 8 + bytes(32) + b"\1\0\0\0" * 4
    table = list((dict(enumerate(TABLE)) | change).values())
    assert cause in raw.refusal(wire.Time(9, GRAPH, table))
    assert cause in raw.refusal(wire.Replay(GRAPH, table))


def test_a_graph_cannot_use_a_freed_buffer_even_under_its_old_id(raw):
    raw.send(graph(raw), wire.Free(THERE), wire.Allocate(THERE, 1, 64))
    assert "has been freed" in raw.refusal(wire.Replay(GRAPH, TABLE))


def fixed(nbytes, offset=0, shape=()):
    return wire.Operand(HERE, offset, None, nbytes, shape)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (wire.FillNode(0, fixed(64, 1), b"a"), "outside its buffer"),
        (wire.FillNode(0, fixed(1, -1), b"a"), "outside its buffer"),
        (wire.FillNode(0, fixed(6), b"abcd"), "aligned elements"),
        (wire.FillNode(1, fixed(8), b"a"), "not on cpu:1"),
        (wire.FillNode(0, fixed(S[5]), b"a"), "not of the type int64"),
        (wire.FillNode(0, fixed(wire.Slot(7)), b"a"), "not of the type int64"),
        (wire.FillNode(0, wire.Operand(S[6], 0, None, 8, ()), b"a"), "type view"),
        (wire.FillNode(1, wire.Operand(S[0], 0, None, 8, ()), b"a"), "two devices"),
        (wire.CopyNode(0, 0, fixed(8), fixed(64)), "disagree"),
        ({"args": [fixed(64, 0, (17,)), 0]}, "disagree"),
        ({"args": [fixed(64, 0, (16, 1)), 0]}, "wrong rank"),
        ({"args": [fixed(64, 0, (16,)), S[1]]}, "not of the type int8"),
        ({"args": [S[1], 0]}, "must be a view"),
        ({"grid": (2**29, 1, 1)}, "out of range"),
        ({"grid": (2**28,) * 3}, "too many threads"),
        ({"record": None}, "no record"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_node_is_refused(raw, node, cause):
    build = graph(raw)
    build.nodes[2] = changed(build.nodes[0], **node) if type(node) is dict else node
    assert cause in raw.refusal(build)


@pytest.mark.parametrize("dependencies", [[(1,), (0,), ()], [(), (1,), ()], [()]])
def test_dependencies_that_could_deadlock_are_refused(raw, dependencies):
    assert "earlier ones" in raw.refusal(changed(graph(raw), dependencies=dependencies))


def test_too_large_a_frame_is_refused_before_its_bytes_come(raw):
    raw.socket.sendall(b"\xff\xff\xff\xff")
    assert "--max-message" in raw.receive().problem.message


def test_the_server_applies_its_own_limits(strict_server, dial):
    raw, text = dial(strict_server), b" " * 20_000
    raw.log_in()
    raw.ask(wire.Open, 0)
    digest = hashlib.sha256(text).digest()
    assert "--max-ir" in raw.refusal(wire.Compile(1, 0, digest, text))
    assert "--max-memory" in raw.refusal(wire.Allocate(1, 0, 9 << 20))


def test_objects_are_limited_until_some_are_freed():
    objects = _objects.Objects()
    objects.add(1, "heavy", _objects.MAX_WEIGHT)
    with pytest.raises(rc.Error, match="limit of 4,194,304"):
        objects.add(2, "light", 1)
    objects.remove(1)
    objects.add(2, "light", 1)


def test_one_session_cannot_name_or_inherit_anothers_memory(server, raw, dial):
    raw.send(wire.Upload((HERE, 0, 6), b"secret"))
    assert raw.download(HERE, 0, 6) == b"secret"
    other = dial(server)
    other.log_in()
    other.ask(wire.Open, 0)
    assert "no buffer" in other.refusal(wire.Download(9, (HERE, 0, 6)))
    # The emulator's fresh memory is never zero, and `cpu` recycles a small block.
    other.ask(wire.Open, 2)
    for device in (0, 0, 2):
        other.send(wire.Allocate(1, device, 4096))
        assert other.download(1, 0, 4096) == bytes(4096)
        other.send(wire.Fill((1, 0, 4096), b"x"), wire.Free(1))


@pytest.mark.parametrize("name", ["cpu", "emu"])
def test_a_kernels_own_arrays_hold_nothing_of_an_earlier_kernel(server, name):
    @rc.kernel
    def look_and_leave(out):
        shared, local = kl.shared((7, 11), kl.i32), kl.local((3, 5), kl.i32)
        t = kl.local_id(0) + 3 * kl.local_id(1)
        for i in range(t, 77, 6):
            out[i] = shared[i // 11, i % 11] | local[i % 3, i % 5]
            shared[i // 11, i % 11] = 1
        for i in range(15):
            local[i % 3, i % 5] = 1

    out = rc.device(f"{server.url}/{name}").empty(77, "i4")
    for _ in range(3):
        look_and_leave[1, (3, 2)](out)
        assert not out.numpy().any()


def _stray_accesses():
    def one(b):
        return b.const(1, "i4")

    def own(b, space):
        return b.array("own", "i4", [4], space)

    return {
        "store": lambda b, a, i: b.store(a, [i], one(b)),
        "load": lambda b, a, i: b.load(a, [i]),
        "vector": lambda b, a, i: b.store(a, [b.op("sub", i, one(b))], *[one(b)] * 2),
        "view": lambda b, a, i: b.store(
            a, [b.op("shr", i, one(b))], b.const(1, "i8"), view="i8"
        ),
        "atomic": lambda b, a, i: b.atomic("atomic_add", a, [i], one(b)),
        "shared": lambda b, a, i: b.store(own(b, "shared"), [i], one(b)),
        "local": lambda b, a, i: b.store(own(b, "local"), [i], one(b)),
        "table": lambda b, a, i: b.load(b.table("t", np.ones(4, "i4")), [i]),
    }


@pytest.mark.parametrize("access", _stray_accesses())
@pytest.mark.parametrize("name", ["cpu", "emu"])
def test_checks_are_forced_on(server, name, access):
    b = ir.Builder("stray", checked=False)
    a, out = b.buffer("a", "i4"), b.buffer("out", "i4", 0)
    if value := _stray_accesses()[access](b, a, b.scalar("i", "i4")):
        b.store(out, [], value)
    kernel, dev = rc.kernel(b.finish()), rc.device(f"{server.url}/{name}")
    whole = dev.zeros(12, "i4")
    for index in (4, -1, 2**31 - 1):
        kernel[1, 1](whole[4:8], whole[0], index)
        with pytest.raises(rc.KernelFault, match="out of range"):
            dev.synchronize()
    assert not whole.numpy().any()


def test_no_value_escapes_the_range_that_a_proof_assumes(server):
    """These indices are proved in range, and so get no check of their own."""
    b = ir.Builder("probe", checked=False)
    out, flag = b.buffer("out", "i4"), b.buffer("flag", "?", 0)
    start, step = b.cast(b.scalar("start", "u1"), "i8"), b.scalar("step", "i8")
    table = b.table("table", np.array([0, 1], "i4"))
    mark = b.load(table, [b.cast(b.load(flag, []), "i4")])
    step = b.op("max", step, b.const(0, "i8"))
    b.for_(start, b.shape(out, 0), step, lambda i: b.store(out, [i], mark))
    probe, dev = rc.kernel(b.finish()), rc.device(server.url)
    whole, odd_bool = dev.zeros(8, "i4"), dev.array(200, "u1").view(bool)
    for start, step in [(6, 0), (1, 0), (3, 2**63 - 1)]:
        probe[1, 1](whole[:4], odd_bool, start, step)
    assert whole.numpy().tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def nested(depth):
    data = json.loads(ir.to_json(put()))
    empty, ops = {"args": [], "ops": [], "yields": []}, []
    for _ in range(depth):
        regions = [empty | {"ops": ops}, empty]
        ops = [{"op": "if", "operands": [99], "regions": regions}]
        ops[0] |= {"results": [], "at": [0, 1, 0]}
    data["params"].append({"id": 99, "dtype": "bool", "name": "c"})
    data["body"]["ops"] += ops
    return json.dumps(data)


def built(emit, **options):
    b = ir.Builder("k", **options)
    emit(b)
    return ir.to_json(b.finish())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "not valid JSON"),
        (nested(101), "nest more than 100"),
        (ir.to_json(put()).replace('"int32"', '"float32"', 1), "IR is invalid"),
        (ir.to_json(replace(put(), block=(4096, 1, 1))), "1 to 1024 threads"),
        (built(lambda b: b.array("a", "i4", [2**40], "shared")), "shared memory"),
        (built(lambda b: b.call("getpid", [])), "cannot call external"),
        (built(lambda b: b.pointer(b.buffer("a", "u1", 0), [])), "cannot call"),
        (built(lambda b: b.print("x" * 5000)), "limit of 4096"),
        (
            built(
                lambda b: b.emit("fault", array=b.buffer("a", "i8"), attribute=1),
                checked=False,
            ),
            "without a check",
        ),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_bad_ir_is_refused(raw, text, cause):
    digest = hashlib.sha256(text.encode()).digest()
    assert cause in raw.refusal(wire.Compile(9, 0, digest, text.encode()))


def test_ir_may_nest_up_to_the_limit(raw):
    text = nested(100).encode()
    raw.ask(wire.Compile, 0, hashlib.sha256(text).digest(), text)


def test_a_location_cannot_make_the_server_quote_its_files(tmp_path):
    (tmp_path / "private").write_text("secret\n")
    b = ir.Builder("race", block=2)
    b.location = ir.Location(str(tmp_path / "private"), 1)
    b.store(b.buffer("a", "i4", 0), [], b.position("local_id", 0))
    quotes = []
    for kernel in (b.finish(), read_kernel(ir.to_json(b.finish()).encode())):
        rc.kernel(kernel)[1, 2](rc.device("emu").zeros((), "i4"))
        with pytest.raises(rc.KernelFault) as raised:
            rc.device("emu").synchronize()
        quotes.append("secret" in str(raised.value))
    assert quotes == [True, False]


def test_native_code_needs_the_operators_flag(server, lavish_server, relay_to):
    getpid = kl.external("getpid", [], kl.i32)

    @rc.kernel
    def who(out):
        out[0] = getpid()

    text = "define void @k(ptr %out, ptr %p) {\n store i32 7, ptr %out\n ret void\n}"
    x = rc.device(server.url).zeros(1, "i4")
    with pytest.raises(rc.CompileError, match="cannot call external"):
        who[1, 1](x)
    with pytest.raises(rc.CompileError, match="--allow-native"):
        x.device.compile_source(text, "k")

    x = rc.device(relay_to(lavish_server).url).zeros(1, "i4")
    who[1, 1](x)
    assert x.numpy()[0] == lavish_server.newest_worker().pid
    x.device.compile_source(text, "k")[1, 1](x)
    assert x.numpy()[0] == 7


def test_a_clients_text_cannot_forge_a_line_of_the_log(server, raw, token):
    name = f"marker\n2030 server: stopped\x1b[2J {token}" + "x" * 5000
    data = json.loads(ir.to_json(put()))
    data["body"]["ops"][0]["op"] = name
    text = json.dumps(data).encode()
    raw.refusal(wire.Compile(9, 0, hashlib.sha256(text).digest(), text))
    line = server.logs("marker")
    assert r"marker\n2030 server: stopped\x1b[2J <token>" in line
    assert line.isprintable()
    assert len(line) < 1000
