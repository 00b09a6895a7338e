"""Random scalar functions in the idioms that people write, with no casts of ours."""

import ast
import math
import random

import numpy as np

LENGTH, THREADS = 6, 24
INTEGERS = ["i", "n", "a[i]", "big[i]", "len(w)"]
FLOATS = ["x[i]", "s", "y[i]"]
NARROW = ["u8", "i8", "u16", "halves"]


def arguments(seed):
    """By name. `big` has integers that no float holds, and `wide` has uint64."""
    rng = np.random.default_rng(seed)
    return {
        "a": rng.integers(-40, 40, THREADS).astype("i4"),
        "big": rng.integers(-9, 9, THREADS) + 2**55,
        "wide": rng.integers(1, 99, THREADS).astype("u8"),
        "x": rng.normal(size=THREADS) * 9,
        "y": rng.normal(size=THREADS),
        "w": rng.integers(0, 50, LENGTH) + 1_700_000_000_000_000_000,
        "u8": rng.integers(100, 256, LENGTH).astype("u1"),
        "i8": rng.integers(-128, -60, LENGTH).astype("i1"),
        "u16": rng.integers(30_000, 65_536, LENGTH).astype("u2"),
        "halves": rng.integers(1500, 2048, LENGTH).astype("f2"),
        "n": int(rng.integers(1, 12)),
        "s": float(rng.normal()),
    }


