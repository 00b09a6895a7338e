"""The C code under ThreadSanitizer and AddressSanitizer, in tests that stress it."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FRAMEWORK = HERE.parents[2] / "libraries" / "queues" / "tests"
TESTS = [
    HERE / "test_queue.py",
    HERE / "test_graphs.py",
    FRAMEWORK / "test_vendor.py",
    FRAMEWORK / "test_host_memory.py",
    FRAMEWORK / "test_random_graphs.py::test_with_host_memory",
]


@pytest.mark.long
@pytest.mark.parametrize(("kind", "library"), [("thread", "tsan"), ("address", "asan")])
def test_the_processor_runs_clean(tmp_path, kind, library):
    query = ["gcc", f"-print-file-name=lib{library}.so"]
    runtime = shutil.which("gcc") and subprocess.check_output(query, text=True).strip()
    if not runtime or not os.path.isabs(runtime):
        pytest.skip(f"needs system package: gcc, with lib{library}")
    package = tmp_path / "runtime_core_hcq"
    shutil.copytree(
        HERE.parent / "src" / package.name,
        package,
        ignore=shutil.ignore_patterns("*.so"),
    )
    build = f"gcc -std=c11 -O1 -g -shared -fPIC -pthread -fsanitize={kind}".split()
    build += ["-DPy_LIMITED_API=0x030B0000", "-I", sysconfig.get_paths()["include"]]
    build += [
        *package.glob("cpu/processor/*.c"),
        "-o",
        package / "cpu/_processor.abi3.so",
    ]
    subprocess.run(build, check=True)

    options = f"log_path={tmp_path}/report detect_leaks=0 allocator_may_return_null=1"
    variables = {
        # The C++ library is preloaded too, so the sanitizer can intercept LLVM's
        # exceptions.
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "PYTHONPATH": os.pathsep.join(
            [str(tmp_path), os.environ.get("PYTHONPATH", "")]
        ),
        "RUNTIME_CORE_CPU_THREADS": "4",
        "OPENBLAS_NUM_THREADS": "1",
        f"{library.upper()}_OPTIONS": options,
    }
    # Older sanitizers fail if addresses are randomised.
    prefix = ["setarch", platform.machine(), "-R", "env"]
    python = [*prefix, *(f"{k}={v}" for k, v in variables.items()), sys.executable]
    where = "import runtime_core_hcq.cpu._processor as p; print(p.__file__)"
    assert str(package) in subprocess.check_output([*python, "-c", where], text=True)
    done = subprocess.run(
        [*python, "-m", "pytest", "-q", *TESTS], capture_output=True, text=True
    )

    assert [report.read_text() for report in tmp_path.glob("report*")] == []
    assert done.returncode == 0, done.stdout + done.stderr
