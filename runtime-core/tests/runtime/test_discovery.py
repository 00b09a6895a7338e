"""Finding plugins, and the command line that reports them."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

GOOD = """
import runtime_core as rc
from runtime_core.backend import Driver, hookimpl

INTERFACE_VERSION = 1

class Idle(Driver):
    allocate = free = copy_in = copy_out = compile = wait = None

@hookimpl
def open_device(spec):
    if spec.index == 5:
        raise rc.DeviceUnavailable("card 5 is unplugged")
    return Idle()
"""
LISTS = GOOD + "@hookimpl\ndef list_devices(): return {}\n"
# The source of a plugin, and its status and cause.
PROBLEMS = {
    "crash": ("1 / 0", "broken", "ZeroDivisionError"),
    "syntax": ("def", "broken", "SyntaxError"),
    "quits": ("raise SystemExit(3)", "broken", "SystemExit"),
    "future": (GOOD + "INTERFACE_VERSION = 99", "broken", "version 99"),
    "unversioned": (GOOD + "del INTERFACE_VERSION", "broken", "interface version"),
    "hookless": ("INTERFACE_VERSION = 1", "broken", "no open_device"),
    "typo": (GOOD + "@hookimpl\ndef list_device(): ...", "broken", "list_device"),
    "signature": (GOOD.replace("(spec)", "(spec, x)"), "broken", "'x'"),
    "nothing": (GOOD.replace("Idle()", "None"), "broken", "returned None"),
    "listing": (LISTS.format("1 / 0"), "broken", "ZeroDivisionError"),
    "partly": (LISTS.format("['partly:5', 'partly:1']"), "unavailable", "unplugged"),
    "lacking": (
        "import runtime_core as rc\n"
        "raise rc.DeviceUnavailable('libfoo is missing', hint='install libfoo')",
        "unavailable",
        "libfoo is missing",
    ),
}
COMMAND = """
@hookimpl
def add_commands(commands):
    def run(options):
        if options.status == 1:
            raise rc.Error("it failed", hint="try again")
        return options.status

    parser = commands.add_parser("leave")
    parser.add_argument("status", type=int)
    parser.set_defaults(run=run)
"""


def install(folder, package, scheme, source, module=None):
    module = module or f"fake_{package}"
    info = folder / f"{package}-1.2.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[runtime_core]\n{scheme} = {module}\n")
    (folder / f"{module}.py").write_text(textwrap.dedent(source))


def cli(*args, path="", status=0):
    done = subprocess.run(
        [sys.executable, "-m", "runtime_core", *args],
        env=os.environ | {"PYTHONPATH": str(path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with sound plugins among faulty ones of every kind."""
    folder = tmp_path_factory.mktemp("site")
    for name, (source, _, _) in PROBLEMS.items():
        install(folder, name, name, source)
    install(folder, "good", "good", LISTS.format("['good:0', 'good:1']") + COMMAND)
    install(folder, "quiet", "quiet", LISTS.format("[]"))
    install(folder, "first", "clash", GOOD)
    install(folder, "second", "Clash", GOOD)
    return folder


@pytest.fixture(scope="module")
def report(site):
    found = json.loads(cli("devices", "--json", path=site).stdout)
    return {part: {item["name"]: item for item in found[part]} for part in found}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_problem_is_reported_with_its_package_and_cause(report, name):
    _, status, cause = PROBLEMS[name]
    plugin = report["plugins"][name]
    assert (plugin["status"], plugin["package"]) == (status, f"{name} 1.2")
    assert cause in plugin["problem"]


def test_a_driver_may_serve_several_specs_and_be_replaced(tmp_path, run_python):
    source = GOOD.replace("return Idle()", "return drivers[-1]") + "drivers = []\n"
    install(tmp_path / "site", "one", "one", source)
    script = """
        import runtime_core as rc
        from fake_one import Idle, drivers

        Idle.canonical_name = "one:7"
        drivers.append(Idle())
        first = rc.device("one:1")
        assert first is rc.device("one:2") is rc.device("one:7")
        drivers.append(Idle())
        assert rc.device("one:1") is first
        first.driver.should_reopen = lambda: True
        second = rc.device("one:2")
        assert second is rc.device("one:1") is not first
        print(first.name, second.name, second.driver is drivers[1])
    """
    done = run_python(script, PYTHONPATH=str(tmp_path / "site"))
    assert done.stdout == "one:7 one:7 True\n"


