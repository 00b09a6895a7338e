"""Math functions, float division and powers, against NumPy and `math`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import runtime_core as rc
from runtime_core import ir
from runtime_core.ir.passes import expand_math

Array = NDArray[Any]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])

# Each function's limit in ULP, from docs/semantics.md, and its reference.
FUNCTIONS: dict[str, tuple[int, Callable[..., Array]]] = {
    "rsqrt": (2, lambda x: 1 / np.sqrt(x)),
    "log1p": (2, np.log1p),
    "exp": (3, np.exp),
    "exp2": (3, np.exp2),
    "expm1": (3, np.expm1),
    "log": (3, np.log),
    "log2": (3, np.log2),
    "log10": (3, np.log10),
    "sin": (4, np.sin),
    "cos": (4, np.cos),
    "asin": (4, np.arcsin),
    "acos": (4, np.arccos),
    "sinh": (4, np.sinh),
    "cosh": (4, np.cosh),
    "hypot": (4, np.hypot),
    "tan": (5, np.tan),
    "atan": (5, np.arctan),
    "tanh": (5, np.tanh),
    "atan2": (6, np.arctan2),
    "erf": (16, lambda x: np.vectorize(math.erf)(x.astype(np.float64))),
    "pow": (16, np.power),
}
BINARY = ["atan2", "hypot", "pow"]
UNARY = [name for name in FUNCTIONS if name not in BINARY]
EXACT: dict[str, Callable[..., Array]] = {
    "kl.copysign(x, y)": np.copysign,
    "kl.fmod(x, y)": np.fmod,
    "x % y": np.remainder,
    "x // y": np.floor_divide,
}
INTEGERS = sorted(ir.INTEGERS, key=str)


@functools.cache
def elementwise(expression: str, arity: int) -> Any:
    names = "xy"[:arity]
    return rc.kernel_from_source(
        f"def apply(out, {', '.join(f'{name}s' for name in names)}):\n"
        "    i = kl.global_id(0)\n"
        + "".join(f"    {name} = {name}s[i]\n" for name in names)
        + f"    out[i] = {expression}\n"
    )


def evaluate(dev: rc.Device, expression: str, *inputs: Array) -> Array:
    """An expression in `x` and `y`, for each element."""
    out = dev.empty(inputs[0].shape, inputs[0].dtype)
    elementwise(expression, len(inputs)).over(out.shape)(out, *map(dev.array, inputs))
    return np.asarray(out.numpy())


def call(dev: rc.Device, name: str, *inputs: Array) -> Array:
    return evaluate(dev, f"kl.{name}({', '.join('xy'[: len(inputs)])})", *inputs)


def identical(a: Array, b: Array) -> Array:
    same: Array = (a == b) & (np.signbit(a) == np.signbit(b))
    return same | np.isnan(a) & np.isnan(b)


def errors_in_ulp(actual: Array, exact: Array) -> Array:
    """Zeros, infinities and NaNs must match exactly, and count as infinite if not."""
    info = np.finfo(actual.dtype)
    exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp)
    errors = np.ldexp(np.abs(actual - exact), info.nmant - exponent)
    rounded = exact.astype(actual.dtype)
    special = (exact == 0) | ~np.isfinite(rounded) | ~np.isfinite(actual)
    return np.where(special, np.where(identical(actual, rounded), 0, np.inf), errors)


def assert_close(name: str, actual: Array, *inputs: Array) -> None:
    limit, reference = FUNCTIONS[name]
    wide = np.float64 if actual.dtype == np.float32 else np.longdouble
    exact = reference(*(x.astype(wide) for x in inputs))
    errors = errors_in_ulp(actual, exact)
    i = errors.argmax()
    # Where longdouble is float64, the reference has an error of its own.
    slack = np.finfo(wide).nmant == np.finfo(actual.dtype).nmant
    assert errors[i] <= limit + slack, (
        f"{name}{tuple(x[i] for x in inputs)} gave {actual[i]!r}, not {exact[i]!r}"
    )


def check(dev: rc.Device, name: str, *inputs: Array) -> None:
    assert_close(name, call(dev, name, *inputs), *inputs)


def signed(values: Any, dtype: Any) -> Array:
    array = np.asarray(values).astype(dtype).ravel()
    return np.concatenate([array, -array])


def specials(dtype: Any) -> Array:
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    limits = [info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, info.max]
    return signed([0, 0.5, 1, 1.5, 2, 3, odd, odd + 1, np.inf, np.nan, *limits], dtype)


def around(values: Any, dtype: Any, steps: int = 8) -> Array:
    """Positive `values`, their neighbours, and the negatives of all these."""
    bits = np.asarray(values).astype(dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = bits[:, None] + np.arange(-steps, steps + 1, dtype=bits.dtype)
    return signed(near.view(dtype), dtype)


def samples(dtype: Any, count: int, seed: int = 0) -> Array:
    """Numbers from all over the type, and more where the functions are of interest."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    anywhere = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    parts = [
        # Libraries disagree on signalling NaNs.
        anywhere[~np.isnan(anywhere)],
        rng.uniform(-1.1, 1.1, count),
        rng.uniform(-8, 8, count),
        rng.uniform(-1.2, 1.2, count) * info.maxexp,
        rng.normal(size=count) * 2 ** rng.uniform(-60, 60, count),
        1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count),
        rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 4, count) * info.tiny,
    ]
    return np.concatenate(parts).astype(dtype)


