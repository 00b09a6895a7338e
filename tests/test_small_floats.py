"""Conversions, arithmetic and atomics of 8- and 16-bit floats, against exact values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.typing import NDArray

import runtime_core as rc
from runtime_core import ir
from runtime_core.ir.passes import expand_float_atomics, widen_small_floats

Array = NDArray[Any]

SMALL_FLOATS = sorted(ir.SMALL_FLOATS, key=str)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_small_float = pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
each_float = pytest.mark.parametrize("dtype", sorted(ir.FLOATS, key=str), ids=str)


def minimum(x: Array, y: Array) -> Array:
    """NumPy leaves the order of the two zeros open."""
    return np.where(x == y, np.where(np.signbit(x), x, y), np.fmin(x, y))


def maximum(x: Array, y: Array) -> Array:
    return -minimum(-x, -y)


# float64 has over twice the digits of a small float, so its own rounding is harmless.
UNARY: dict[str, Callable[..., Array]] = {
    "-x": np.negative,
    "abs(x)": np.abs,
    "kl.sqrt(x)": np.sqrt,
    "kl.floor(x)": np.floor,
    "kl.round(x)": np.rint,
    "x * 3": lambda x: x * 3,
}
BINARY: dict[str, Callable[..., Array]] = {
    "x + y": np.add,
    "x - y": np.subtract,
    "x * y": np.multiply,
    "x / y": np.divide,
    "kl.fmod(x, y)": np.fmod,
    "min(x, y)": minimum,
    "max(x, y)": maximum,
    "x < y": np.less,
    "x == y": np.equal,
}


@functools.cache
def elementwise(expression: str, arity: int) -> Any:
    names = "xyz"[:arity]
    return rc.kernel_from_source(
        f"def apply(out, {', '.join(f'{name}s' for name in names)}):\n"
        "    i = kl.global_id(0)\n"
        + "".join(f"    {name} = {name}s[i]\n" for name in names)
        + f"    out[i] = {expression}\n"
    )


def evaluate(dev: rc.Device, expression: str, dtype: Any, *inputs: Array) -> Array:
    """An expression in `x`, `y` and `z` for each element, stored as `dtype`."""
    out = dev.empty(inputs[0].shape, dtype)
    elementwise(expression, len(inputs)).over(out.shape)(out, *map(dev.array, inputs))
    return np.asarray(out.numpy())


def every_value(dtype: Any) -> Array:
    bits = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return np.frombuffer(bits.tobytes(), dtype)


def wide(x: Array) -> Array:
    # The product quiets signalling NaNs, which NumPy's fmin does not ignore.
    return x.astype(np.float64) * 1


@functools.cache
def ladder(dtype: Any) -> Array:
    """The numbers from 0 upwards, ending with the first that would overflow."""
    values = wide(every_value(dtype))
    steps = np.unique(np.abs(values[np.isfinite(values)]))
    return np.append(steps, 2 * steps[-1] - steps[-2])


def ties(dtype: Any) -> Array:
    return np.asarray((ladder(dtype)[:-1] + ladder(dtype)[1:]) / 2)


def rounded(exact: Array, dtype: Any) -> Array:
    """Round once, by search. `exact` holds float64, or Python's ints or fractions."""
    size, bounds = np.abs(exact), ties(dtype).astype(exact.dtype)
    below = np.searchsorted(bounds, size, side="left")
    above = np.searchsorted(bounds, size, side="right")
    nearest = ladder(dtype)[np.where(below % 2, above, below)]
    roughly = exact.astype(np.float64)
    # ml_dtypes only has to encode the result, and to say what overflow gives.
    result = np.where(np.isnan(roughly), np.nan, np.copysign(nearest, roughly))
    return np.asarray(result.astype(dtype))


