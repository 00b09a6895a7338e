"""Long and deep kernels give Python's result, and are not translated over and over."""

import random

import numpy as np
import pytest

import runtime_core as rc
from runtime_core import ir
from runtime_core_lang import _kernel, _ladder
from runtime_core_lang._statements import Statements


def in_python(text, values):
    exec(text.replace("@rc.function", ""), names := {})
    names["k"](values := list(values))
    return values


def on_device(dev, text, values):
    rc.kernel_from_source(text)[1, 1](x := dev.array(values, np.int32))
    return x.numpy().tolist()


def test_nested_loops_are_translated_a_few_times_for_each_level(dev, monkeypatch):
    lines, depth, counted = ["def k(x):", " total = 0"], 12, []
    for d in range(1, depth + 1):
        pad = " " * d
        lines += [f"{pad}i{d} = 0", f"{pad}while i{d} < x[0]:", f"{pad} i{d} += 1"]
    text = "\n".join([*lines, f"{pad} total += 1", " x[1] = total"])
    translate = Statements._while
    monkeypatch.setattr(Statements, "_while", lambda *a: counted.append(translate(*a)))
    assert on_device(dev, text, [2, 0]) == [2, 2**depth]
    assert len(counted) <= depth**2


def chain(arms, skipped=None, otherwise="r = -1"):
    lines = ["def k(x):", " v, s = x[0], 3", " if v < 1: r = 5"]
    lines += [
        f" elif v <= {arm}: " + ("s = 4" if arm == skipped else f"r = {arm} * s; s = 0")
        for arm in range(1, arms)
    ]
    return "\n".join([*lines, f" else: {otherwise}", " x[0], x[1] = r, s"])


@pytest.mark.parametrize("arms", [8, 9, 16, 17, 250])
def test_a_long_chain_takes_its_first_true_arm(dev, arms):
    for v in {0, 7, 8, 9, 16, arms - 1, arms}:
        assert on_device(dev, chain(arms), [v, 0]) == in_python(chain(arms), [v, 0])


@pytest.mark.parametrize(
    "text", [chain(20, 3), chain(20, 12), chain(20, otherwise="pass")], ids=range(3)
)
def test_each_arm_of_a_long_chain_must_assign_what_is_read_later(dev, text):
    with pytest.raises(rc.CompileError, match="not assigned on every path"):
        on_device(dev, text, [0, 0])


def each(count, line):
    return "\n".join(line.replace("#", str(n)) for n in range(1, count))


def helper(body):
    return f"@rc.function\ndef f(v):\n{body}\ndef k(x):\n x[1] = f(x[0])"


def loop(body, head="for v in range(x[0], x[0] + 3):"):
    return f"def k(x):\n s, v = 1, x[0]\n {head}\n{body}\n  s += 1000\n x[1] = s"


LADDERS = {
    "elif that returns a value": lambda n: helper(
        " if v < 1: return 5\n" + each(n, " elif v <= #: return v * #") + "\n return -1"
    ),
    "elif that returns": lambda n: (
        "def k(x):\n if x[0] < 1: return\n"
        + each(n, " elif x[0] <= #: x[1] = #; return")
        + "\n x[1] = -1"
    ),
    "elif that breaks": lambda n: loop(
        "  if v < 1: s = 7\n" + each(n, "  elif v == 2 * #: s += #; break")
    ),
    "elif that continues": lambda n: loop(
        "  if v < 1: s = 7\n" + each(n, "  elif v == #: s += #; continue")
    ),
    "elif in an endless loop": lambda n: loop(
        "  if v < 1: break\n" + each(n, "  elif v == #: s += #; break") + "\n  v -= 1",
        "while True:",
    ),
    "returns of a helper": lambda n: helper(
        each(n, " if v <= #: return v * #") + "\n return -1"
    ),
    "returns of a kernel": lambda n: (
        "def k(x):\n" + each(n, " x[1] += #\n if x[0] <= #: return") + "\n x[1] = -1"
    ),
    "returns between new variables": lambda n: helper(
        " w = 0\n"
        + each(n, " t# = w + v\n if v <= #: return t#\n w = t# % 99")
        + "\n return w + t1"
    ),
    "continues": lambda n: loop(each(n, "  if v == #: continue\n  s += #")),
    "breaks": lambda n: loop(each(n, "  if v == 2 * #: break\n  s += #")),
    "loops that return": lambda n: helper(
        each(n, " for j in range(2):\n  if v + j == #: return j - #") + "\n return 9"
    ),
    "conditional expressions": lambda n: helper(
        " return (" + each(n, "  v * # if v <= # else") + " -1)"
    ),
    "or": lambda n: helper(" return (" + each(n, "  (v == #) * # or") + " -1)"),
    "and": lambda n: helper(" return (" + each(n, "  v != # and") + " True)"),
}


