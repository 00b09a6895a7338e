"""Small kernels that several areas use, so that each is compiled only once."""

import functools
import time

import numpy as np

import runtime_core as rc
import runtime_core.lang as kl

_BUSY_S, _MOST_ROUNDS = 0.004, 1 << 22


@rc.kernel
def add(out, x, a):
    i = kl.global_id(0)
    out[i] = x[i] + a


@rc.kernel
def poke(out, i):
    out[i] = 1


@rc.kernel
def _add_late(out, x, a, rounds, zero):
    i = noise = kl.global_id(0)
    for _ in range(rounds):
        noise = (noise ^ (noise >> 7)) * 1664525 + 1
    # The index now seems to depend on the loop, so no compiler can drop the loop.
    i += kl.i32(noise) * zero
    out[i] = x[i] + a


def plus(x, a):
    """A new buffer that holds `x + a`."""
    out = x.device.empty(x.shape, x.dtype)
    add.over(x.shape)(out, x, a)
    return out


@functools.cache
def busy_rounds(device):
    """How many rounds of `_add_late` take a few milliseconds on this device.

    A bad measurement may let a case miss a bug, but cannot fail a correct device.
    """
    cell, rounds = device.zeros(1, np.int32), 4

    def run_s():
        start = time.perf_counter()
        _add_late.over(1)(cell, cell, 0, rounds, 0)
        cell.numpy()
        return time.perf_counter() - start

    while rounds < _MOST_ROUNDS and min(run_s(), run_s()) < _BUSY_S:
        rounds *= 2
    return rounds


def slow_adder(device):
    """A function like `add` that first wastes time. Make it outside a recording."""
    rounds = busy_rounds(device)
    return lambda out, x, a: _add_late.over(out.shape)(out, x, a, rounds, 0)


@functools.cache
def _scratch(device):
    return device.zeros(1, np.int32)


def occupy(device):
    """Queue slow work, so that what follows has to wait. This frees no memory."""
    slow_adder(device)(_scratch(device), _scratch(device), 0)
