"""Running a kernel's text as plain Python, with the integers of the semantics."""

import builtins
import functools
import operator
import re
from types import SimpleNamespace

import numpy as np


class OutOfRange(Exception):
    pass


@functools.cache
def promote(a, b):
    return np.dtype("u8") if np.uint64 in (a, b) else np.promote_types(a, b)


@functools.cache
def limits(dtype):
    info = np.iinfo(dtype)
    return int(info.min), 1 << info.bits


def common(*values):
    types = [value.dtype for value in values if isinstance(value, Int)]
    return functools.reduce(promote, types)


def arithmetic(function, swap=False, *, may_wrap=False):
    """With `may_wrap`, an index can come from the result whatever has wrapped."""

    def method(a, b):
        a, b = (b, a) if swap else (a, b)
        dtype = common(a, b)
        result = Int(function(Int(a, dtype).value, Int(b, dtype).value), dtype)
        if not may_wrap:
            exact = [getattr(x, "exact", x) for x in (a, b)]
            result.exact = function(*exact) if exact[1] else function(exact[0], int(b))
        return result

    return method


def comparison(function):
    return lambda a, b: function(int(a), int(b))


class Int:
    """`exact` is what `value` would be if nothing had wrapped since the last cast."""

    def __init__(self, value, dtype):
        self.dtype = np.dtype(dtype)
        low, span = limits(self.dtype)
        self.value = self.exact = (int(value) - low) % span + low

    def __bool__(self):
        return bool(self.value)

    def __index__(self):
        return self.value

    def __neg__(self):
        return Int(-self.value, self.dtype)

    def __invert__(self):
        return Int(~self.value, self.dtype)

    def __abs__(self):
        return Int(abs(self.value), self.dtype)

    def __lshift__(self, count):
        return Int(self.value << int(count), self.dtype)

    def __rshift__(self, count):
        return Int(self.value >> int(count), self.dtype)

    __add__, __radd__ = arithmetic(operator.add), arithmetic(operator.add, swap=True)
    __sub__, __mul__ = arithmetic(operator.sub), arithmetic(operator.mul)
    __floordiv__ = arithmetic(operator.floordiv)
    __mod__ = arithmetic(operator.mod, may_wrap=True)
    __and__ = arithmetic(operator.and_, may_wrap=True)
    __or__, __xor__ = arithmetic(operator.or_), arithmetic(operator.xor)
    __lt__, __le__ = comparison(operator.lt), comparison(operator.le)
    __gt__, __ge__ = comparison(operator.gt), comparison(operator.ge)
    __eq__, __ne__ = comparison(operator.eq), comparison(operator.ne)


class Array:
    def __init__(self, data):
        self.data = data
        self.shape = [Int(length, "i8") for length in data.shape]

    def place(self, key):
        indices = key if isinstance(key, tuple) else [key]
        key = tuple(map(int, indices))
        if key != tuple(getattr(i, "exact", i) for i in indices):
            raise OutOfRange
        if not all(0 <= i < n for i, n in zip(key, self.data.shape, strict=True)):
            raise OutOfRange
        return key

    def __getitem__(self, key):
        return Int(self.data[self.place(key)], self.data.dtype)

    def __setitem__(self, key, value):
        self.data[self.place(key)] = Int(value, self.data.dtype).value


def typed_range(*bounds):
    dtype = common(Int(0, "i4"), *bounds)
    return (Int(i, dtype) for i in range(*bounds))


def atomic(function):
    def update(array, index, value):
        array[index] = function(array[index].value, Int(value, array.data.dtype).value)

    return update


def thread_names(block, group, t, tile):
    kl = SimpleNamespace(
        local_id=lambda axis: Int((t % block[0], t // block[0])[axis], "i4"),
        group_id=lambda axis: Int(group, "i4"),
        shared=lambda length, dtype: tile,
        local=lambda length, dtype: Array(np.zeros(length, "i4")),
        atomic_add=atomic(operator.add),
        atomic_max=atomic(max),
    )
    for kind in "iu":
        for size in (1, 2, 4, 8):
            cast = functools.partial(Int, dtype=f"{kind}{size}")
            setattr(kl, f"{kind}{8 * size}", cast)
    return {
        "kl": kl,
        "rc": SimpleNamespace(function=lambda function: function),
        "range": typed_range,
        "min": arithmetic(min),
        "max": arithmetic(max),
    }


def answers(requests, width):
    """What each thread gets from the barrier or collective that all have reached."""
    (name,) = {request[0] for request in requests}
    if name == "barrier":
        return [None] * len(requests)
    size = len(requests) if name.startswith("group") else width
    replies = []
    for t, (_, own, *lane) in enumerate(requests):
        peers = [int(request[1]) for request in requests[t - t % size :][:size]]
        if lane:
            value = (peers + [0] * size)[int(lane[0]) % size]
        elif name == "group_broadcast":
            value = peers[0]
        else:
            value = getattr(builtins, name.partition("_")[2])(peers)
        is_widened = name.endswith("sum") and own.dtype.itemsize < 4
        replies.append(Int(value, "i4" if is_widened else own.dtype))
    return replies


def run(text, groups, block, width, *args):
    """Run each thread as a generator that yields where threads meet."""
    meeting = r"kl\.(barrier|shuffle|\w*group_(?:sum|min|max|broadcast))\("
    code = compile(re.sub(meeting, r'(yield "\1", ', text) + "    yield\n", "", "exec")
    args = [Array(a) if isinstance(a, np.ndarray) else Int(a, "i4") for a in args]
    for group in range(groups):
        count = block[0] * block[1]
        tile, threads = Array(np.zeros(count, "i4")), []
        for t in range(count):
            exec(code, names := thread_names(block, group, t, tile))
            threads.append(names["kernel"](*args))
        requests = [next(thread, None) for thread in threads]
        while any(requests):
            replies = zip(threads, answers(requests, width), strict=True)
            requests = [thread.send(reply) for thread, reply in replies]