def assert_identical(actual: Array, expected: Array, *inputs: Array) -> None:
    a, b = wide(actual), wide(expected)
    same = (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
    i = same.argmin()
    assert same[i], f"{[x[i] for x in inputs]} gave {a[i]}, not {b[i]}"


def near_ties(dtype: Any, source: Any) -> Array:
    """Every tie and its neighbours in `source`, and the extremes of `source`."""
    info = np.finfo(source)
    extremes = [0, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    x = np.concatenate([ties(dtype), ladder(dtype), extremes]).astype(source)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    return np.concatenate([x, -x])


@each_small_float
@pytest.mark.parametrize("goal", [np.float32, np.float64, np.bool_])
def test_widening_is_exact(dev: rc.Device, dtype: Any, goal: Any) -> None:
    x = every_value(dtype)
    assert_identical(evaluate(dev, "x", goal, x), wide(x).astype(goal), x)


@each_small_float
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_narrowing_rounds_once(dev: rc.Device, dtype: Any, source: Any) -> None:
    x = near_ties(dtype, source)
    assert_identical(evaluate(dev, "x", dtype, x), rounded(wide(x), dtype), x)


@each_small_float
def test_narrowing_agrees_with_ml_dtypes(dev: rc.Device, dtype: Any) -> None:
    anywhere = np.frombuffer(np.random.default_rng(0).bytes(400_000), np.float32)
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    x = np.concatenate([anywhere, nans, near_ties(dtype, np.float32)])
    assert_identical(evaluate(dev, "x", dtype, x), x.astype(dtype), x)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        *zip(SMALL_FLOATS, np.roll(np.array(SMALL_FLOATS), 1), strict=True),
        *zip(np.roll(np.array(SMALL_FLOATS), 1), SMALL_FLOATS, strict=True),
    ],
    ids=str,
)
def test_cast_between_small_floats(dev: rc.Device, source: Any, dtype: Any) -> None:
    x = every_value(source)
    assert_identical(evaluate(dev, "x", dtype, x), rounded(wide(x), dtype), x)


@each_small_float
@pytest.mark.parametrize("source", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_cast_from_integers_rounds_once(
    dev: rc.Device, dtype: Any, source: Any
) -> None:
    info = np.iinfo(source)
    whole = {int(tie) for tie in ties(dtype)[::3] if tie < info.max}
    near = [sign * n + step for n in whole for sign in (1, -1) for step in (-1, 0, 1)]
    exact = [info.min, info.max, *(n for n in near if info.min <= n <= info.max)]
    x = np.array(exact, source)
    expected = rounded(np.array(exact, object), dtype)
    assert_identical(evaluate(dev, "x", dtype, x), expected, x)


@each_small_float
@pytest.mark.parametrize("goal", [np.uint8, np.int32])
def test_cast_to_integers_saturates(dev: rc.Device, dtype: Any, goal: Any) -> None:
    x, info = every_value(dtype), np.iinfo(goal)
    expected = np.clip(np.nan_to_num(wide(x)), info.min, info.max).astype(goal)
    assert_identical(evaluate(dev, "x", goal, x), expected, x)


@each_small_float
@pytest.mark.parametrize("expression", UNARY)
def test_unary_arithmetic(dev: rc.Device, dtype: Any, expression: str) -> None:
    x = every_value(dtype)
    expected = rounded(UNARY[expression](wide(x)), dtype)
    # Stored as float32, a result that was left unrounded would show.
    assert_identical(evaluate(dev, expression, np.float32, x), expected, x)


@each_small_float
@pytest.mark.parametrize("expression", BINARY)
def test_binary_arithmetic(dev: rc.Device, dtype: Any, expression: str) -> None:
    values = every_value(dtype)
    if dtype.itemsize == 2:
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        edges = np.array([0, info.smallest_subnormal, info.max, np.inf, np.nan], dtype)
        some = np.random.default_rng(1).choice(values, 400)
        values = np.concatenate([some, edges, -edges])
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    expected = rounded(wide(BINARY[expression](wide(x), wide(y))), dtype)
    assert_identical(evaluate(dev, expression, np.float32, x, y), expected, x, y)


@each_small_float
def test_fma_rounds_once(dev: rc.Device, dtype: Any) -> None:
    rng, values = np.random.default_rng(2), every_value(dtype)
    values = values[np.isfinite(wide(values))]
    x, y, z = rng.choice(values, (3, 400_000))
    # Rounding twice goes wrong where a small addend decides a product that is a tie.
    chosen = np.isin(np.abs(wide(x) * wide(y)), ties(dtype)).nonzero()[0][:3000]
    x, y, z = (v[np.append(chosen, np.arange(2000))] for v in (x, y, z))
    exact = [
        Fraction(a) * Fraction(b) + Fraction(c) or a * b + c
        for a, b, c in zip(*(wide(v).tolist() for v in (x, y, z)), strict=True)
    ]
    expected = rounded(np.array(exact, object), dtype)
    assert_identical(
        evaluate(dev, "kl.fma(x, y, z)", dtype, x, y, z), expected, x, y, z
    )


@each_small_float
def test_fma_of_special_values(dev: rc.Device, dtype: Any) -> None:
    values = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan]).astype(dtype)
    x, y, z = (grid.ravel() for grid in np.meshgrid(values, values, values))
    expected = (wide(x) * wide(y) + wide(z)).astype(dtype)
    assert_identical(
        evaluate(dev, "kl.fma(x, y, z)", dtype, x, y, z), expected, x, y, z
    )


