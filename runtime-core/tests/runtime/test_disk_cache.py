"""The compile cache on disk."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime_core.backend import DiskCache

SCRIPT = """
    import runtime_core as rc

    @rc.kernel
    def put(out):
        out[0] = 42

    out = rc.device("cpu").zeros(1, "int32")
    put[1, 1](out)
    print(out.numpy()[0])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_CORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_entry_is_built_once(folder):
    assert DiskCache("cc 1").get("key", lambda: b"first") == b"first"
    assert DiskCache("cc 1").get("key", lambda: b"second") == b"first"


@pytest.mark.parametrize(("compiler", "key"), [("cc 2", "key"), ("cc 1", "other")])
def test_the_compiler_and_the_key_select_the_entry(folder, compiler, key):
    DiskCache("cc 1").get("key", lambda: b"first")
    assert DiskCache(compiler).get(key, lambda: b"second") == b"second"


def test_an_edit_to_the_compiler_starts_afresh(folder, tmp_path):
    for version in (b"1", b"2"):
        (tmp_path / "emit.py").write_bytes(version)
        assert DiskCache("cc", [tmp_path]).get("key", lambda v=version: v) == version


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", bytes.upper]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache = DiskCache("cc")
    cache.get("key", lambda: b"first")
    (path,) = entries(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("key", lambda: b"second") == b"second"
    assert cache.get("key", lambda: b"third") == b"second"


def test_a_failed_build_leaves_no_entry(folder):
    with pytest.raises(ZeroDivisionError):
        DiskCache("cc").get("key", lambda: bytes(1 // 0))
    assert entries(folder) == []


def test_the_cache_is_bounded(folder):
    limit = 600_000
    cache = DiskCache("cc", limit_nbytes=limit)
    for i in range(1500):
        cache.get(str(i), lambda: bytes(1000))
    assert limit // 2 < sum(path.stat().st_size for path in entries(folder)) <= limit


def test_writers_of_one_key_never_see_half_an_entry(folder):
    cache, payload = DiskCache("cc"), os.urandom(1 << 18)
    with ThreadPoolExecutor(8) as pool:
        keys = [str(i // 8) for i in range(64)]
        assert set(pool.map(lambda key: cache.get(key, lambda: payload), keys)) == {
            payload
        }
    assert len(entries(folder)) == 8


def test_an_unusable_folder_costs_only_time(folder):
    # A file in its place stops even the superuser.
    folder.write_text("in the way")
    assert DiskCache("cc").get("key", lambda: b"built") == b"built"
    assert folder.read_text() == "in the way"


def test_the_default_folder_is_private_and_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("RUNTIME_CORE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    DiskCache("cc").get("key", lambda: b"built")
    assert len(entries(tmp_path / "runtime-core")) == 1
    assert (tmp_path / "runtime-core").stat().st_mode & 0o077 == 0


def test_a_second_process_reuses_a_kernel_unless_it_is_damaged(folder, run_python):
    assert run_python(SCRIPT).stdout == "42\n"
    (path,) = entries(folder)
    written = path.stat()
    assert run_python(SCRIPT).stdout == "42\n"
    # A rebuild would have replaced the file.
    assert [entry.stat().st_ino for entry in entries(folder)] == [written.st_ino]
    path.write_bytes(path.read_bytes()[:100])
    assert run_python(SCRIPT).stdout == "42\n"
    assert path.stat().st_size == written.st_size