def all_pairs(values: Array) -> list[Array]:
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def sample_pairs(dtype: Any, count: int) -> list[Array]:
    """Pairs of like size, of unrelated size, and of special values."""
    rng, x = np.random.default_rng(1), samples(dtype, count)
    alike = (x * rng.normal(size=x.size)).astype(dtype)
    special_x, special_y = all_pairs(specials(dtype))
    return [
        np.concatenate([x, x, special_x]),
        np.concatenate([alike, rng.permutation(x), special_y]),
    ]


@both_widths
@pytest.mark.parametrize("name", UNARY)
def test_unary_function_meets_its_limit(dev: rc.Device, name: str, dtype: Any) -> None:
    check(dev, name, np.concatenate([specials(dtype), samples(dtype, 10_000)]))


@both_widths
@pytest.mark.parametrize("name", BINARY)
def test_binary_function_meets_its_limit(dev: rc.Device, name: str, dtype: Any) -> None:
    check(dev, name, *sample_pairs(dtype, 5_000))


@pytest.mark.long
@both_widths
@pytest.mark.parametrize("name", FUNCTIONS)
def test_limit_holds_on_a_dense_sweep(dev: rc.Device, name: str, dtype: Any) -> None:
    if name in BINARY:
        check(dev, name, *sample_pairs(dtype, 200_000))
    else:
        check(dev, name, samples(dtype, 400_000, seed=2))


@both_widths
@pytest.mark.parametrize(
    ("name", "finite"),
    [
        *((name, [0]) for name in ["exp", "exp2", "cos", "cosh"]),
        *((name, []) for name in ["expm1", "tanh", "erf", "atan"]),
    ],
)
def test_special_values_are_exact(
    dev: rc.Device, name: str, finite: list[float], dtype: Any
) -> None:
    x = signed([*finite, np.inf], dtype)
    expected = FUNCTIONS[name][1](x.astype(np.float64)).astype(dtype)
    assert identical(call(dev, name, x), expected).all()


@both_widths
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "sinh", "cosh"])
def test_overflow_and_underflow_start_in_the_right_place(
    dev: rc.Device, name: str, dtype: Any
) -> None:
    info = np.finfo(dtype)
    powers = [info.maxexp, info.maxexp + 1, -info.minexp, info.nmant + 1 - info.minexp]
    unit = 1 if name == "exp2" else math.log(2)
    check(dev, name, around(np.multiply(powers, unit), dtype))


@both_widths
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_arguments_next_to_multiples_of_half_pi(
    dev: rc.Device, name: str, dtype: Any
) -> None:
    rng = np.random.default_rng(3)
    n = np.concatenate([np.arange(1, 2000), np.rint(2 ** rng.uniform(10, 52, 4000))])
    # The float32 and the float64 that are nearest to a multiple.
    nearest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    check(dev, name, around([*(n * math.pi / 2), *nearest], dtype, steps=1))


@both_widths
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_function_stays_within_one(
    dev: rc.Device, name: str, dtype: Any
) -> None:
    peaks = around(np.arange(1, 9) * math.pi / 2, dtype, steps=3000)
    x = np.concatenate([peaks, np.linspace(-25, 25, 100_000, dtype=dtype)])
    assert np.abs(call(dev, name, x)).max() == 1


