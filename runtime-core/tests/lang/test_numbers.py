import itertools
import math
import operator
from pathlib import Path

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core import ir

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INTEGERS = sorted(ir.INTEGERS, key=str)
SEMANTICS = Path(__file__).parents[3] / "docs" / "semantics.md"


def edges(dtype):
    if dtype in ir.INTEGERS:
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, info.bits, 100, info.max - 1, info.max, info.min]
        return np.array(values + [-1, -2, -7] * (info.min < 0), dtype)
    info = np.finfo(dtype)
    values = [0, 0.1, 0.5, 1.5, 2.5, 3, 255.9, 2**31, 2**32, 2**63, 2**64, np.inf]
    values = np.array([*values, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([values, -values, np.array([np.nan], dtype)])


def pairs(a, b):
    return [side.ravel() for side in np.meshgrid(edges(a), edges(b))]


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(
        *(np.signbit(a[is_number]) for a in (actual, expected))
    )


INTEGER_RULES = {
    "x + y": lambda x, y, bits: x + y,
    "x - y": lambda x, y, bits: x - y,
    "x * y": lambda x, y, bits: x * y,
    "x // y": lambda x, y, bits: x // y if y else 0,
    "x % y": lambda x, y, bits: x % y if y else 0,
    "x // 7 + x % 7 * 3": lambda x, y, bits: x // 7 + x % 7 * 3,
    "x << y": lambda x, y, bits: x << y % bits,
    "x >> y": lambda x, y, bits: x >> y % bits,
    "(x & y) + (x | 5) * (~x ^ y)": lambda x, y, bits: (x & y) + (x | 5) * (~x ^ y),
    "abs(x) + 2 * -y": lambda x, y, bits: abs(x) + 2 * -y,
    "min(x, y) - 2 * max(x, y)": lambda x, y, bits: min(x, y) - 2 * max(x, y),
}


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("expression", INTEGER_RULES)
def test_integer_operators_are_pythons_wrapped(evaluate, expression, dtype):
    x, y = pairs(dtype, dtype)
    rule, bits = INTEGER_RULES[expression], 8 * dtype.itemsize
    expected = [rule(a, b, bits) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    actual = evaluate(expression, dtype, x, y)
    np.testing.assert_array_equal(actual, wrapped(expected, dtype))


@pytest.mark.parametrize("types", ["i4 u4", "i8 u8", "u8 i1", "u1 i1"])
def test_integers_of_any_two_types_compare_exactly(evaluate, types):
    x, y = pairs(*map(np.dtype, types.split()))
    expression = "(x < y) + 2 * (x == y) + 4 * (x >= y)"
    actual = evaluate(expression, np.int32, x, y)
    assert actual.tolist() == [
        (a < b) + 2 * (a == b) + 4 * (a >= b)
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
class TestFloats:
    @pytest.mark.parametrize("symbol", "+-*/")
    def test_arithmetic_is_correctly_rounded(self, evaluate, dtype, symbol):
        x, y = pairs(dtype, dtype)
        expression = f"x {symbol} y"
        assert_same_floats(evaluate(expression, dtype, x, y), eval(expression))

    def test_a_product_is_not_fused_with_a_sum(self, evaluate, dtype):
        x = np.full(20, 1 + np.finfo(dtype).eps, dtype)
        assert not evaluate("x * x - y", dtype, x, x * x).any()
        fused = evaluate("kl.fma(x, x, -y)", dtype, x, x * x)
        assert (fused == np.finfo(dtype).eps ** 2).all()

    @pytest.mark.parametrize("name", ["sqrt", "floor", "ceil", "trunc", "round"])
    def test_exact_functions(self, evaluate, dtype, name):
        x = edges(dtype)
        assert_same_floats(evaluate(f"kl.{name}(x)", dtype, x), getattr(np, name)(x))

    @pytest.mark.parametrize("pick", [min, max])
    def test_min_and_max_skip_nan_and_order_zeros(self, evaluate, dtype, pick):
        x, y = pairs(dtype, dtype)
        expected = [
            pick(
                [v for v in pair if not math.isnan(v)] or pair,
                key=lambda v: (v, math.copysign(1, v)),
            )
            for pair in zip(x.tolist(), y.tolist(), strict=True)
        ]
        actual = evaluate(f"{pick.__name__}(x, y)", dtype, x, y)
        assert_same_floats(actual, np.array(expected, dtype))

    def test_comparisons_and_classes(self, evaluate, dtype):
        x, y = pairs(dtype, dtype)
        tests = [
            "x<y",
            "x<=y",
            "x>y",
            "x==y",
            "x!=y",
            "np.isnan(x)",
            "np.isinf(x)",
            "np.isfinite(x)",
        ]
        expression = " + ".join(f"({t}) * {2**i}" for i, t in enumerate(tests))
        actual = evaluate(expression, np.int32, x, y)
        np.testing.assert_array_equal(actual, eval(expression))

    @pytest.mark.parametrize("goal", INTEGERS, ids=str)
    def test_conversion_to_integers_saturates(self, evaluate, dtype, goal):
        x, info = edges(dtype), np.iinfo(goal)
        assert evaluate(f"np.{goal}(x)", goal, x).tolist() == [
            0 if math.isnan(v) else int(min(max(v, info.min), info.max))
            for v in x.tolist()
        ]

    @pytest.mark.parametrize("source", ["i1", "u4", "i8", "u8"])
    def test_conversion_from_integers_rounds(self, evaluate, dtype, source):
        x = edges(np.dtype(source))
        assert_same_floats(evaluate(f"np.{dtype}(x)", dtype, x), x.astype(dtype))

    def test_truth_is_being_other_than_zero(self, evaluate, dtype):
        x = edges(dtype)
        np.testing.assert_array_equal(evaluate("bool(x)", bool, x), x != 0)

    def test_bitcast_keeps_the_bits(self, evaluate, dtype):
        x, goal = edges(dtype), np.dtype(f"u{dtype.itemsize}")
        actual = evaluate(f"kl.bitcast(x, np.{goal})", goal, x)
        np.testing.assert_array_equal(actual, x.view(goal))


def test_promotion_follows_the_published_table(dev):
    rows = [
        line.replace("*", "").replace("|", " ").split()
        for line in SEMANTICS.read_text(encoding="utf-8").splitlines()
        if line.startswith("| **")
    ]
    names = [row[0] for row in rows]
    assert len(names) == 14

    def named(name):
        return "kl." + {"bool": "bool_", "fp8": "f8e5m2"}.get(name, name)

    lines = [
        f"    assert min({named(a)}(n), {named(b)}(n)).dtype == {named(result)}"
        for a, *results in rows
        for b, result in zip(names, results, strict=True)
    ]
    out = dev.zeros(1, np.int32)
    text = "\n".join(["def k(out, n):", *lines, "    out[0] = n"])
    rc.kernel_from_source(text)[1, 1](out, 1)
    assert out.numpy()[0] == 1


@pytest.mark.parametrize(
    ("expression", "source", "result", "value"),
    [
        ("x + 200", "u1", "u1", 44),
        ("x * 0x9E3779B1", "i4", "i4", (100 * 0x9E3779B1 + 2**31) % 2**32 - 2**31),
        ("x * 0.5", "f2", "f2", 50),
        ("x * 0.5", "i8", "f4", 50),
        ("x / 8", "i4", "f4", 12.5),
        ("x * np.float64(0.1)", "f4", "f8", 100 * 0.1),
        ("x + (2**70 >> 68)", "i1", "i1", 104),
        ("x < 1000", "i1", "?", True),
        ("x + x", "?", "i4", 2),
        ("~x", "?", "?", False),
        ("kl.floor(x)", "i2", "i2", 100),
        ("rc.cdiv(x, 7)", "i4", "i4", 15),
    ],
)
def test_literals_adopt_the_other_type(evaluate, expression, source, result, value):
    assert evaluate(expression, result, np.array([100]).astype(source))[0] == value


def test_a_variable_set_from_a_literal_takes_the_type_assigned_later(each_dev):
    @rc.kernel
    def total(out, x):
        acc = 0.0
        for k in range(len(x)):
            acc += x[k]
        out[0] = acc

    x = np.array([2048, 1, 1], np.float16)
    out = each_dev.empty(1, np.float32)
    total[1, 1](out, each_dev.array(x))
    assert out.numpy()[0] == list(itertools.accumulate(x, operator.add))[-1] == 2048


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_float_argument_is_float64_if_any_buffer_is(each_dev, dtype):
    @rc.kernel
    def size_of(out, a):
        out[0], out[1] = a.dtype.itemsize, a

    out = each_dev.empty(2, dtype)
    size_of[1, 1](out, 0.1)
    np.testing.assert_array_equal(out.numpy(), np.array([int(dtype[1]), 0.1], dtype))


@pytest.mark.parametrize("dtype", sorted(ir.DTYPES, key=str), ids=str)
def test_a_numpy_scalar_keeps_its_type(each_dev, dtype):
    @rc.kernel
    def put(out, value):
        assert value.dtype == out.dtype
        out[kl.global_id(0)] = value

    value = np.array(-3).astype(dtype)[()]
    out = each_dev.empty(19, dtype)
    put.over(19)(out, value)
    assert (out.numpy() == value).all()
