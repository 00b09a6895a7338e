"""Kernels of one thread each, so that overlapping arguments have one meaning."""

import runtime_core as rc

CONSTANT = 0


@rc.function
def plain(v):
    return v


@rc.function
def negated(v):
    return -v


@rc.kernel
def combine(out, x, y, a):
    for i in range(out.shape[0]):
        out[i] = (x[i] * a + y[i] + 1) % 1009


helper = plain


@rc.kernel
def add_constant(out):
    for i in range(out.shape[0]):
        out[i] += helper(CONSTANT + 1)


@rc.kernel
def poke(out, i):
    out[i] = 7
