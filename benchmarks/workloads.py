"""The inputs that all contenders share, and the check of each result.

A contender gets its time from a `measure_*` function, which compares the result with
NumPy's first. `run` does the work once and waits; `read` fetches the result.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.measurement import Measurement, WrongResult, time_calls

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = Callable[[], object]

CHAIN_LENGTH = 1000
CHAIN_WIDTH = 16

SIDE = 1024
TILE = 16
MATMUL_FLOP = 2 * SIDE**3
# float32 sums of 1,024 products of normal numbers stay within about 3e-4 in any order.
MATMUL_TOLERANCE = 2e-3

MANDELBROT_STEPS = 256
# Peers may fuse multiplies and adds, which changes the count on the set's border.
MANDELBROT_TOLERATED_SHARE = 0.005

SAXPY_LENGTH = 1 << 24

EMULATED_SIDE = 64
EMULATED_LENGTH = 65536

GPT2_MODEL = "openai-community/gpt2"
GPT2_PROMPT = "Alan Turing theorized that computers would one day become"
# The prompt as GPT-2's tokenizer splits it, for peers that have none.
GPT2_PROMPT_IDS = (36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716)
GPT2_TOKENS = 65


def chain_input() -> Array:
    return np.zeros(CHAIN_WIDTH, np.float32)


def measure_chain(run: Run, read: Callable[[], Sequence[Array]]) -> Measurement:
    """Each call of `run` adds 1, `CHAIN_LENGTH` times, to the next array in turn."""
    seconds, calls = time_calls(run)
    arrays = read()
    for index, array in enumerate(arrays):
        turns = len(range(index, calls, len(arrays)))
        expected = chain_input() + turns * CHAIN_LENGTH
        if not np.array_equal(array, expected):
            raise WrongResult(f"array {index} holds {array}, not {expected[0]}")
    return Measurement(seconds)


def saxpy_inputs(length: int) -> tuple[Array, Array]:
    x, y = np.random.default_rng(2).random((2, length), np.float32)
    return x, y


def measure_saxpy(run: Run, read: Callable[[], Array], length: int) -> Measurement:
    """`run` computes `2 * x + y`, which is exact up to one rounding."""
    seconds, _ = time_calls(run)
    x, y = saxpy_inputs(length)
    if not np.array_equal(read(), 2 * x + y):
        raise WrongResult("the result differs from NumPy's")
    return Measurement(seconds)


def matmul_inputs(side: int = SIDE) -> tuple[Array, Array]:
    random = np.random.default_rng(1)
    a, b = (random.standard_normal((side, side), np.float32) for _ in range(2))
    return a, b


def measure_matmul(
    run: Run, read: Callable[[], Array], side: int = SIDE
) -> Measurement:
    seconds, _ = time_calls(run)
    a, b = matmul_inputs(side)
    error = np.abs(read() - a.astype(np.float64) @ b).max()
    if not error <= MATMUL_TOLERANCE:  # written so that NaN fails
        raise WrongResult(f"the product is off by up to {error:.3g}")
    return Measurement(seconds)


def mandelbrot_inputs() -> tuple[Array, Array]:
    """The real and the imaginary part of each pixel's point."""
    imaginary, real = np.mgrid[-1.5 : 1.5 : SIDE * 1j, -2 : 1 : SIDE * 1j]
    return real.astype(np.float32), imaginary.astype(np.float32)


def escape_steps(real: Array, imaginary: Array) -> Array:
    """How many steps of z = z**2 + c take each point out of the circle of radius 2."""
    steps = np.full(real.size, MANDELBROT_STEPS, np.int32)
    pixels = np.arange(real.size)
    c = (real + 1j * imaginary).ravel()
    z = np.zeros_like(c)
    for step in range(1, MANDELBROT_STEPS):
        z = z * z + c
        inside = z.real**2 + z.imag**2 <= 4
        steps[pixels[~inside]] = step
        pixels, z, c = pixels[inside], z[inside], c[inside]
    return steps.reshape(real.shape)


def measure_mandelbrot(run: Run, read: Callable[[], Array]) -> Measurement:
    seconds, _ = time_calls(run)
    share = np.mean(read() != escape_steps(*mandelbrot_inputs()))
    if share > MANDELBROT_TOLERATED_SHARE:
        raise WrongResult(f"{share:.1%} of the pixels differ from NumPy's")
    return Measurement(seconds)
