import inspect

import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl
import runtime_core_emu as emu


@pytest.fixture
def device():
    return rc.device("emu")


@rc.kernel
def halve(a):
    i = kl.global_id(0)
    if a[i] > 4:
        a[i] *= 0.5


def test_a_trace_has_one_threads_ops_with_lines_and_values(device):
    with emu.trace(group=1, thread=2) as trace:
        halve[2, 4](device.array(np.arange(8), np.float32))

    first = inspect.getsourcelines(halve)[1]
    assert [(step.location.line - first, str(step)) for step in trace.steps] == [
        (2, "global_id -> 6"),
        (3, "load a 6 -> 6.0"),
        (3, "lt 4.0, 6.0 -> True"),
        (3, "if True"),
        (4, "load a 6 -> 6.0"),
        (4, "mul 6.0, 0.5 -> 3.0"),
        (4, "store a 6, 3.0"),
    ]
    assert {(s.group, s.thread) for s in trace.steps} == {((1, 0, 0), (2, 0, 0))}
    assert f"{__file__}:{first + 4}: a[i] *= 0.5" in str(trace)


@pytest.mark.parametrize(
    ("filters", "stored"),
    [
        ({}, [5, 6, 7]),
        ({"thread": 3}, [7]),
        ({"group": (0, 0)}, []),
        ({"group": 9}, []),
    ],
)
def test_a_trace_shows_only_active_threads_that_pass_its_filter(
    device, filters, stored
):
    with emu.trace(**filters) as trace:
        halve[2, 4](device.array(np.arange(8), np.float32))
    halve[2, 4](device.array(np.arange(8), np.float32))
    assert [s.operands[0] for s in trace.steps if s.op == "store"] == stored


def test_a_trace_is_bounded(device):
    with emu.trace(limit=10) as trace:
        halve[2, 4](device.zeros(8, np.float32))
    assert (len(trace.steps), trace.dropped) == (10, 8 * 4 - 10)
    assert "22 more" in str(trace)


@pytest.mark.parametrize("place", [-1, (1, 2, 3, 4), "first", 0.5])
def test_a_bad_filter_is_refused(place):
    with pytest.raises(rc.ArgumentError, match="place of a thread"):
        emu.trace(thread=place)


@pytest.fixture
def counted():
    """The counts of one line, run by two groups of 64 threads."""

    def run(line, dtype="f4"):
        kernel = rc.kernel_from_source(
            "def k(a):\n    t, i = kl.local_id(0), kl.global_id(0)\n"
            f"    tile = kl.shared((64, 33), a.dtype)\n    {line}"
        )
        with emu.count() as counts:
            kernel[2, 64](rc.device("emu?sanitize=off").zeros(9000, dtype))
        assert line in str(counts)
        (only,) = counts.lines.values()
        assert only == counts.total
        return only

    return run


def test_arithmetic_and_bytes_count_active_threads(counted):
    counts = counted("if t < 10: a[i] = a[i] * a[0] + tile[0, 0]")
    assert counts.arithmetic == 128 + 20 * 2
    assert (counts.global_nbytes, counts.shared_nbytes) == (20 * 12, 20 * 4)


@pytest.mark.parametrize(
    ("line", "splits"),
    [
        ("if t < 32: pass", 0),
        ("if t < 33: pass", 2),
        ("for k in range(t % 4): pass", 12),
    ],
)
def test_divergence_counts_the_subgroups_that_split(counted, line, splits):
    assert counted(line).divergent == splits


@pytest.mark.parametrize(
    ("index", "dtype", "extra"),
    [
        ("0, t % 32", "f4", 0),
        ("0, 0", "f4", 0),
        ("t, 0", "f4", 0),
        ("t % 32, 31 - t % 32", "f4", 31),
        ("t % 32 // 16, t % 16 * 2 + 1 - t % 32 // 16", "f4", 1),
        ("0, t % 32", "u1", 0),
        ("0, t % 32", "f8", 0),
    ],
)
def test_bank_conflicts_count_extra_passes(counted, index, dtype, extra):
    assert counted(f"tile[{index}] = 0", dtype).bank_conflicts == 4 * extra


@pytest.mark.parametrize(
    ("index", "is_scattered"),
    [("i", 0), ("i + 1", 0), ("127 - i", 0), ("0", 0), ("2 * i", 1), ("64 * i", 1)],
)
def test_uncoalesced_accesses_are_counted_for_each_subgroup(
    counted, index, is_scattered
):
    assert counted(f"a[{index}] = 0").uncoalesced == 4 * is_scattered