@each_small_float
def test_function_is_computed_in_float32(dev: rc.Device, dtype: Any) -> None:
    x = every_value(dtype)
    actual = wide(evaluate(dev, "kl.tanh(x)", dtype, x))
    # 5 ULP of float32 can move a result only if it is that near to a tie.
    exact = np.tanh(wide(x))
    low, high = (wide(rounded(exact * (1 + e * 2**-23), dtype)) for e in (-5, 5))
    assert ((actual == low) | (actual == high) | np.isnan(actual + exact)).all()
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(exact))


@each_small_float
def test_group_reductions(dev: rc.Device, dtype: Any) -> None:
    kernel = rc.kernel_from_source(
        "def reduce(out, xs):\n"
        "    x = xs[kl.local_id(0)]\n"
        "    total, low, high = kl.group_sum(x), kl.group_min(x), kl.group_max(x)\n"
        "    if kl.local_id(0) == 0:\n"
        "        out[0], out[1], out[2] = total, low, high\n"
    )
    # Every partial sum is exact, whatever the order.
    x = np.zeros(37, dtype)
    x[[0, 9, 20, 36]] = [1, -2, 4, 3]
    out = dev.empty((3,), dtype)

    kernel[1, x.size](out, dev.array(x))

    assert wide(out.numpy()).tolist() == [6, -2, 4]


def scatter(
    dev: rc.Device, name: str, start: Array, slots: Array, values: Array
) -> tuple[Array, Array]:
    """The array after one atomic for each value, and the old values they returned."""
    kernel = rc.kernel_from_source(
        "def scatter(array, old, slots, values):\n"
        "    i = kl.global_id(0)\n"
        f"    old[i] = kl.{name}(array, slots[i], values[i])\n"
    )
    array, old = dev.array(start), dev.empty(values.shape, values.dtype)
    kernel.over(values.shape)(array, old, dev.array(slots), dev.array(values))
    return array.numpy(), old.numpy()


@each_float
def test_atomic_add_loses_no_update(dev: rc.Device, dtype: Any) -> None:
    # Eight neighbouring threads share each element: e5m2 counts no further.
    slots = np.arange(8 * 500) // 8

    array, old = scatter(
        dev, "atomic_add", np.zeros(500, dtype), slots, np.ones(slots.size, dtype)
    )

    assert (wide(array) == 8).all()
    assert (np.sort(wide(old).reshape(-1, 8)) == np.arange(8)).all()


@each_float
@pytest.mark.parametrize(
    ("name", "combine"), [("atomic_min", minimum), ("atomic_max", maximum)]
)
def test_atomic_extremes_follow_min_and_max(
    dev: rc.Device, dtype: Any, name: str, combine: Callable[..., Array]
) -> None:
    pool = np.array([0, -0.0, 1.5, -1.5, 3, -3, np.inf, -np.inf, np.nan]).astype(dtype)
    start, *rounds = (grid.ravel() for grid in np.meshgrid(pool, pool, pool))
    values = np.stack(rounds, axis=1).ravel()

    array, _ = scatter(dev, name, start, np.arange(values.size) // 2, values)

    expected = functools.reduce(combine, map(wide, rounds), wide(start))
    assert_identical(array, expected, start, *rounds)


@each_float
def test_atomic_max_with_every_thread_on_one_element(
    dev: rc.Device, dtype: Any
) -> None:
    values = np.linspace(-100, 96, 20_000).astype(dtype)
    start = np.full(1, np.nan, dtype)

    array, old = scatter(dev, "atomic_max", start, np.zeros(values.size, int), values)

    assert wide(array).tolist() == [96]
    assert np.isnan(wide(old)).sum() == 1


@each_small_float
def test_widening_leaves_small_floats_opaque(dtype: Any) -> None:
    b = ir.Builder("everything", 32)
    array, x, zero = b.buffer("array", dtype), b.scalar("x", dtype), b.const(0, int)
    for code in ("neg", "exp", "subgroup_sum", "group_max", "group_broadcast"):
        b.op(code, x)
    b.op("select", b.op("lt", x, b.const(1, dtype)), b.op("fma", x, x, x), x)
    for other in ir.DTYPES:
        b.cast(b.cast(x, other), dtype)
    for code in ("atomic_add", "atomic_min", "atomic_max"):
        b.atomic(code, array, [zero], x)

    kernel = widen_small_floats(expand_float_atomics(b.finish()))

    ir.verify(kernel)
    users = {
        op.code
        for op in kernel.body.walk()
        if any(value.dtype in ir.SMALL_FLOATS for value in op.operands)
    }
    assert users == {"bitcast", "select", "group_broadcast", "atomic_cas", "while"}
