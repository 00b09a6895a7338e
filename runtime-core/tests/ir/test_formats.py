import json
import random
from pathlib import Path

import numpy as np
import pytest

import runtime_core as rc
from runtime_core import ir

FIXTURES = Path(__file__).parent / "fixtures"


def scaling(factor, line=1, **options):
    b = ir.Builder("scale", block=8, **options)
    b.location = ir.Location("scale.py", line)
    a, i = b.buffer("a", "f4"), b.position("global_id", 0)
    b.store(a, [i], b.op("mul", b.load(a, [i]), b.const(factor, "f4")))
    return b.finish()


def test_the_text_form_has_one_op_to_a_line():
    assert ir.to_text(scaling(2)).splitlines() == [
        "kernel scale(@a: float32[?]) block(8, 1, 1) checked {",
        "  %1: int32 = global_id <0>",
        "  %2: float32 = load @a %1",
        "  %3: float32 = const <2.0>",
        "  %4: float32 = mul %2, %3",
        "  store @a %1, %4",
        "}",
    ]


def test_the_digest_follows_meaning_and_not_location():
    assert ir.digest(scaling(0.0)) == ir.digest(scaling(0.0, line=9))
    variants = [scaling(0.0), scaling(-0.0)]
    variants += [scaling(0.0, checked=False), scaling(0.0, fast_math=True)]
    assert len(set(map(ir.digest, variants))) == 4


@pytest.mark.parametrize("name", ["sample", "extras"])
def test_json_keeps_everything(request, name):
    sample = request.getfixturevalue(name)
    copy = ir.from_json(ir.to_json(sample))
    assert ir.to_text(copy, locations=True) == ir.to_text(sample, locations=True)


@pytest.mark.parametrize("value", [float("nan"), -float("inf"), 1e-45])
def test_special_floats_are_stored_in_strict_json(value):
    text = ir.to_json(scaling(value))
    json.loads(text, parse_constant=pytest.fail)
    assert ir.digest(ir.from_json(text)) == ir.digest(scaling(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_may_be_saved_again_by_other_tools(sample, encoding):
    text = json.dumps(json.loads(ir.to_json(sample)), indent=2, sort_keys=True)
    copy = ir.from_json(text.replace("\n", "\r\n").encode(encoding))
    assert ir.digest(copy) == ir.digest(sample)


@pytest.mark.parametrize("version", range(1, ir.FORMAT_VERSION + 1))
def test_every_format_version_still_opens_and_runs(dev, version, capsys):
    kernel = ir.from_json((FIXTURES / f"sums-{version}.json").read_bytes())
    out, x = dev.empty(1, np.float32), dev.array(np.arange(30), np.float32)
    rc.kernel(kernel)[1, 4](out, x, 21, 3.0)
    assert out.numpy()[0] == 3 * sum(range(21)) / 8

    kernel = ir.from_json((FIXTURES / f"extras-{version}.json").read_bytes())
    out = rc.device("emu").empty(2, np.float32)
    rc.kernel(kernel)[1, 32](out, out.device.array(list(b"three\0"), np.uint8))
    assert out.numpy().tolist() == [8 * 2 * 3, len("three")]
    assert capsys.readouterr().out == "48.0\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-9], "not valid JSON"),
        (lambda text: "[]", "not IR"),
        (lambda text: text.replace('"version":1', '"version":99'), "upgrade"),
        (lambda text: text.replace('"fma"', '"fmb"'), "invalid"),
        (lambda text: text.replace("float32", "float33"), "float33"),
        (lambda text: "[" * 100000, "not valid JSON"),
    ],
)
def test_a_bad_file_is_a_format_error_that_says_why(sample, change, message):
    with pytest.raises(rc.FormatError, match=message):
        ir.from_json(change(ir.to_json(sample)))


@pytest.mark.parametrize("name", ["sample", "extras"])
def test_any_damage_gives_a_format_error_or_a_valid_kernel(request, name):
    sample = request.getfixturevalue(name)

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    choose, refused = random.Random(0).choice, 0
    for _ in range(1500):
        data = json.loads(ir.to_json(sample))
        node, key = choose(list(places(data)))
        node[key] = choose([None, -1, 3, 10**30, 0.5, True, "if", "", [], [[]], {}])
        try:
            ir.verify(ir.from_json(json.dumps(data)))
        except rc.FormatError:
            refused += 1
    assert refused > 1000
