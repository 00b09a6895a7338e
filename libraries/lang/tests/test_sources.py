"""Where a kernel's source and its constants come from."""

import linecache
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

TEXT = "def seven(a):\n    a[0] = 7\n"
SCALE = 2


@pytest.fixture
def result(dev):
    def launch(kernel, *args):
        a = dev.zeros(1, np.float64)
        kernel[1, 1](a, *args)
        return a.numpy()[0]

    return launch


def test_a_notebook_cell_is_a_source(result, monkeypatch):
    # IPython registers each cell like this, under a name that is no file.
    entry = (len(TEXT), None, TEXT.splitlines(keepends=True), "<cell 3>")
    monkeypatch.setitem(linecache.cache, "<cell 3>", entry)
    exec(compile(TEXT, "<cell 3>", "exec"), names := {})
    assert result(rc.kernel(names["seven"])) == 7


def test_a_function_without_source_is_pointed_to_kernel_from_source():
    exec(compile(TEXT, "<nowhere>", "exec"), names := {})
    with pytest.raises(rc.CompileError, match=r"rc\.kernel_from_source"):
        rc.kernel(names["seven"])


def test_editing_the_file_after_import_does_not_change_the_kernel(result, tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(TEXT)
    exec(compile(TEXT, str(path), "exec"), names := {})
    kernel = rc.kernel(names["seven"])
    path.write_text(TEXT.replace("7", "123"))
    assert result(kernel) == 7


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("    ", "\t").rstrip(),
        "\n    def seven(a):\n        '''Seven.'''\n        a[0] = (3 +\n    4)\n",
        "def seven(\na,\n):\n    '''A\ntext.'''\n    a[0] = 3\n# more"
        "\n\n    a[0] += \\\n4\n",
        "@rc.kernel(\n    checked=True,\n)\ndef seven(a): a[0] = 7\nx = 1",
        "@rc.kernel\n" + TEXT + "def later(a):\n    a[0] = 8\n",
    ],
)
def test_source_text_may_be_laid_out_in_any_way(result, text):
    assert result(rc.kernel_from_source(text)) == 7


def test_source_text_sees_its_constants_and_a_chosen_function(result):
    text = "def f(a):\n    a[0] = N\ndef g(a):\n    a[0] = -N"
    assert result(rc.kernel_from_source(text, "f", constants={"N": 3})) == 3


@pytest.mark.parametrize(
    ("text", "message"), [("def f(:", "not valid Python"), ("x = 1", "no function")]
)
def test_bad_source_text_is_a_compile_error(text, message):
    with pytest.raises(rc.CompileError, match=message):
        rc.kernel_from_source(text)


@rc.function
def scaled(x):
    return x * SCALE


def test_changing_a_global_of_a_helper_gives_a_new_kernel(result, monkeypatch):
    @rc.kernel
    def k(a):
        a[0] = scaled(5)

    assert [result(k), result(k)] == [10, 10]
    monkeypatch.setitem(globals(), "SCALE", 0.5)
    assert result(k) == 2.5


def test_changing_a_closure_an_attribute_or_an_item_gives_a_new_kernel(result):
    cell, settings, items, named = 1, SimpleNamespace(x=10), [100], {"x": 1000}

    @rc.kernel
    def k(a):
        a[0] = cell + settings.x + items[0] + named["x"]

    seen = [result(k), result(k)]
    cell = 2
    seen.append(result(k))
    settings.x = 20
    seen.append(result(k))
    items[0] = 200
    seen.append(result(k))
    named["x"] = 2000
    assert [*seen, result(k)] == [1111, 1111, 1112, 1122, 1222, 2222]


def test_constants_differ_by_type_and_by_the_sign_of_zero(result):
    @rc.kernel
    def k(a, c: kl.const):
        a[0] = kl.copysign(kl.i8(127) + c, c)

    assert [result(k, c) for c in (2, 2.0, 0.0, -0.0, 2)] == [127, 129, 127, -127, 127]


def test_a_constant_condition_hides_code_that_would_not_compile(result):
    @rc.kernel
    def k(a, mode: kl.const):
        if mode == "wide":
            a[0, 0] = 1
        else:
            a[0] = 2

    assert result(k, "narrow") == 2


def test_a_buffer_from_outside_must_be_an_argument(dev, result):
    outside = dev.zeros(1, np.float64)

    @rc.kernel
    def k(a):
        a[0] = outside[0]

    with pytest.raises(rc.CompileError, match="pass it as an argument"):
        result(k)


def test_a_kernel_is_not_compiled_again_for_another_shape(dev, monkeypatch):
    kernel = rc.kernel_from_source(TEXT)
    kernel[1, 1](dev.zeros(1, np.int32))
    monkeypatch.setattr(kernel, "_compile", None)
    a = dev.zeros(3, np.int32)
    kernel[1, 1](a)
    assert a.numpy().tolist() == [7, 0, 0]


FACTORY = "def make():\n    def seven(a):\n        a[0] = 7\n    return seven\n"


@pytest.mark.parametrize("edited", [FACTORY.replace("7", "8"), "", "def make(:"])
def test_a_function_that_was_edited_after_import_is_refused(tmp_path, edited):
    (path := tmp_path / "factory.py").write_text(FACTORY)
    make = runpy.run_path(path)["make"]
    path.write_text(edited)
    with pytest.raises(rc.CompileError, match=r"has been edited|no source"):
        rc.kernel(make())


def test_a_function_that_an_edit_has_only_moved_is_found(result, tmp_path):
    (path := tmp_path / "factory.py").write_text(FACTORY)
    make = runpy.run_path(path)["make"]
    other = FACTORY.replace("7", "8").replace("make", "other")
    path.write_text(other + FACTORY)
    assert result(rc.kernel(make())) == 7


def test_a_constant_that_keeps_changing_warns_once(result):
    settings = SimpleNamespace(rate=0)
    kernel = rc.kernel_from_source(
        "def k(a): a[0] = settings.rate", constants={"settings": settings}
    )
    with pytest.warns(RuntimeWarning, match="settings.rate was rebound") as caught:
        results = [result(kernel) for settings.rate in range(12)]
    assert results == list(range(12))
    assert len(caught) == 1
