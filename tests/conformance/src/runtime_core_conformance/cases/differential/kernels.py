"""Random race-free kernels, as source text. They use only ops whose bits are defined.

Each variable keeps one type, so Python with wrapping integers can run the same text.
"""

import random
from dataclasses import dataclass, replace

import numpy as np

TYPES = ["i32", "i32", "i32", "i64", "u32", "u8", "i8", "u64", "i16"]
BLOCKS = [(1, 1), (5, 1), (16, 1), (32, 1), (37, 1), (16, 2), (3, 7), (8, 4)]
GROUPS, OUT_ROWS, LOCAL_LENGTH, DATA_SHAPE = 3, 6, 5, (12, 150)
EDGES = [2**31 - 1, -(2**31), 2**31 - 9, -(2**31) + 7, 255, -128, 65536]


@dataclass(frozen=True)
class Place:
    """What the generated code may use at one point of a kernel."""

    names: tuple[str, ...]
    uniform_names: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()
    depth: int = 0
    together: bool = False  # whether all threads of the group reach this point
    jumps: tuple[str, ...] = ()
    in_helper: bool = False


class Program:
    """One random kernel, whose source is `text`.

    `width` is the subgroup size, and `floats` names the float types to use.
    """

    buffers = ("out", "reals", "totals", "data")

    def __init__(self, seed, width, floats=()):
        self.seed, self.floats, self.random = seed, floats, random.Random(seed)
        self.block = self.random.choice(BLOCKS)
        self.threads = self.block[0] * self.block[1]
        self.is_careless = self.chance(0.25)
        self.lanes = self.threads % width or width  # present in every subgroup
        self.serial = 0
        self.text = "\n".join([*self.helper(), *self.kernel()]) + "\n"

    def arguments(self):
        """The kernel's arguments: an array for each of `buffers`, and then `n`."""
        source, threads = np.random.default_rng(self.seed), GROUPS * self.threads
        return (
            np.zeros((OUT_ROWS, threads), np.int64),
            np.zeros((4, threads), np.float32),
            np.zeros(4, np.int32),
            source.integers(-9, 100, DATA_SHAPE, np.int32),
            int(source.integers(0, 12)),
        )

    def chance(self, probability):
        return self.random.random() < probability

    def helper(self):
        self.variables, self.reals, self.budget = {"p": "i32", "q": "i32"}, {}, 3
        jumps = ("return kl.i32({})",)
        place = Place(("p", "q"), depth=1, jumps=jumps, in_helper=True)
        body = [*self.statements(place), f"return kl.i32({self.number(place)})"]
        return ["@rc.function", "def helper(data, p, q):", *indent(body)]

    def kernel(self):
        self.variables = {name: self.random.choice(TYPES) for name in "abcd"}
        self.budget, together = self.random.randint(3, 12), self.chance(0.5)
        has_floats = self.floats and self.chance(0.5)
        reals = {name: self.random.choice(self.floats) for name in "uv" if has_floats}
        place = Place(
            ("x", "y", "t", "me", "n", "g"),
            ("n", "g"),
            together=together,
            jumps=() if together else ("return",),
        )
        body = [
            "x, y, g = kl.local_id(0), kl.local_id(1), kl.group_id(0)",
            f"t = y * {self.block[0]} + x",
            f"me = g * {self.threads} + t",
            f"tile = kl.shared({self.threads}, kl.i32)",
            f"own = kl.local({LOCAL_LENGTH}, kl.i32)",
            *(f"own[{i}] = me * {i}" for i in range(LOCAL_LENGTH)),
            *(self.assign(name, self.number(place, 1)) for name in "abcd"),
            *(
                f"{name} = kl.{kind}(data[0, me] * 0.37)"
                for name, kind in reals.items()
            ),
        ]
        self.reals = reals
        place = replace(place, names=(*place.names, *"abcd"))
        body += self.statements(place, 5)
        body += [f"out[{i}, me] += {name}" for i, name in enumerate("abcd")]
        for i, name in enumerate(reals):
            # The second store keeps the digits of a float64 that the first one loses.
            body += [
                f"reals[{i}, me] = {name}",
                f"reals[{i + 2}, me] = {name} - kl.f32({name})",
            ]
        return ["def kernel(out, reals, totals, data, n):", *indent(body)]

    def assign(self, name, value):
        return f"{name} = kl.{self.variables[name]}({value})"

    def statements(self, place, most=3):
        count = self.random.randint(1, most)
        return [line for _ in range(count) for line in self.statement(place)]

    def statement(self, place):
        pick, name = self.random.random(), self.random.choice(list(self.variables))
        self.budget -= 1
        if self.reals and self.chance(0.3):
            name = self.random.choice(list(self.reals))
            return [f"{name} = kl.{self.reals[name]}({self.real(place)})"]
        if pick < 0.2 and place.depth < 4 and self.budget > 0:
            return self.branch(place)
        if pick < 0.42 and place.depth < 3 and self.budget > 0:
            return self.loop(place)
        if pick < 0.55 and place.jumps:
            jump = self.random.choice(place.jumps).format(self.number(place))
            if place.depth > 1 and self.chance(0.2):
                return [jump]
            return [f"if {self.condition(place, place.together)}:", f"    {jump}"]
        if pick < 0.65 and place.together:
            return self.exchange(place, name)
        if pick < 0.78 and not place.in_helper:
            return [self.effect(place)]
        return [self.assign(name, f"{name} + {self.number(place)}")]

    def effect(self, place):
        value, index = self.number(place), self.number(place, 1)
        return self.random.choice(
            [
                f"out[{self.random.randrange(OUT_ROWS)}, me] = {value}",
                f"out[{index} % {OUT_ROWS}, me] += {value}",
                f"own[{index} % {LOCAL_LENGTH}] = {value}",
                f"kl.atomic_add(totals, {index} % 3, {value})",
                f"kl.atomic_max(totals, 3, {value})",
            ]
        )

    def exchange(self, place, name):
        value, index = self.number(place), self.number(place, 1)
        if self.chance(0.4):
            return [
                f"tile[t] = {value}",
                "kl.barrier()",
                self.assign(name, f"tile[{index} % {self.threads}]"),
                "kl.barrier()",
            ]
        calls = [
            f"shuffle({value}, kl.i32({index}) % {self.lanes})",
            f"group_broadcast({value})",
        ]
        calls += [
            f"{scope}_{kind}({value})"
            for scope in ("group", "subgroup")
            for kind in ("sum", "min", "max")
        ]
        return [self.assign(name, f"kl.{self.random.choice(calls)}")]

    def inner(self, place, uniform):
        if uniform or not place.together:
            return replace(place, depth=place.depth + 1)
        # Only some threads would take a jump here, and then miss later barriers.
        return replace(place, depth=place.depth + 1, together=False, jumps=())

    def branch(self, place):
        uniform = not place.in_helper and self.chance(0.35)
        inner = self.inner(place, uniform)
        lines = [f"if {self.condition(place, uniform)}:"]
        lines += indent(self.statements(inner))
        if self.chance(0.5):
            lines += ["else:", *indent(self.statements(inner))]
        return lines

    def loop(self, place):
        self.serial += 1
        i, uniform = f"i{self.serial}", not place.in_helper and self.chance(0.5)
        inner = self.inner(place, uniform)
        returns = [jump for jump in inner.jumps if jump.startswith("return")]
        inner = replace(
            inner,
            names=(*inner.names, i),
            uniform_names=inner.uniform_names + (i,) * uniform,
            counters=(*inner.counters, i),
            jumps=(*returns, "break", "continue"),
        )
        small = f"kl.i32({self.number(place, 1, uniform)} % 7)"
        if self.chance(0.25):
            test = f"{i} < {small} and {i} < 6"
            head = [f"{i} = kl.i32(0)", f"while {test}:", f"    {i} += 1"]
        else:
            head = [f"for {i} in range({self.bounds(place, small, uniform)}):"]
        return [*head, *indent(self.statements(inner))]

    def bounds(self, place, small, uniform):
        choices = [
            small,
            str(self.random.randint(0, 10)),
            f"{small}, -2, -2",
            f"2**31 - 8 + {small}, 2**31 - 1, 3",
            f"-(2**31) + {small}, -(2**31), -2",
            f"{small}, 3, ({small} & 1) * 4 - 2",
            f"kl.i64({small}), data.shape[0], 3",
        ]
        if not place.in_helper:
            choices += ["n", "0, n * 3, 8"]
            if not uniform:
                choices += [f"x, n * 4, {self.block[0] + 7}", "t, 40, 16"]
        return self.random.choice(choices)

    def condition(self, place, uniform=False, depth=2):
        if depth and self.chance(0.3):
            a, b = (self.condition(place, uniform, depth - 1) for _ in "ab")
            return self.random.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
        a, b = (self.number(place, 1, uniform) for _ in "ab")
        limit = self.random.randint(0, 40)
        operator = self.random.choice(["<", "<=", ">", ">=", "==", "!="])
        return self.random.choice(
            [
                f"{a} {operator} {b}",
                f"{a} {operator} {limit}",
                f"{a} % 3 == 1",
                f"2 <= {a} < {limit}",
            ]
        )

    def number(self, place, depth=3, uniform=False):
        pick = self.random.random()
        if depth == 0 or pick < 0.25:
            if self.chance(0.1):
                return f"kl.i32({self.random.choice(EDGES)})"
            return self.random.choice(place.uniform_names if uniform else place.names)
        a, b = (self.number(place, depth - 1, uniform) for _ in "ab")
        literal = self.random.choice([1, 2, 3, 4, 7, 15, 16, 32, 100])
        if pick < 0.7:
            operator = self.random.choice(
                ["+", "+", "-", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"]
            )
            return self.operation(a, operator, self.random.choice([b, literal]))
        if pick < 0.85 and not uniform:
            if self.reals and self.chance(0.4):
                x, y = (self.real(place, depth - 1) for _ in "xy")
                value = self.random.choice([x, x, f"{x} < {y}", f"{x} != {y}"])
                return f"kl.{self.random.choice(TYPES)}({value})"
            return self.read(place, a, b)
        cast = self.random.choice(TYPES)
        test = self.condition(place, uniform, 0) if depth > 1 else f"{a} < {b}"
        return self.random.choice(
            [
                f"kl.{cast}({a})",
                f"(-{a})",
                f"(~{a})",
                f"abs({a})",
                f"min(kl.{cast}({a}), kl.{cast}({b}))",
                f"max({a}, {literal})",
                f"(kl.{cast}({a}) if {test} else kl.{cast}({b}))",
            ]
        )

    def operation(self, a, operator, b):
        """`a operator b`, with the operands adjusted so that it cannot fault."""
        if operator in ("//", "%") and isinstance(b, str):
            kind = self.random.choice(TYPES)
            a, b = f"kl.{kind}({a})", f"(kl.{kind}({b}) or 3)"
        elif operator in ("<<", ">>"):
            mask = 7 if operator == "<<" else 71
            b = f"({b} & {mask})" if isinstance(b, str) else b % 8
        return f"({a} {operator} {b})"

    def real(self, place, depth=2):
        kind = self.random.choice(self.floats)
        if depth == 0 or self.chance(0.2):
            number = f"kl.{kind}({self.number(place, 0)})"
            return self.random.choice([*self.reals, *self.reals, number])
        x, y, z = (self.real(place, depth - 1) for _ in "xyz")
        literal = self.random.choice([0.1, -0.0, 3.5, 1e-38, 3e38, 1e-5])
        return self.random.choice(
            [
                *(f"({x} {operator} {y})" for operator in "+-*/"),
                f"({x} * {literal} + {y})",
                f"kl.fma({x}, {y}, {z})",
                f"{self.random.choice(['min', 'max'])}({x}, {y})",
                f"kl.{self.random.choice(['sqrt', 'floor', 'round', kind])}({x})",
                f"(-abs({x}))",
            ]
        )

    def read(self, place, a, b):
        rows, columns = DATA_SHAPE
        choices = [f"data[{a} % {rows}, {b} % 100]", f"data[3, {b} & 127]"]
        if not place.in_helper:
            choices += [
                f"data[g, me + {self.random.randint(0, 9)}]",
                f"own[{a} % {LOCAL_LENGTH}]",
                f"helper(data, kl.i32({a}), kl.i32({b}))",
            ]
        if self.is_careless:
            i = self.random.choice(place.counters or place.names)
            j = self.random.choice(place.names)
            shift = self.random.choice([0, 0, 1, -1, 60, 110, 120])
            form = self.random.choice(
                ["{} + {}", "{} * 2 + {}", "{} - {}", "{} // 2 + min({}, 9)", "{} * {}"]
            )
            choices = [*choices[:2], *[f"data[1, {form.format(i, j)} + {shift}]"] * 3]
            choices[-1] = f"data[{i}, {columns - 1}]"
        return self.random.choice(choices).replace("+ -", "- ")


def indent(lines):
    return [f"    {line}" for line in lines]
