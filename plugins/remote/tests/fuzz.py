"""Fuzz one reader: `python fuzz.py frames|ir CORPUS_DIR [libFuzzer's flags]`.

Only the runtime's own errors may come out. Frames that decode also run, on a driver
that asserts what the core promises to every driver.
"""

import copy
import hashlib
import json
import math
import random
import socket
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import atheris
import msgspec
import numpy as np

with atheris.instrument_imports(include=["runtime_core.ir", "runtime_core_remote"]):
    import runtime_core as rc
    from runtime_core import backend, ir
    from runtime_core_remote import _protocol as wire
    from runtime_core_remote._server._kernels import read_kernel
    from runtime_core_remote._server._session import Session
    from runtime_core_remote._server._settings import Settings
    from runtime_core_remote._server._stream import Stream

SETTINGS = Settings(device=["a", "b"], max_memory=1 << 20, max_message=64 << 10)
# Nothing that the fuzzer makes up may be dialled.
NO_LINKS = SimpleNamespace(
    **dict.fromkeys(["invite", "dial", "drop", "find"], lambda _: None)
)
EDGES = [0, 1, -1, 2, 3, 4, 8, 63, 64, 65, 2**31, 2**56, 2**63, 2**64 - 1, -(2**63)]
ODDITIES = [None, True, 1.5, math.inf, "", "x", [], {}, [[]], "int64", "bool", "view"]


def require_inside(view, itemsize=1):
    assert 0 <= view.offset <= view.offset + view.nbytes <= len(view.handle), view
    assert view.offset % itemsize == view.nbytes % itemsize == 0, view


class StrictProgram(backend.Program):
    def __init__(self, kernel):
        self.kernel = kernel

    def launch(self, grid, args, /):
        assert all(
            0 < n * b < 2**31 for n, b in zip(grid, self.kernel.block, strict=True)
        )
        for param, arg in zip(self.kernel.params, args, strict=True):
            if isinstance(param, ir.Array):
                require_inside(arg, param.dtype.itemsize)
                assert len(arg.shape) == param.rank
                assert min(arg.shape, default=0) >= 0
                assert math.prod(arg.shape) * param.dtype.itemsize == arg.nbytes
            else:
                assert np.array(arg, param.dtype) == arg or param.dtype in ir.FLOATS


class StrictDriver(backend.Driver):
    def allocate(self, nbytes):
        assert nbytes > 0
        return bytearray(nbytes)

    def free(self, handle, nbytes):
        assert len(handle) == nbytes
        handle.clear()

    def copy_in(self, dst, data):
        require_inside(dst)
        assert 0 < dst.nbytes == len(data)

    def copy_out(self, data, src):
        self.copy_in(src, data)

    def fill(self, dst, pattern):
        assert len(pattern) in (1, 2, 4, 8)
        require_inside(dst, len(pattern))

    def compile(self, kernel):
        return StrictProgram(kernel)

    def wait(self):
        pass


def run_frames(data):
    ours, theirs = socket.socketpair()
    with ours, theirs, suppress(rc.Error, EOFError):
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        stream = Stream(ours, SETTINGS, Mock())
        stream.send = lambda reply, payload=(): (wire.frame(reply), list(payload))
        session = Session(stream, NO_LINKS, SETTINGS, Mock())
        while True:
            for request in stream.receive():
                session.handle(request)


def run_ir(data):
    with suppress(rc.CompileError):
        kernel = read_kernel(data)
        ir.verify(backend.Lowerer(backend.Capabilities(), "a").lower(kernel).kernel)


def frames_seeds():
    b = ir.Builder("k", block=4)
    b.store(b.buffer("out", "i4"), [b.scalar("i", "i1")], b.const(1, "i4"))
    text, s = ir.to_json(b.finish()).encode(), list(map(wire.Slot, range(7)))
    view = wire.Operand(s[0], 8, s[1], s[2], (s[3],))
    nodes = [
        wire.LaunchNode(4, (s[4], 1, 1), [view, s[5]], s[6]),
        wire.CopyNode(0, 1, wire.Operand(2, 16, s[1], s[2], ()), view),
        wire.FillNode(1, wire.Operand(2, 0, None, 16, ()), b"ab"),
        wire.ReceiveNode(0, s[4], view),
    ]
    slots = ["view", *["int64"] * 4, "int8", "record"]
    table = [(1, 8), 32, 16, 4, 1, 0, 3]
    start = [wire.Open(9, 0), wire.Open(9, 1), wire.Allocate(1, 0, 64)]
    start += [wire.TryAllocate(2, 1, 64), wire.NewRecord(3, 0)]
    compile_ = wire.Compile(4, 0, hashlib.sha256(text).digest(), text)
    build = wire.Build(5, slots, nodes, [(), (0,), (), (1,)])
    for rest in [
        [wire.Upload((1, 0, 2), b"ab"), wire.Copy((2, 8, 8), (1, 0, 8)), wire.Free(3)],
        [wire.Receive(1, (1, 0, 8)), wire.Send(1, (1, 4, 8)), wire.Discard(1)],
        [wire.Fill((1, 8, 8), b"ab"), wire.Download(9, (1, 0, 64)), wire.Free(1)],
        [
            compile_,
            wire.Launch(4, (1, 1, 1), ((1, 0, 64, (16,)), 0), 3),
            wire.Mark(9, 0),
        ],
        [compile_, build, wire.Replay(5, table), wire.Free(2), wire.Time(9, 5, table)],
        [compile_, build, wire.Profile(9, 5, table), wire.Explain(9, 5, [*"abcd"])],
    ]:
        yield wire.frame(start + rest)


def ir_seeds():
    fixtures = Path(__file__).parents[3] / "runtime-core/tests/ir/fixtures"
    return [path.read_bytes() for path in fixtures.glob("*.json")]


def change_one(tree, rng):
    """Replace, drop or repeat a part of a decoded message."""
    places, containers = [], [tree]
    for each in containers:
        for key in each if isinstance(each, dict) else range(len(each)):
            places.append((each, key))
            if isinstance(each[key], dict | list):
                containers.append(each[key])
    (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
    if type(parent[key]) is int and rng.random() < 0.8:
        parent[key] = rng.choice([*EDGES, *(parent[key] + n for n in range(-4, 5))])
    elif (choice := rng.random()) < 0.2:
        del parent[key]
    elif choice < 0.4 and isinstance(parent, list):
        parent.insert(rng.randrange(len(parent)), parent[key])
    else:
        parent[key] = copy.deepcopy(
            rng.choice([other[other_key], rng.choice(ODDITIES)])
        )
    return tree


def main(target, corpus, *flags):
    run, seeds, load, dump = {
        "frames": (
            run_frames,
            frames_seeds,
            lambda data: msgspec.msgpack.decode(data[4:]),
            wire.frame,
        ),
        "ir": (run_ir, ir_seeds, json.loads, lambda tree: json.dumps(tree).encode()),
    }[target]

    def mutate(data, max_nbytes, seed):
        rng = random.Random(seed)
        with suppress(Exception):
            if rng.random() < 0.8:
                return dump(change_one(load(data), rng))[:max_nbytes]
        return atheris.Mutate(data, max_nbytes)

    rc.device = lambda name: SimpleNamespace(driver=StrictDriver())
    for number, seed in enumerate(seeds()):
        Path(corpus, f"seed{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
