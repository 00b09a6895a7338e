import runtime_core as rc
import runtime_core.lang as kl


@rc.kernel
def count(a):
    i = kl.global_id(0)
    for k in range(a[i]):
        print(i, k)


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
