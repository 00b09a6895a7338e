"""How long each way to call a kernel takes, as a multiple of a positional launch.

Each side of a comparison makes `CHAIN_LENGTH` launches on every device, and then waits.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks.dispatch.workloads import CHAIN_LENGTH, CHAIN_WIDTH, chain_input
from benchmarks.harness.measurement import Measurement, check_equal, time_ratio

PAIRS = 100


def add_amount(x: Any, amount: float = 1.0) -> None:
    i = kl.global_id(0)
    if i < len(x):
        x[i] += amount


add = rc.kernel(add_amount)


def keyword() -> Measurement:
    x = rc.device("cpu").array(chain_input())

    def chain() -> None:
        for _ in range(CHAIN_LENGTH):
            add[1, CHAIN_WIDTH](x, amount=1.0)

    return _against_positional(chain, [x])


def default() -> Measurement:
    x = rc.device("cpu").array(chain_input())

    def chain() -> None:
        for _ in range(CHAIN_LENGTH):
            add[1, CHAIN_WIDTH](x)

    return _against_positional(chain, [x])


def autotuned() -> Measurement:
    x = rc.device("cpu").array(chain_input())
    tuned = rc.autotune(blocks=[CHAIN_WIDTH, 2 * CHAIN_WIDTH])(add)

    def chain() -> None:
        for _ in range(CHAIN_LENGTH):
            tuned[1](x, 1.0)

    return _against_positional(chain, [x])


def schedule() -> Measurement:
    x = rc.device("cpu").array(chain_input())
    items = [
        rc.Launch(add, [x, 1.0], grid=1, block=CHAIN_WIDTH) for _ in range(CHAIN_LENGTH)
    ]
    return _against_positional(lambda: rc.run_schedule(items), [x])


def sharded() -> Measurement:
    x = rc.replicate(chain_input(), ["cpu:0", "cpu:1"])

    def chain() -> None:
        for _ in range(CHAIN_LENGTH):
            add[1, CHAIN_WIDTH](x, 1.0)

    return _against_positional(chain, x.parts)


def _against_positional(
    chain: Callable[[], object], buffers: Sequence[rc.Buffer]
) -> Measurement:
    """Time `chain` against as many positional launches on the same buffers."""
    # A kernel that is called in several ways, or on several devices, can be slower to
    # launch. That would flatter the ratio, so each buffer gets a kernel of its own.
    kernels = [rc.kernel(add_amount) for _ in buffers]

    def positional() -> None:
        for kernel, x in zip(kernels, buffers, strict=True):
            for _ in range(CHAIN_LENGTH):
                kernel[1, CHAIN_WIDTH](x, 1.0)

    def seconds(is_other_way: bool) -> float:
        start = time.perf_counter()
        (chain if is_other_way else positional)()
        for x in buffers:
            x.device.synchronize()
        return time.perf_counter() - start

    # The first pair includes compiling and tuning, which the median ignores.
    ratio = time_ratio(seconds, PAIRS)
    for x in buffers:
        check_equal(x.numpy(), chain_input() + 2 * PAIRS * CHAIN_LENGTH)
    return Measurement(ratio)
