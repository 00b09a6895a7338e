"""Print what a process gains over REPLAYS replays and CYCLES dropped captures."""

import contextlib
import ctypes
import gc
import json
import os
import sys
import threading
import warnings

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl

replays, cycles = map(int, sys.argv[1:])
dev, other = rc.device("cpu:0"), rc.device("cpu:1")
warnings.simplefilter("ignore")


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


def plus(x, a):
    out = x.device.empty(x.shape, x.dtype)
    add.over(x.shape)(out, x, a)
    return out


def step(x, n):
    there = plus(plus(x, n).to(other), 1)
    return plus(there.to(dev), -n)


class Model:
    def __init__(self):
        self.weights = dev.zeros(4096, np.int32)

    @rc.jit
    def forward(self, a):
        y = plus(self.weights, a)
        rc.host_call(lambda array: self, y[:1])
        return y


@rc.jit
def failing(x):
    plus(x, 1)
    raise KeyError


plain, spread = rc.jit(plus), rc.jit(step)
x = dev.zeros(16, np.int32)


def replay(count):
    y = x
    for i in range(count):
        y = spread(y, i % 7) if i % 8 == 0 else plain(y, 1)
    assert y.numpy()[0] == count


def cycle(count):
    for i in range(count):
        assert rc.jit(step)(x, i).numpy()[0] == 1
        match i % 4:
            case 0:
                rc.jit(step).capture(x, i)(x, i)
            case 1:
                Model().forward(i)
            case 2:
                thread = threading.Thread(target=rc.jit(plus), args=(x, i))
                thread.start()
                thread.join()
            case 3:
                with contextlib.suppress(KeyError):
                    failing(x)


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def malloc_nbytes():
    """Those in use, mapped or on the heap. Only glibc tells."""
    if not (read := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        return 0
    read.restype = MallocInfo
    counts = read().counts
    return counts[4] + counts[7]


def measure():
    for device in (dev, other):
        device.synchronize()
    Model.forward.stats.reasons.clear()  # it grows to its stated limit
    gc.collect()
    sys._clear_type_cache()
    # Python's table of names doubles once, when enough have come and gone.
    for i in range(100_000):
        sys.intern(f"name{i}")
    with open("/proc/self/statm") as pages, open("/proc/self/maps") as maps:
        return {
            "resident_nbytes": int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE"),
            "malloc_nbytes": malloc_nbytes(),
            "python_blocks": sys.getallocatedblocks(),
            "maps": len(maps.readlines()),
            "threads": len(os.listdir("/proc/self/task")),
            "descriptors": len(os.listdir("/proc/self/fd")),
        }


growth = {}
for work, count in ((replay, replays), (cycle, cycles)):
    work(max(count // 10, 24))
    before = measure()
    work(count)
    growth[work.__name__] = {k: v - before[k] for k, v in measure().items()}
print(json.dumps(growth))
