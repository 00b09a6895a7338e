"""What `runtime-core new-plugin` writes, and what it refuses."""

import errno
import tomllib
from pathlib import Path

import pytest

from runtime_core._cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refusal(capsys, tmp_path):
    """The message of a command that must fail and change nothing."""

    def contents():
        return {p: p.is_file() and p.read_bytes() for p in tmp_path.rglob("*")}

    def run(*args):
        before = contents()
        assert main(["new-plugin", "--", *args]) == 1
        assert contents() == before
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("name", "package", "module"),
    [
        ("chip", "runtime-core-chip", "runtime_core_chip"),
        ("my-chip_2", "runtime-core-my-chip-2", "runtime_core_my_chip_2"),
        ("class", "runtime-core-class", "runtime_core_class"),
    ],
)
def test_the_package_is_named_after_the_device(name, package, module, capsys):
    assert main(["new-plugin", name]) == 0

    project = tomllib.loads(Path(package, "pyproject.toml").read_text())["project"]
    assert project["name"] == package
    assert project["entry-points"] == {"runtime_core": {name: module}}
    assert f"runtime-core conformance {name}" in capsys.readouterr().out
    assert f"conformance {name}" in Path(package, "README.md").read_text()
    exec(Path(package, "src", module, "__init__.py").read_text(), names := {})
    assert names["INTERFACE_VERSION"] == 1


def test_the_source_is_short():
    main(["new-plugin", "chip"])
    lines = [len(path.read_text().splitlines()) for path in Path().rglob("*.py")]
    assert len(lines) == 2
    assert sum(lines) < 200


@pytest.mark.parametrize("folder", [".", "new/deep folder/$name"])
def test_the_folder_may_be_empty_or_new(folder):
    assert main(["new-plugin", "chip", folder]) == 0
    assert Path(folder, "pyproject.toml").is_file()


@pytest.mark.parametrize(
    "name",
    ["", "2d", "Chip", "a b", "a.b", "../up", "a-", "-a", "a--b", "é", "a\n", "a" * 33],
)
def test_a_bad_name_is_refused(refusal, name):
    assert "is not a valid name for a device" in refusal(name)


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("cpu", "a plugin of"),
        ("python_emu", "runtime-core-python-emu"),
        ("all", "extra"),
    ],
)
def test_a_name_in_use_is_refused(refusal, name, owner):
    assert owner in refusal(name)


@pytest.mark.filterwarnings("ignore:the metadata in")
@pytest.mark.parametrize("entries", [b"[runtime_core]\nno equals sign\n", b"\xff"])
def test_another_packages_damaged_metadata_is_ignored(entries, monkeypatch):
    Path("site/bad-1.0.dist-info").mkdir(parents=True)
    Path("site/bad-1.0.dist-info/METADATA").write_text("Name: bad\nVersion: 1.0\n")
    Path("site/bad-1.0.dist-info/entry_points.txt").write_bytes(entries)
    monkeypatch.syspath_prepend("site")
    assert main(["new-plugin", "chip"]) == 0


@pytest.mark.parametrize("folder", ["work", "work/README.md", "work/README.md/inner"])
def test_what_exists_is_left_alone(refusal, folder):
    Path("work").mkdir()
    Path("work/README.md").write_text("mine")
    assert folder in refusal("chip", folder)


def test_a_failure_halfway_leaves_nothing(refusal, monkeypatch):
    make = Path.mkdir

    def mkdir(path):
        if path.name == "tests":
            raise OSError(errno.ENOSPC, "the disk is full")
        make(path)

    monkeypatch.setattr(Path, "mkdir", mkdir)
    assert "the disk is full" in refusal("chip", "a/b")