@both_widths
def test_powers_of_two_and_their_logarithms_are_exact(
    dev: rc.Device, dtype: Any
) -> None:
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), n)
    np.testing.assert_array_equal(call(dev, "exp2", n.astype(dtype)), powers)
    np.testing.assert_array_equal(call(dev, "log2", powers), n)


@both_widths
def test_pow_meets_its_limit_for_results_of_every_size(
    dev: rc.Device, dtype: Any
) -> None:
    rng, x = np.random.default_rng(4), samples(dtype, 10_000)
    y = rng.uniform(-1.2, 1.1, x.size) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
    check(dev, "pow", x, np.where(x < 0, np.rint(y), y).astype(dtype))


@both_widths
def test_pow_is_exact_where_the_result_is_a_small_integer(
    dev: rc.Device, dtype: Any
) -> None:
    limit = 2 ** np.finfo(dtype).nmant
    cases = [(x, n, x**n) for x in range(-40, 41) for n in range(53)]
    x, n, power = np.array([case for case in cases if abs(case[2]) < limit], dtype).T
    np.testing.assert_array_equal(call(dev, "pow", x, n), power)


@both_widths
@pytest.mark.parametrize("y", [-1, -0.5, 0, 0.5, 1, 3, 8, 9])
def test_pow_with_a_literal_exponent(dev: rc.Device, y: float, dtype: Any) -> None:
    x = np.concatenate([specials(dtype), samples(dtype, 2_000)])
    assert_close("pow", evaluate(dev, f"x ** {y}", x), x, np.full_like(x, y))


@both_widths
@pytest.mark.parametrize("expression", EXACT)
def test_exact_function_equals_numpy(
    dev: rc.Device, expression: str, dtype: Any
) -> None:
    tenths = all_pairs(signed(np.arange(60) / 10, dtype))
    x, y = np.concatenate([sample_pairs(dtype, 3_000), tenths], axis=1)
    # The sign of a NaN is open, so there is none to copy.
    x, y = x[~np.isnan(y) | np.isnan(x)], y[~np.isnan(y) | np.isnan(x)]
    wrong = ~identical(evaluate(dev, expression, x, y), EXACT[expression](x, y))
    assert not wrong.any(), f"wrong for x={x[wrong][0]!r}, y={y[wrong][0]!r}"


@both_widths
@pytest.mark.parametrize("expression", ["kl.fmod(x, y)", "x % y", "x // y"])
def test_division_by_nan_is_nan(dev: rc.Device, expression: str, dtype: Any) -> None:
    x = specials(dtype)
    assert np.isnan(evaluate(dev, expression, x, np.full_like(x, np.nan))).all()


def wrapped_power(x: int, n: int, dtype: Any) -> int:
    if n < 0:
        return pow(x, n % 2) if abs(x) == 1 else 0
    info = np.iinfo(dtype)
    return int((pow(x, n, 2**info.bits) - info.min) % 2**info.bits + info.min)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_power_wraps(dev: rc.Device, dtype: Any) -> None:
    info = np.iinfo(dtype)
    values = [*range(-5, 12), 31, 32, 63, 64, info.min, info.min + 1, info.max]
    x, n = all_pairs(np.array([v for v in values if v >= info.min], dtype))
    expected = [wrapped_power(int(a), int(b), dtype) for a, b in zip(x, n, strict=True)]
    assert evaluate(dev, "x ** y", x, n).tolist() == expected


@pytest.mark.parametrize("n", [-3, 0, 1, 5, 100])
def test_integer_power_with_a_literal_exponent(dev: rc.Device, n: int) -> None:
    x = np.arange(-100, 100, dtype=np.int32)
    expected = [wrapped_power(int(a), n, np.int32) for a in x]
    assert evaluate(dev, f"x ** {n}", x).tolist() == expected


@both_widths
def test_expansion_leaves_only_primitive_ops(dtype: Any) -> None:
    expanded = ir.MATH_FUNCTIONS | {"floordiv", "mod"}
    b = ir.Builder("everything")
    x = b.scalar("x", dtype)
    for code in sorted(expanded):
        b.op(code, *[x] * (1 if code in UNARY else 2))

    kernel = expand_math(b.finish())

    ir.verify(kernel)
    for op in kernel.body.walk():
        assert op.code not in expanded or op.result.dtype in ir.INTEGERS