def test_a_clash_names_both_packages(report):
    plugin = report["plugins"]["clash"]
    assert plugin["status"] == "broken"
    assert set(plugin["package"].split(" and ")) == {"first 1.2", "second 1.2"}


def test_sound_devices_are_listed_beside_the_problems(report):
    assert {"cpu:0", "good:0", "good:1", "partly:1"} <= set(report["devices"])
    assert report["plugins"]["good"]["status"] == "available"
    assert "bfloat16" in report["devices"]["cpu:0"]["capabilities"]["dtypes"]


def test_the_listing_for_people_has_devices_causes_and_hints(site):
    lines = cli("devices", path=site).stdout.splitlines()
    assert any(line.startswith("cpu:0 ") for line in lines)
    assert "lacking (from lacking 1.2) is unavailable: libfoo is missing" in lines
    assert "hint: install libfoo" in lines
    assert "quiet (from quiet 1.2) lists no devices" in lines


def test_the_installed_command_is_the_module():
    command = Path(sysconfig.get_path("scripts"), "runtime-core")
    output = subprocess.check_output([command, "devices"], text=True, timeout=120)
    assert output == cli("devices").stdout


def test_the_command_line_needs_a_command():
    assert "usage: runtime-core" in cli(status=2).stderr


def test_a_plugin_adds_a_command_with_its_own_status(site):
    assert cli("leave", "7", path=site, status=7).stderr == ""


def test_an_error_in_a_command_is_shown_without_a_traceback(site):
    done = cli("leave", "1", path=site, status=1)
    assert done.stderr == "runtime-core: it failed\nhint: try again\n"


def test_opening_a_broken_plugin_raises_with_the_original_cause(site, run_python):
    script = "import runtime_core as rc; rc.device('crash')"
    error = run_python(script, status=1, PYTHONPATH=str(site)).stderr
    assert "fake_crash.py" in error
    assert "crash (from crash 1.2) is broken: ZeroDivisionError" in error


def test_opening_a_device_imports_only_its_plugin(site, run_python):
    script = """
        import sys
        import runtime_core as rc

        def loaded():
            return [m for m in sys.modules if m.startswith("fake_") or m == "llvmlite"]

        print(loaded())
        rc.device("cpu")
        print(loaded())
    """
    assert run_python(script, PYTHONPATH=str(site)).stdout == "[]\n['llvmlite']\n"


def test_the_default_is_the_best_that_works_and_warns_of_better(tmp_path, run_python):
    install(tmp_path, "best", "best", LISTS.format("1 / 0") + "PRIORITY = 2000")
    install(tmp_path, "next", "next", GOOD + "PRIORITY = 1000")
    done = run_python("import runtime_core as rc; print(rc.device().name)")
    assert done.stdout == "next:0\n"
    assert "best (from best 1.2) is broken" in done.stderr


def test_cpu_without_llvmlite_is_unavailable_with_its_extra(run_python):
    script = """
        import sys
        import runtime_core as rc

        sys.modules["llvmlite"] = None
        rc.device("cpu")
    """
    error = run_python(script, status=1).stderr
    assert "is unavailable: llvmlite is not installed" in error
    assert 'pip install "runtime-core[cpu]"' in error


def test_a_package_found_twice_counts_once(tmp_path):
    for folder in "ab":
        install(tmp_path / folder, "twin", "twin", GOOD)
    done = cli("devices", path=f"{tmp_path / 'a'}{os.pathsep}{tmp_path / 'b'}")
    assert (done.stdout.count("twin:0"), done.stderr) == (1, "")


def test_two_packages_that_own_one_plugin_work_with_a_warning(tmp_path):
    for package in ("bundle", "separate"):
        install(tmp_path, package, "twin", GOOD, module="fake_twin")
    done = cli("devices", path=tmp_path)
    assert done.stdout.count("twin:0") == 1
    assert "both install fake_twin" in done.stderr


@pytest.mark.parametrize("entry", [b"torn", b"torn = not a module!", b"torn = \xff"])
def test_damaged_metadata_spares_the_other_plugins(tmp_path, entry):
    install(tmp_path, "torn", "torn", GOOD)
    path = tmp_path / "torn-1.2.dist-info" / "entry_points.txt"
    path.write_bytes(b"[runtime_core]\n" + entry)
    done = cli("devices", path=tmp_path)
    assert "cpu:0" in done.stdout
    assert "torn" in done.stdout + done.stderr
