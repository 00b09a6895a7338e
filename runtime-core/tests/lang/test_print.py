import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
from runtime_core import ir


@rc.function
def report(i, x):
    print(i, x, i > 2, (i, (x,)), "{braces}", None, 1.5)
    print(f"{i:03d} {x:+.3e} {i=} {i:#x} {'é':>3}{2.5:.{3}f}", i, sep="|", end="!\n")
    print()


def test_print_writes_what_python_would(each_dev, capsys):
    @rc.kernel
    def show(x):
        report(kl.global_id(0) + 11, x[0])

    report(11, -0.375)
    expected = capsys.readouterr().out
    show.over(1)(each_dev.array([-0.375]))
    each_dev.synchronize()
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("dtype", sorted(ir.DTYPES, key=str), ids=str)
def test_each_type_prints_as_its_numpy_scalar(each_dev, capsys, dtype):
    x = np.array([-3 if dtype in ir.INTEGERS else -0.1]).astype(dtype)
    rc.kernel_from_source("def k(x):\n    print(x[0])")[1, 1](each_dev.array(x))
    each_dev.synchronize()
    assert capsys.readouterr().out == str(x[0]) + "\n"


@rc.kernel
def count(a):
    i = kl.global_id(0)
    for k in range(a[i]):
        print(i, k)


def test_each_active_thread_prints_its_lines_once_and_in_order(each_dev, capsys):
    count.over(50)(each_dev.array(np.arange(50) % 3))
    each_dev.synchronize()
    each_dev.synchronize()
    lines = capsys.readouterr().out.splitlines()
    lines.sort(key=lambda line: int(line.split()[0]))
    assert lines == [f"{i} {k}" for i in range(50) for k in range(i % 3)]


def test_a_replay_prints_again_and_a_fault_loses_no_line(each_dev, capsys):
    step = rc.jit(lambda a, n: count.over(n)(a))
    step(each_dev.array([1]), 1)
    step(each_dev.array([2]), 2)
    with pytest.raises(rc.KernelFault):
        each_dev.synchronize()
    assert capsys.readouterr().out == "0 0\n0 0\n0 1\n"


def test_lines_beyond_the_log_are_dropped_with_a_notice(dev, capsys):
    count.over(1)(dev.array([100_000]))
    dev.synchronize()
    out, err = capsys.readouterr()
    lines = out.splitlines()
    assert lines == [f"0 {k}" for k in range(len(lines))]
    assert f"more than the {len(lines)} lines" in err
    count.over(1)(dev.array([1]))
    dev.synchronize()
    assert capsys.readouterr() == ("0 0\n", "")


def test_a_program_that_never_waits_still_prints(run_python):
    script = """
        import runtime_core as rc

        @rc.kernel
        def greet():
            print("hello")

        greet[2, 1]()
    """
    assert run_python(script, RUNTIME_CORE_DEVICE="cpu").stdout == "hello\n" * 2