@pytest.mark.parametrize("name", LADDERS)
def test_200_rungs_give_pythons_result(dev, name):
    text = LADDERS[name](200)
    kernel = rc.kernel_from_source(text)
    for v in (0, 1, 8, 9, 16, 17, 25, 100, 199, 200, 398, 500):
        kernel[1, 1](x := dev.array([v, 0], np.int32))
        assert x.numpy().tolist() == in_python(text, [v, 0]), v


@pytest.fixture
def translated(dev, monkeypatch):
    """A function from source to IR, which stops before the device compiles."""

    class Translated(Exception):
        pass

    def stop(kernel, *args):
        raise Translated(kernel)

    def translate(text, grid=1):
        with pytest.raises(Translated) as raised:
            rc.kernel_from_source(text)[grid, 1](dev.zeros(2, np.int32))
        return raised.value.args[0]

    monkeypatch.setattr(_kernel, "compile_kernel", stop)
    return translate


def depth(region):
    return max((1 + depth(r) for op in region.ops for r in op.regions), default=0)


def size(kernel):
    return sum(1 + len(op.results) for op in kernel.body.walk())


@pytest.mark.parametrize("name", LADDERS)
def test_a_longer_ladder_is_no_deeper_and_grows_in_step(translated, name):
    short, long = (translated(LADDERS[name](n)) for n in (100, 200))
    assert depth(long.body) == depth(short.body) <= 24
    assert size(long) < 2.3 * size(short)
    # `remote` and saved graphs carry IR as JSON, whose depth has a limit.
    assert ir.digest(ir.from_json(ir.to_json(long))) == ir.digest(long)


def test_rows_constants_and_types_survive_many_exits(dev):
    exits = each(30, "  if x[0, 0] == -#: continue")
    text = (
        f"def k(x):\n n, w = 1, x[0, 0] * 0.5\n for j in range(2):\n{exits}\n"
        f"  row, n, w = x[j], 3, kl.i64(2**53 + 1) + j\n{exits}\n"
        "  spare = kl.local(n, kl.i64)\n  spare[2] = w\n  row[1] = spare[2] - 2**53"
    )
    rc.kernel_from_source(text)[1, 1](x := dev.zeros((2, 2), np.int32))
    assert x.numpy().tolist() == [[0, 1], [0, 2]]


def test_a_barrier_may_follow_many_exits_only_if_they_are_uniform(dev):
    exits = each(40, " if x[0] == #: return")
    text = f"def k(x):\n{exits}\n kl.barrier()\n x[1] = 7"
    assert on_device(dev, text, [0, 0]) == [0, 7]
    kernel = rc.kernel_from_source(text.replace("x[0] == 30", "kl.local_id(0) == 30"))
    with pytest.raises(rc.CompileError, match="return early"):
        kernel[1, 4](dev.zeros(2, np.int32))


def test_a_variable_may_first_be_none_after_a_return(dev):
    text = "def k(x):\n if x[0]: return\n y = None\n if y is None: x[1] = 4"
    assert on_device(dev, text, [0, 0]) == [0, 4]


def random_block(rng, pad, jumps, levels):
    for _ in range(rng.randint(1, 2 + 2 * levels)):
        test = f"(v + s) % {rng.randint(3, 11)} == {rng.randrange(3)}"
        kind = rng.randrange(5 if levels else 2)
        if kind == 0:
            yield f"{pad}s, t = {rng.choice(['t + v', 's * 3 % 101', '5'])}, s"
        elif kind == 1 or kind == 2:
            yield f"{pad}if {test} or s == 7 or t == 9: {rng.choice(jumps)}"
        elif kind == 3:
            yield f"{pad}for j in range(v % 3):"
            inner = [*jumps[:2], "break", "continue"]
            yield from random_block(rng, f"{pad} ", inner, levels - 1)
        else:
            for arm in range(rng.randint(1, 4)):
                yield f"{pad}{'elif' if arm else 'if'} (v + t) % 5 == {arm}:"
                yield from random_block(rng, f"{pad} ", jumps, levels - 1)
                if rng.random() < 0.5:
                    yield f"{pad} {rng.choice(jumps)}"


@pytest.mark.parametrize("seed", range(40))
def test_random_jumps_give_pythons_result_with_short_sections(monkeypatch, seed):
    monkeypatch.setattr(_ladder, "SECTION_LENGTH", 1 + seed % 2)
    lines = random_block(random.Random(seed), " ", ["return s - t", "return 3"], 2)
    text = helper("\n".join([" s, t = 1, v", *lines, " return s + 100 * t"]))
    kernel = rc.kernel_from_source(text)
    for v in range(12):
        kernel[1, 1](x := rc.device("emu").array([v, 0], np.int32))
        assert x.numpy().tolist() == in_python(text, [v, 0]), text


def test_a_kernel_translates_to_the_same_ir_each_time(translated):
    """Otherwise a new process would not find it in the compile cache."""
    head = "def k(x):\n i, w, h = kl.global_id(0), len(x) // 3, len(x) // 5\n"
    text = head + each(7, " x[i + # * w * h * len(x)] += 1")
    kernels = [translated(text, grid=2) for _ in range(20)]
    assert len({ir.digest(kernel) for kernel in kernels}) == 1