class Function:
    """The text of `f(i, …)`, which returns an int if `is_int` and else a float."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = {True: list(INTEGERS), False: list(FLOATS)}
        lines = [
            line for k in range(self.pick([1, 2, 3])) for line in self.idiom(f"v{k}")
        ]
        self.is_int, self.parameters = self.pick([True, False]), ", ".join(arguments(0))
        last, other = self.names[self.is_int][-1], self.number(self.is_int, 2)
        lines.append(f"return {last} {self.pick('+-')} {other}")
        self.text = "\n    ".join([f"def f(i, {self.parameters}):", *lines]) + "\n"

    def pick(self, choices):
        return self.random.choice(choices)

    def idiom(self, v):
        is_int, narrow = self.pick([True, False]), self.pick(NARROW)
        value, other = self.number(is_int), self.number(is_int)
        test, loop = (
            self.condition(),
            f"for k in range({self.pick(['len(w)', 'i % 6 + 1'])}):",
        )
        is_int, lines = self.pick(
            [
                (is_int, [f"{v} = {value}"]),
                (
                    is_int,
                    [
                        f"{v}: {'int' if is_int else 'float'} = {value}",
                        f"{v} += {other}",
                    ],
                ),
                (
                    is_int,
                    [f"{v} = {self.literal(is_int)}", f"if {test}: {v} = {value}"],
                ),
                (
                    is_int,
                    [f"{v} = {self.literal(is_int)}", loop, f"    {v} += {value} * k"],
                ),
                (
                    narrow != "halves",
                    [f"{v} = 0", loop, f"    {v} {self.pick('+-')}= {narrow}[k]"],
                ),
                (False, [f"{v} = 0.0", loop, f"    {v} = {v} + {narrow}[k]"]),
                (
                    True,
                    [
                        f"{v} = math.inf",
                        loop,
                        f"    if w[k] < {v}: {v} = w[k]",
                        f"{v} -= w[0]",
                    ],
                ),
                (
                    True,
                    [
                        f"{v} = -math.inf",
                        loop,
                        f"    {v} = max({v}, w[k])",
                        f"{v} %= 1000",
                    ],
                ),
                (True, [f"{v} = 0", loop, f"    if {test}: {v} |= 1 << k * 9"]),
                (
                    True,
                    [
                        f"{v}, m = 0, abs({self.number(True)})",
                        f"while m: {v}, m = {v} + m % 10, m // 10",
                    ],
                ),
            ]
        )
        if narrow == "halves" and not is_int:
            lines.append(f"{v} = float({v})")  # a float32 sum would round what follows
        self.names[is_int].append(v)
        return lines

    def literal(self, is_int):
        return self.pick(
            ["0", "1", "2", "7", "(-3)", "300"]
            if is_int
            else ["0.1", "2.5", "1e-3", "(-0.3)"]
        )

    def condition(self):
        x, y = (self.number(self.pick([True, False]), 1) for _ in "xy")
        return self.pick(
            [f"{x} < {y}", f"{x} >= {y}", f"{x} == {y}", f"0 <= {x} < 9.5", f"not {x}"]
        )

    def number(self, is_int, depth=2):
        if not depth:
            name = self.pick(self.names[is_int])
            return self.pick([name, name, self.literal(is_int)])
        x, y = (self.number(is_int, self.random.randrange(depth)) for _ in "xy")
        m, z = self.number(True, depth - 1), self.number(False, depth - 1)
        forms = [f"({x} {operator} {y})" for operator in ("+", "-", "*", "//", "%")]
        forms += [f"min({x}, {y})", f"max({x}, {y})", f"abs({x})", f"{x} ** 2"]
        if depth > 1:
            forms += [f"({x} if {self.condition()} else {y})", f"({x} or {y})"]
        if is_int:
            forms += [f"({x} {operator} {y})" for operator in ("&", "|", "^", ">>")]
            forms += [
                f"int({z})",
                f"int({self.pick(NARROW)}[i % 6]) * 300",
                f"({x} > {y})",
            ]
            forms += [
                f"(1 << {x} % 60)",
                f"2 ** ({x} % 60)",
                f"int(round({z}))",
                f"(~int({x}))",
            ]
            forms += [f"int({self.pick(['min', 'max'])}(wide[i], {x}) % 7 == 1)"]
        else:
            forms += [f"({m} / {self.number(True, 0)})", f"({x} / {y})", f"({m} * {x})"]
            forms += [
                f"math.sqrt(abs({m}))",
                f"math.sin({m} % 99)",
                f"float({m})",
                f"{m} ** -1",
            ]
            forms += [f"math.floor({x})", f"math.exp(-abs({x}))", f"max({m}, 0.5)"]
        return self.pick(forms)


class Listed(Exception):
    """Python has met one of the differences that docs/reference/semantics.md lists."""


class _Watched(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        operation = ast.BinOp(ast.Name("x"), node.op, ast.Name("y"))
        parts = ", ".join(map(ast.unparse, (operation, node.left, node.right)))
        return ast.parse(f"apply(lambda x, y: {parts})", mode="eval").body

    def visit_AugAssign(self, node):
        value = self.visit(ast.BinOp(ast.Name(node.target.id), node.op, node.value))
        return ast.parse(f"{node.target.id} = {ast.unparse(value)}").body[0]


def _apply(operation, x, y):
    """An operator. Small operands may be int32 in a kernel, and others have 64 bits."""
    are_ints = isinstance(x, int) and isinstance(y, int)
    if not are_ints and any(isinstance(n, int) and abs(n) > 2**53 for n in (x, y)):
        raise Listed("an integer that meets a float is rounded")
    try:
        result = operation(x, y)
    except (ZeroDivisionError, OverflowError):
        if are_ints and isinstance(operation(1, 1), int) and y >= 0:
            raise
        raise Listed("floats give infinity or NaN") from None
    if isinstance(result, complex):
        raise Listed("floats give infinity or NaN")
    is_power = operation(1, 3) == 8 or operation(2, 5) == 32
    has_64 = max(abs(x), abs(y)) >= 2**31 or (is_power and x in (1, 2) and y != 2)
    if isinstance(result, int) and abs(result) >= 2 ** (63 if has_64 else 31):
        raise Listed("integers wrap")
    return result


def in_python(text):
    """The function. It raises `Listed` where a kernel is known to differ."""
    names = {"math": math, "apply": _apply}
    exec(ast.unparse(_Watched().visit(ast.parse(text))), names)
    return names["f"]
