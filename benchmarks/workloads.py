"""The inputs that all contenders share, and the check of each result.

A contender gets its time from a `measure_*` function, which compares the result with
NumPy's first. `run` does the work once and waits; `read` fetches the result.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.measurement import Measurement, WrongResult, time_calls

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = Callable[[], object]

CHAIN_LENGTH = 1000
CHAIN_WIDTH = 16
# Timed together, as one replay takes little longer than reading the clock.
SETTINGS, LAYERS = 20, 24
SHORT_REPLAYS = 100
CAPTURES = 3

SIDE = 1024
TILE = 16
MATMUL_FLOP = 2 * SIDE**3
# float32 sums of 1,024 products of normal numbers stay within about 3e-4 in any order.
MATMUL_TOLERANCE = 2e-3

MANDELBROT_STEPS = 256
# Peers may fuse multiplies and adds, which changes the count on the set's border.
MANDELBROT_TOLERATED_SHARE = 0.005

SAXPY_LENGTH = 1 << 24
IN_PLACE_LENGTH = 1 << 25

SOFTMAX_SHAPE = 4096, 1024

EMULATED_SIDE = 64
EMULATED_LENGTH = 65536

GPT2_MODEL = "openai-community/gpt2"
GPT2_PROMPT = "Alan Turing theorized that computers would one day become"
# The prompt as GPT-2's tokenizer splits it, for peers that have none.
GPT2_PROMPT_IDS = (36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716)
GPT2_TOKENS = 65
# A step reads all 124,439,808 weights, but for the 1,024 x 768 of the positions.
GPT2_STEP_NBYTES = 4 * (124_439_808 - 1024 * 768)
# Random tokens that repeat, so that only attention far back can continue them.
GPT2_LONG_PROMPT_IDS: list[int] = np.resize(
    np.random.default_rng(6).integers(1000, 20_000, 200), 512
).tolist()
GPT2_LONG_PROMPT_TOKENS = 2
READINGS = 3


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def check_close(result: Array, expected: Array, tolerance: float) -> None:
    if result.shape != expected.shape:
        raise WrongResult(f"the result's shape is {result.shape}, not {expected.shape}")
    error = np.abs(result - expected).max()
    if not error <= tolerance:  # written so that NaN fails
        raise WrongResult(f"the result differs from NumPy's by up to {error:.3g}")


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


def measure_short_replays(run: Run, read: Callable[[], Sequence[Array]]) -> Measurement:
    """Each call of `run` adds 1, `SHORT_REPLAYS` times, each to the next array."""
    seconds, calls = time_calls(run)
    arrays = read()
    for array in arrays:
        check_close(array, chain_input() + calls * SHORT_REPLAYS // len(arrays), 0)
    return Measurement(seconds)


def measure_capture(
    capture: Callable[[int], object], read: Callable[[], Array], length: int
) -> Measurement:
    """`capture(n)` makes a new graph that adds 1, n times, runs it once and returns it.

    That run is timed too, as either side might put off work until then.
    """
    capture(CHAIN_LENGTH)
    times = []
    for _ in range(CAPTURES):
        start = time.perf_counter()
        graph = capture(length)
        times.append(time.perf_counter() - start)
        del graph
    check_close(read(), chain_input() + CHAIN_LENGTH + CAPTURES * length, 0)
    return Measurement(statistics.median(times))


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


def measure_saxpy_in_place(run: Run, read: Callable[[], Array]) -> Measurement:
    """`run` computes `y += 2 * x`."""
    x, y = saxpy_inputs(IN_PLACE_LENGTH)
    run()
    check_close(read(), 2 * x + y, 0)
    return Measurement(time_calls(run)[0])


def softmax_input() -> Array:
    return np.random.default_rng(5).standard_normal(SOFTMAX_SHAPE, np.float32)


def measure_softmax(run: Run, read: Callable[[], Array]) -> Measurement:
    seconds, _ = time_calls(run)
    shares = np.exp(softmax_input(), dtype=np.float64)
    shares /= shares.sum(axis=1, keepdims=True)
    check_close(read() / shares, np.ones_like(shares), 1e-5)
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
    check_close(read(), a.astype(np.float64) @ b, MATMUL_TOLERANCE)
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


def measure_decoding(next_token: Callable[[int, int], int]) -> Measurement:
    """`next_token(token, position)` is one step. The runner checks the tokens."""
    prompt = GPT2_PROMPT_IDS
    # The prompt is the warm-up, and its last step gives the first new token.
    tokens = [next_token(token, at) for at, token in enumerate(prompt)][-1:]
    positions = range(len(prompt), len(prompt) + GPT2_TOKENS - 1)
    start = time.perf_counter()
    for position in positions:
        tokens.append(next_token(tokens[-1], position))
    return Measurement((time.perf_counter() - start) / len(positions), tokens)


def measure_reading(next_token: Callable[[list[int]], int]) -> Measurement:
    """`next_token(prompt)` reads it all anew. The runner checks the tokens."""
    prompt = GPT2_LONG_PROMPT_IDS
    # Finding the tokens is the warm-up.
    tokens: list[int] = []
    for _ in range(GPT2_LONG_PROMPT_TOKENS):
        tokens.append(next_token(prompt + tokens))
    times = []
    for _ in range(READINGS):
        start = time.perf_counter()
        tokens[0] = next_token(prompt)
        times.append(time.perf_counter() - start)
    return Measurement(statistics.median(times), tokens)
