"""Two servers that use NIXL's TCP back end. Run it through `on_ray/isolate.py`."""

import os
import re
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from on_ray.isolate import require_isolation

import runtime_core as rc
from runtime_core_conformance.cases.kernels import plus
from runtime_core_remote._local import local_server


def main():
    require_isolation()
    os.environ["UCX_TLS"] = "tcp"
    flags = "--device=cpu", "--transport=nixl", "--insecure"
    with (
        local_server(*flags) as first,
        local_server(*flags) as second,
        local_server("--device=cpu") as plain,
    ):
        a, b, c = (rc.device(each.url) for each in (first, second, plain))

        @rc.jit(bounds={"n": (0, 5 << 20)})
        def swap(x, y, n):
            return plus(y[:n].to(a), 1), plus(x[:n].to(b), 2).to(c)

        host = np.arange(5 << 20, dtype="i4")
        x, y = a.array(host), b.array(-host)
        lengths = (len(host), 0, 1, 2 << 20, 3)
        for n, (here, there) in [(n, swap(x, y, n)) for n in lengths]:
            assert_array_equal(here.numpy(), 1 - host[:n])
            assert_array_equal(there.numpy(), 2 + host[:n])
        log = second.log.read_text()
        assert sorted(re.findall(r"linked to \S+ by (\w+)", log)) == ["nixl", "tcp"]

        worker = int(re.findall(r"in process (\d+)", log)[0])
        os.kill(worker, signal.SIGSTOP)
        lost = y.to(a)
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(rc.DeviceLost, match=second.url.removeprefix("remote://")):
            lost.numpy()
        assert_array_equal(x.numpy(), host)
    print("all is well")


if __name__ == "__main__":
    main()
