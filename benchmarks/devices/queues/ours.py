"""runtime-core's graphs over the queues of several `cpu` devices."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl
from benchmarks.dispatch.ours import add_one
from benchmarks.harness.measurement import Measurement, WrongResult, time_calls
from runtime_core.backend import Signal, Slot
from runtime_core_hcq import Patch, QueueDriver

DEVICES, WIDTH, HELD_REPLAYS = 4, 16, 50
COPY_NBYTES = 128 << 20
IDLE_S = 1.0


def ring(parts: list[rc.Buffer], commands: int) -> None:
    """Each device in turn adds 1 and passes the result on."""
    for i in range(commands // 2):
        add_one[1, WIDTH](parts[i % DEVICES])
        parts[(i + 1) % DEVICES].copy_from(parts[i % DEVICES])


def _parts() -> list[rc.Buffer]:
    return [rc.device(f"cpu:{i}").zeros(WIDTH, np.int32) for i in range(DEVICES)]


def _capture(parts: list[rc.Buffer], commands: int) -> rc.Graph:
    return rc.jit(lambda parts: ring(parts, commands)).capture(parts)


def _check(graph: rc.Graph, commands: int) -> None:
    graph(parts := _parts())
    if (parts[commands // 2 % DEVICES].numpy() != commands // 2).any():
        raise WrongResult("the count has not gone around the ring")


def _hold(device: rc.Device) -> Signal:
    """Make the device's queue wait until the returned signal is set to 1."""
    driver = device.driver
    assert isinstance(driver, QueueDriver)
    gate, encoder = driver.new_signal("the gate"), driver.encoder(0, [np.dtype("i8")])
    encoder.wait(gate, Patch(Slot(0)))
    encoder.finish()((1,))
    return gate


def _held_replay(commands: int) -> Measurement:
    """The host's time for one replay. The queues wait, so no work competes."""
    parts = _parts()
    graph, times = _capture(parts, commands), []
    for _ in range(10):
        gates = [_hold(part.device) for part in parts]
        for _ in range(HELD_REPLAYS):
            start = time.perf_counter()
            graph(parts)
            times.append(time.perf_counter() - start)
        for gate in gates:
            gate.set(1)
        for part in parts:
            part.device.synchronize()
    _check(graph, commands)
    return Measurement(statistics.median(times))


def _build(commands: int) -> Measurement:
    parts = _parts()
    seconds, _ = time_calls(partial(_capture, parts, commands))
    _check(_capture(parts, commands), commands)
    return Measurement(seconds)


replay_long, replay_short = partial(_held_replay, 10_000), partial(_held_replay, 10)
build_long, build_short = partial(_build, 10_000), partial(_build, 1000)


@rc.kernel
def churn(out: Any, rounds: int) -> None:
    x = kl.u32(kl.local_id(0))
    for _ in range(rounds):
        x = (x ^ x >> 7) * 2654435761 + 1
    out[kl.local_id(0)] = x


def overlap() -> Measurement:
    """The time of a copy and a kernel together, as a share of their times alone."""
    device = rc.device("cpu")
    source = device.array(np.arange(COPY_NBYTES // 4, dtype=np.uint32))
    target, out = device.zeros(source.shape, np.uint32), device.empty(4, np.uint32)

    @rc.jit
    def step(copies: bool, rounds: int | None) -> None:
        if rounds is not None:
            churn[1, 4](out, rounds)
        if copies:
            target.copy_from(source)

    def seconds(*runs: Callable[[], None]) -> list[float]:
        times: list[list[float]] = [[] for _ in runs]
        for _ in range(25):
            for run, own in zip(runs, times, strict=True):
                start = time.perf_counter()
                run()
                device.synchronize()
                own.append(time.perf_counter() - start)
        return [statistics.median(own) for own in times]

    copy_s, million_s = seconds(partial(step, True, None), partial(step, False, 10**6))
    rounds = int(10**6 * copy_s / million_s)
    step(False, rounds)
    alone = out.numpy()
    ways = [(True, None), (False, rounds), (True, rounds)]
    copy_s, kernel_s, both_s = seconds(*(partial(step, *way) for way in ways))
    for buffer in (target, out):
        buffer.fill(0)
    step(True, rounds)
    if (out.numpy() != alone).any() or (target.numpy() != source.numpy()).any():
        raise WrongResult(
            "the copy and the kernel give other results when they overlap"
        )
    return Measurement(both_s / (copy_s + kernel_s))


def idle() -> Measurement:
    """The share of a core that is used while a replay waits for a signal."""
    parts = _parts()
    _check(graph := _capture(parts, 10_000), 10_000)
    gate = _hold(parts[0].device)
    graph(parts)
    time.sleep(0.5)  # NumPy's own threads spin for a while after its import
    start = time.process_time()
    time.sleep(IDLE_S)
    used = time.process_time() - start
    gate.set(1)
    return Measurement(used / IDLE_S)
