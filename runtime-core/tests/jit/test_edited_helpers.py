"""A helper that is edited in another module is never served stale."""

import importlib
import os
import sys
import zipfile

import numpy as np
import pytest

import runtime_core as rc

HELPERS = """\
import runtime_core as rc

@rc.function
def inner():
    return {0}

@rc.function
def in_kernel():
    return inner()

def in_python():
    return {0}
"""


@pytest.fixture(params=["file", "zip"])
def edit(request, tmp_path, monkeypatch):
    """Write the module `edited` with another digit, but the same size and time."""
    archive = tmp_path / "modules.zip"
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(archive if request.param == "zip" else tmp_path)

    def write(digit):
        if request.param == "zip":
            with zipfile.ZipFile(archive, "w") as opened:
                opened.writestr("edited.py", HELPERS.format(digit))
        else:
            (tmp_path / "edited.py").write_text(HELPERS.format(digit))
            os.utime(tmp_path / "edited.py", (1e9, 1e9))
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("edited", None)


@pytest.mark.parametrize("wrap", [lambda f: f, rc.jit], ids=["eager", "jit"])
def test_a_reload_reaches_kernels_and_captures(dev, edit, wrap):
    edit(1)
    helpers, out = importlib.import_module("edited"), dev.zeros(1, np.int32)

    @rc.kernel
    def store(out):
        out[0] = helpers.in_kernel()

    launch, read = wrap(lambda: store[1, 1](out)), wrap(lambda: helpers.in_python())
    for digit in (1, 2, 3, 1):
        edit(digit)
        importlib.reload(helpers)
        for _ in range(2):
            launch()
            assert (out.numpy()[0], read()) == (digit, digit)


def test_a_module_that_is_imported_afresh_reaches_captures(edit):
    @rc.jit
    def read():
        from edited import in_python

        return in_python()

    old = []
    for digit in (1, 2):
        edit(digit)
        old.append(sys.modules.pop("edited", None))
        importlib.import_module("edited")
        assert [read(), read()] == [digit, digit]
    assert read.stats.reasons == ["edited was rebound"]


@pytest.mark.parametrize("wrap", [lambda f: f, rc.jit], ids=["eager", "jit"])
def test_a_helper_whose_code_is_replaced_in_place_is_refused(dev, wrap):
    def one():
        return 1

    helper, out = rc.function(one), dev.zeros(1, np.int32)

    @rc.kernel
    def store(out):
        out[0] = helper()

    launch = wrap(lambda: store[1, 1](out))
    launch()
    one.__code__ = (lambda: 2).__code__
    with pytest.raises(rc.CompileError, match="'one' was replaced"):
        launch()


def test_the_disk_cache_follows_an_edit_between_processes(run_python, tmp_path):
    script = """
        import runtime_core as rc
        from edited import in_kernel

        @rc.kernel
        def store(out):
            out[0] = in_kernel()

        out = rc.device("cpu").zeros(1, "i4")
        rc.jit(lambda: store[1, 1](out))()
        print(out.numpy()[0])
    """
    for digit in (1, 2):
        (tmp_path / "edited.py").write_text(HELPERS.format(digit))
        os.utime(tmp_path / "edited.py", (1e9, 1e9))
        assert run_python(script).stdout == f"{digit}\n"
