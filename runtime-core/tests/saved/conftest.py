import json
import struct
import zlib

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl


@pytest.fixture
def path(tmp_path):
    return tmp_path / "step.graph"


@pytest.fixture
def reloaded(path):
    def reload(graph, device=None):
        graph.save(path)
        return rc.load(path, device)

    return reload


@rc.kernel
def axpy(out, x, y, a):
    i = kl.global_id(0)
    out[i] = a * x[i] + y[i]


@rc.kernel
def total(out, x):
    i = kl.global_id(0)
    part = kl.subgroup_sum(x[i] if i < x.shape[0] else 0)
    if kl.lane_id() == 0:
        kl.atomic_add(out, 0, part)


@pytest.fixture(scope="session")
def sample(dev, tmp_path_factory):
    """The bytes of a graph with each kind of step, buffer and command."""
    table = dev.array(np.arange(24, dtype=np.float32).reshape(3, 8))

    @rc.jit(bounds={"n": (0, 8)})
    def step(x, row, n, options, mode="plain"):
        out, sums = dev.empty(n), dev.zeros(1)
        axpy.over(n)(out, x, table[row], options["a"] / 2)
        total[rc.cdiv(n, 4), 4](sums, out)
        return {"out": out.to(dev), "sum": sums, "next": [rc.minimum(n + 1, 8)]}

    file = tmp_path_factory.mktemp("sample") / "sample.graph"
    step.capture(dev.empty(8), 0, 1, {"a": np.float32(1)}).save(file)
    return file.read_bytes()


class Format:
    """The file's frame, written from `docs/guide/saved-graphs.md` alone."""

    @staticmethod
    def split(file):
        (nbytes,) = struct.unpack_from("<Q", file, 12)
        return json.loads(file[40 : 40 + nbytes]), file[40 + nbytes :]

    @staticmethod
    def join(manifest, data=b"", version=1):
        text = manifest if type(manifest) is bytes else json.dumps(manifest).encode()
        header = b"\x89RCG\r\n\x1a\n" + struct.pack("<I", version)
        for part in (text, data):
            header += struct.pack("<QI", len(part), zlib.crc32(part))
        return header + struct.pack("<I", zlib.crc32(header)) + text + data


@pytest.fixture(scope="session")
def frame():
    return Format
