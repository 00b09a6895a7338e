"""Shapes of steps. Each takes a world and `read`, and gives a jitted function.

The function takes buffers `x` and `y` of 4 elements, which may overlap each other and
the held buffers, a number `a`, and an int `n` from 0 to 4.
"""

import itertools
import random

import numpy as np

import runtime_core as rc

STEPS = {}
# Those that write nothing from outside, and those that may raise `CaptureError`.
PURE, REFUSED = set(), set()


class Failure(Exception):
    pass


def step(*groups):
    def register(function):
        STEPS[function.__name__] = function
        for group in groups:
            group.add(function.__name__)
        return function

    return register


def combined(world, x, y, a):
    out = x.device.empty(4, np.int32)
    world.kernels.combine[1, 1](out, x, y, a)
    return out


@step(PURE)
def fresh(world, read):
    return rc.jit(lambda x, y, a, n: combined(world, x, y, a + read()))


@step(PURE)
def static(world, read):
    @rc.jit(static="n")
    def function(x, y, a, n):
        for _ in range(n + read()):
            x = combined(world, x, y, a)
        return x

    return function


@step(PURE)
def with_temporaries(world, read):
    @rc.jit
    def function(x, y, a, n):
        wide = world.device.zeros(8, np.int32)
        constant = world.device.array([1, 2, 3, read()], np.int32)
        world.kernels.combine[1, 1](constant, constant, x, a)
        world.kernels.combine[1, 1](wide[2:6], combined(world, constant, y, 2), x, a)
        return {"view": wide[:4], "wide": wide, "numbers": [a * 2, n - read()]}

    return function


@step(PURE)
def sliced(world, read):
    @rc.jit(bounds={"n": (0, 4)})
    def function(x, y, a, n):
        wide = world.device.zeros(8, np.int32)
        world.kernels.combine[1, 1](wide[n : n + 4], x, y, read())
        return wide[4 - n : 8 - n], x[:n].to(world.device)

    return function


@step(PURE)
def kernel_constant(world, read):
    @rc.jit
    def function(x, y, a, n):
        out = combined(world, x, y, read())
        world.kernels.add_constant[1, 1](out)
        return out

    return function


@step(PURE)
def asks_about_arguments(world, read):
    @rc.jit
    def function(x, y, a, n):
        return combined(world, x, y, read() + 10 * (x is y) + 20 * isinstance(a, int))

    return function


@step(PURE)
def nested(world, read):
    inner = fresh(world, read)
    return rc.jit(lambda x, y, a, n: inner(inner(x, y, a, n), y=x, a=a + n, n=n))


@step(PURE)
def method(world, read):
    class Model:
        @rc.jit
        def forward(self, x, y, a, n):
            return combined(world, x, self.weights, a * read())

    world.replace_model(Model)
    return lambda *args, **kwargs: world.models[Model].forward(*args, **kwargs)


@step()
def in_place(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.kernels.combine[1, 1](x, y, x, a + read())
        y[1:].copy_from(x[:3])
        return x, y[:4]

    return function


@step()
def into_held(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.kernels.combine[1, 1](world.front, x, world.back, a + read())
        return combined(world, world.front, y, n), world.front

    return function


@step()
def across_devices(world, read):
    @rc.jit
    def function(x, y, a, n):
        there = x.to(world.other_device)
        world.kernels.combine[1, 1](y, y, y, a)
        world.front.copy_from(combined(world, there, there, read()))
        return combined(world, x, y, n)

    return function


@step()
def swaps_held(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.kernels.combine[1, 1](world.back, world.front, x, a)
        if read() % 2:
            world.front, world.back = world.back, world.front
        return world.front

    return function


@step()
def swaps_in_a_list(world, read):
    @rc.jit
    def function(x, y, a, n):
        pair = world.pair
        world.kernels.combine[1, 1](pair[1], pair[0], x, a + read())
        pair[0], pair[1] = pair[1], pair[0]
        return pair[0]

    return function


@step()
def replaces_a_list(world, read):
    @rc.jit
    def function(x, y, a, n):
        old, new = world.pair
        world.kernels.combine[1, 1](new, old, x, a + read())
        world.pair = [new, old]

    return function


@step()
def swaps_around_a_host_call(world, read):
    def note():
        world.log.append(world.pair[0].numpy().tolist())

    @rc.jit
    def function(x, y, a, n):
        world.kernels.combine[1, 1](world.pair[1], world.pair[0], x, a + read())
        rc.host_call(note)
        world.pair.reverse()
        rc.host_call(note)

    return function


@step()
def appends(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.log.append(read())
        return combined(world, x, y, len(world.log))

    return function


@step()
def counts_in_a_dict(world, read):
    state = {"t": 0}

    @rc.jit
    def function(x, y, a, n):
        state["t"] = (state["t"] + read()) % 3
        return combined(world, x, y, state["t"])

    return function


@step()
def draws(world, read):
    plain, generator = random.Random(1), np.random.default_rng(1)
    ticks = itertools.count()

    @rc.jit
    def function(x, y, a, n):
        sources = (lambda: 1, lambda: plain.randrange(9), lambda: generator.integers(9))
        number = next(ticks) if read() == 3 else sources[read()]()
        return combined(world, x, y, number)

    return function


class Report:
    def __init__(self, out):
        self.out, self.notes = out, [1]


@step(PURE)
def returns_an_instance(world, read):
    return rc.jit(lambda x, y, a, n: Report(combined(world, x, y, a + read())))


@step()
def faults_twice_and_waits(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.kernels.poke[1, 1](x, n + read())
        world.kernels.poke[1, 1](y, n + 1)
        world.device.synchronize()

    return function


@step()
def counts_calls(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.count += read() % 2
        return combined(world, x, y, world.count)

    return function


@step()
def raises(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.kernels.combine[1, 1](x, x, y, a)
        if read() % 2:
            raise Failure
        return x

    return function


@step()
def catches(world, read):
    inner = raises(world, read)

    @rc.jit
    def function(x, y, a, n):
        try:
            return inner(x, y, a, n)
        except Failure:
            return combined(world, x, x, n)

    return function


@step()
def faults(world, read):
    @rc.jit
    def function(x, y, a, n):
        world.kernels.poke[1, 1](x, n + read())
        return combined(world, x, y, a)

    return function


@step()
def calls_host(world, read):
    def reverse(array, a, number):
        world.log.append((array.tolist(), a, number))
        array[:] = array[::-1].copy()

    @rc.jit
    def function(x, y, a, n):
        out = combined(world, x, y, a)
        rc.host_call(reverse, out, a, read(), writes=[out])
        return combined(world, out, x, n)

    return function


@step(REFUSED)
def host_call_rebinds(world, read):
    def advance(n):
        world.count += n % 2

    @rc.jit
    def function(x, y, a, n):
        rc.host_call(advance, n)
        return combined(world, x, y, world.count + read())

    return function


@step(REFUSED)
def swallows_a_refusal(world, read):
    @rc.jit
    def function(x, y, a, n):
        try:
            a = 5 if read() % 2 and n > 1 else a
        except Exception:
            a = 6
        return combined(world, x, y, a)

    return function


@step(REFUSED)
def keeps_a_temporary(world, read):
    @rc.jit
    def function(x, y, a, n):
        out = combined(world, x, y, a)
        if read() % 2:
            world.last = out
        return out

    return function
