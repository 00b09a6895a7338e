"""Single instructions on edge values, against Python, NumPy and the PTX manual."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np

from stand_in.tests.support import kernel, run, start

NAN, INF = math.nan, math.inf
DTYPES = {
    f"{k}{n}": f"{k.replace('s', 'i')}{n // 8}" for k in "suf" for n in (16, 32, 64)
}
DTYPES |= {"b16": "u2", "b32": "u4", "b64": "u8", "bf16": ml_dtypes.bfloat16}
DTYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def execute(cases):
    """Run each (instruction, types of the result and sources, rows of sources).

    An instruction with no `;` gets its operands appended. Gives each one's results.
    """
    size = max(len(rows) for _, _, rows in cases)
    slots = np.zeros((len(cases), size, 5, 8), "u1")
    body = ""
    for number, (text, types, rows) in enumerate(cases):
        dtypes = [np.dtype(DTYPES[type]) for type in types.split()]
        for i, column in enumerate(zip(*rows, strict=True), 1):
            values = np.array(column, dtypes[i]).reshape(-1, 1).view("u1")
            slots[number, : len(rows), i, : dtypes[i].itemsize] = values
        kinds = {
            1: ("h", "short"),
            2: ("h", "short"),
            4: ("r", "int"),
            8: ("l", "long"),
        }
        result, *sources = (
            '{}"(*({} *)&p[{}])'.format(*kinds[dtype.itemsize], 5 * size * number + i)
            for i, dtype in enumerate(dtypes)
        )
        if ";" not in text:
            text += f" {', '.join(f'%{i}' for i in range(len(dtypes)))};"
        inputs = ", ".join(f'"{source}' for source in sources)
        body += f'asm volatile("{{{text}}}": "={result}: {inputs});\n'
    k = kernel("long *p", f"p += 5 * blockIdx.x;\n{body}")
    (slots,) = run(k, slots, grid=size)
    return [
        slots[number, : len(rows), 0].view(DTYPES[types.split()[0]])[:, 0]
        for number, (_, types, rows) in enumerate(cases)
    ]


def check(cases):
    """Each case ends with a function for the result. Integers are compared modulo."""
    start()
    with np.errstate(all="ignore"):
        results = execute([case[:3] for case in cases])
        for (text, _, rows, expect), found in zip(cases, results, strict=True):
            for row, value in zip(rows, found, strict=True):
                wanted = expect(*row)
                if found.dtype.kind in "iu":
                    same = (int(value) - int(wanted)) % 256**found.itemsize == 0
                else:
                    same = repr(float(value)) == repr(float(found.dtype.type(wanted)))
                assert same, f"{text} of {row} gave {value}, not {wanted}"


def edges(type):
    limits = np.iinfo(DTYPES[type])
    near = [limits.min, limits.min + 1, limits.max // 3, limits.max - 1, limits.max]
    return sorted({0, 1, 7, *near, *([-1, -7] if limits.min else [])})


def every(*columns):
    return list(itertools.product(*columns))


def quotient(a, b):
    return math.trunc(Fraction(a, b))


def integer_cases(t):
    bits, values = int(t[1:]), edges(t)
    pairs, three = every(values, values), f"{t} {t} {t}"
    divisions = [(a, b) for a, b in pairs if b]
    shifts = every(values, [0, 1, bits - 1, bits, bits + 1, 255, 256])
    yield f"add.{t}", three, pairs, operator.add
    yield f"sub.{t}", three, pairs, operator.sub
    yield f"min.{t}", three, pairs, min
    yield f"max.{t}", three, pairs, max
    yield f"mul.lo.{t}", three, pairs, operator.mul
    yield f"mul.hi.{t}", three, pairs, lambda a, b: a * b >> bits
    yield f"div.{t}", three, divisions, quotient
    yield f"rem.{t}", three, divisions, lambda a, b: a - b * quotient(a, b)
    yield f"shr.{t}", f"{t} {t} u32", shifts, operator.rshift
    yield f"shl.b{bits}", f"{t} {t} u32", shifts, operator.lshift
    yield f"set.lt.u32.{t}", f"u32 {t} {t}", pairs, lambda a, b: -(a < b)
    triples = every(values, values, values[-2:])
    yield f"mad.hi.{t}", f"{t} {three}", triples, lambda a, b, c: (a * b >> bits) + c
    yield f"sad.{t}", f"{t} {three}", triples, lambda a, b, c: abs(a - b) + c
    if bits < 64:
        yield f"mul.wide.{t}", f"{t[0]}{2 * bits} {t} {t}", pairs, operator.mul
    yield f"cvt.s64.{t}", f"s64 {t}", every(values), int
    yield f"cvt.sat.s8.{t}", f"s32 {t}", every(values), lambda a: min(max(a, -128), 127)


def test_integer_arithmetic():
    types = ("s16", "u16", "s32", "u32", "s64", "u64")
    check([case for type in types for case in integer_cases(type)])


def extract(a, start, length, signed):
    sign = signed and length and a >> min(start + length - 1, 31) & 1
    inside = [i < length and start + i < 32 for i in range(32)]
    return sum((a >> start + i & 1 if inside[i] else sign) << i for i in range(32))


def insert(a, b, start, length):
    mask = (1 << length) - 1 << start
    return b & ~mask | a << start & mask


def permute(a, b, selectors):
    chosen = [(b << 32 | a) >> 8 * (selectors >> 4 * i & 7) & 255 for i in range(4)]
    signs = [selectors >> 4 * i & 8 for i in range(4)]
    return int.from_bytes(
        bytes(255 * (c >> 7) if s else c for c, s in zip(chosen, signs, strict=True)),
        "little",
    )


def test_bits_and_carries():
    words, places = [0, 1, 0x80F1C2A3, 0x7F00FF12, 2**32 - 1], [0, 4, 31, 32, 40]
    one, two, four = every(words), "b32 b32", "b32 b32 b32 b32"
    fields, funnels = every(words, places, places), every(words, words, places)
    three, longs = every(words, words, words), every(edges("u64"), edges("u64"))
    halves = ".reg .b32 a, b, c, d; mov.b64 {a, b}, %1; mov.b64 {c, d}, %2;"
    chain = halves + "OP.cc.u32 a, a, c; OPc.u32 b, b, d; mov.b64 %0, {a, b};"
    cases = [
        ("popc.b32", two, one, int.bit_count),
        ("clz.b32", two, one, lambda a: 32 - a.bit_length()),
        ("clz.b64", "b32 b64", one, lambda a: 64 - a.bit_length()),
        ("bfind.u32", two, one, lambda a: a.bit_length() - 1),
        ("brev.b32", two, one, lambda a: int(f"{a:032b}"[::-1], 2)),
        ("bfe.u32", four, fields, lambda *row: extract(*row, 0)),
        ("bfe.s32", four, fields, lambda *row: extract(*row, 1)),
        ("bfi.b32", f"{four} b32", every(words, words, places, places), insert),
        ("prmt.b32", four, three, permute),
        ("shf.r.wrap.b32", four, funnels, lambda a, b, c: (b << 32 | a) >> c % 32),
        (
            "shf.l.clamp.b32",
            four,
            funnels,
            lambda a, b, c: (b << 32 | a) >> 32 - min(c, 32),
        ),
        (
            "lop3.b32 %0, %1, %2, %3, 0x1A;",
            four,
            three,
            lambda a, b, c: (a & b | c) ^ a,
        ),
        (
            "mul24.hi.u32",
            f"{two} b32",
            every(words, words),
            lambda a, b: (a % 2**24) * (b % 2**24) >> 16,
        ),
        (chain.replace("OP", "add"), "b64 b64 b64", longs, operator.add),
        (chain.replace("OP", "sub"), "b64 b64 b64", longs, operator.sub),
    ]
    check(cases)


def rounded(exact, type, mode):
    """The neighbour of a rational number that a mode chooses, found by search."""
    scalar = np.dtype(DTYPES[type]).type
    near = scalar(float(exact))
    around = [np.nextafter(near, scalar(-INF)), near, np.nextafter(near, scalar(INF))]
    low = max((x for x in around if float(x) <= exact), key=float)
    high = min((x for x in around if float(x) >= exact), key=float)
    if mode == "rn":

        def badness(x):
            return abs(Fraction(float(x)) - exact), np.array([x]).view("u1")[0] % 2

        return min(low, high, key=badness)
    return low if mode == "rm" or (mode == "rz" and exact > 0) else high


def rounding_cases(mode):
    def once(type, formula):
        return lambda *row: rounded(formula(*map(Fraction, row)), type, mode)

    values = [float(np.float32(x)) for x in (1 / 3, -0.7, 3, 1 + 2**-23, -1e-9)]
    for t in ("f32", "f64"):
        pairs, triples = every(values, values), every(values, values, values)
        yield f"div.{mode}.{t}", f"{t} {t} {t}", pairs, once(t, operator.truediv)
        yield f"add.{mode}.{t}", f"{t} {t} {t}", pairs, once(t, operator.add)
        yield (
            f"fma.{mode}.{t}",
            f"{t} " * 4,
            triples,
            once(t, lambda a, b, c: a * b + c),
        )
    ties = [
        1 + 2**-11,
        1 + 3 * 2**-11,
        1 + 2**-8,
        1 + 2**-8 + 2**-40,
        2**-25,
        3 * 2**-25,
    ]
    doubles = every([*values, *ties, *(-x for x in ties), 2 - 2**-30])
    longs = every([3, 2**24 + 1, -(2**53) - 1, 2**60 + 2**52 + 1, 2**63 - 1])
    for t in ("f16", "bf16", "f32"):
        yield f"cvt.{mode}.{t}.f64", f"{t} f64", doubles, once(t, Fraction)
    for t in ("bf16", "f32", "f64"):
        yield f"cvt.{mode}.{t}.s64", f"{t} s64", longs, once(t, Fraction)


def test_each_rounding_mode():
    check([case for mode in ("rn", "rz", "rm", "rp") for case in rounding_cases(mode)])


def to_integer(to, source, whole):
    limits = np.iinfo(DTYPES[to])

    def convert(x):
        if math.isnan(x):
            return 2 ** (limits.bits - 1) if "64" in source + to else 0
        return min(max(x if math.isinf(x) else whole(x), limits.min), limits.max)

    return convert


def test_floats_to_integers_saturate():
    values = [0.5, 1.5, 2.5, 2.0**15, 2.0**31, 2.0**32, 2.0**63, 2.0**64, INF, NAN]
    rows = every([*values, *(-x for x in values)])
    modes = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
    check(
        [
            (f"cvt.{mode}.{to}.{t}", f"{to} {t}", rows, to_integer(to, t, whole))
            for mode, whole in modes.items()
            for to, t in every(["s16", "s32", "u32", "s64", "u64"], ["f32", "f64"])
        ]
    )


def test_every_small_float_converts_both_ways():
    def all_of(type):
        size = np.dtype(DTYPES[type]).itemsize
        bits = np.arange(0, 256**size, 1 if size == 1 else 61).astype(f"u{size}")
        with np.errstate(invalid="ignore"):
            return bits.view(DTYPES[type]).astype("f4")

    cases = []
    for t in ("f16", "bf16", "e4m3", "e5m2"):
        exact, limit = all_of(t), float(ml_dtypes.finfo(DTYPES[t]).max)
        halves = exact / 2
        rows = every([*exact, *halves[1:] + halves[:-1], INF, -INF, 3.4e38, 65520.0])
        if t[0] != "e":
            cases.append((f"cvt.f32.{t}", f"f32 {t}", every(exact), float))
            cases.append((f"cvt.rn.{t}.f32", f"{t} f32", rows, float))
            continue
        narrow = f"cvt.rn.satfinite.{t}x2.f32 %0, 0f00000000, %1;"
        widen = f".reg .b32 x; cvt.rn.f16x2.{t}x2 x, %1; mov.b32 {{%0, _}}, x;"
        cases.append((narrow, f"{t} f32", rows, lambda x, m=limit: np.clip(x, -m, m)))
        cases.append((widen, f"f16 {t}", every(exact), float))
    check(cases)


def test_special_floats():
    def given(text, types, answers):
        return text, types, list(answers), lambda *row: answers[row]

    tiny, f32 = 2.0**-149, "f32 f32 f32"
    pairs = every([NAN, -INF, 1.0, 2.0], [NAN, 1.0])
    cases = [
        given("min.f32", f32, {(NAN, 1): 1, (1, NAN): 1, (0.0, -0.0): -0.0}),
        given("max.f32", f32, {(NAN, NAN): NAN, (-0.0, 0.0): 0.0, (1, 2): 2}),
        given("max.NaN.f32", f32, {(NAN, 1): NAN, (2, 1): 2}),
        given("add.f32", "b32 f32 f32", {(INF, -INF): 0x7FFFFFFF, (tiny, tiny): 2}),
        given("mul.ftz.f32", f32, {(-tiny, 2.0**99): -0.0, (2.0**-126, 0.5): 0}),
        given("add.sat.f32", f32, {(1, 1): 1, (-1, 0): 0, (NAN, 0): 0, (0.5, 0): 0.5}),
        given("div.approx.f32", f32, {(tiny, 4 * tiny): 0.25, (2.0**127, 2.0**127): 0}),
        given("copysign.f32", f32, {(-0.0, 2): -2, (1, -2): 2}),
        given("cvt.rz.f16.f32", "f16 f32", {(1e9,): 65504, (INF,): INF}),
        given("cvt.rna.tf32.f32", "f32 f32", {(1 + 2**-11,): 1 + 2**-10}),
        given("rcp.approx.ftz.f64", "b64 f64", {(3 + 2**-30,): 0x3FD55555 << 32}),
        # The product is a tie, which a far smaller addend must break.
        given("fma.rn.bf16", "bf16 " * 4, {(7, 37, -1e-30): 258, (7, 37, 0): 260}),
        ("set.ne.s32.f32", "s32 f32 f32", pairs, lambda a, b: -(a < b or a > b)),
        ("set.geu.f32.f32", f32, pairs, lambda a, b: not a < b),
    ]
    check(cases)
