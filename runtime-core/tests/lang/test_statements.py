import numpy as np
import pytest

import runtime_core as rc
import runtime_core.lang as kl

BODIES = {
    "augmented assignment": """
        x = i
        x += 3; x *= 5; x -= 1; x //= 2; x %= 11; x <<= 2; x |= 1; x ^= 6; x **= 2
        return x""",
    "a tuple swaps": """
        a, b = i, 7
        for _ in range(i % 5):
            a, b = b, a + b
        return a * 1000 + b""",
    "nested targets and chains": """
        (a, b), c = d = (i, 2), 3
        return a * b + c + d[0][1] + len(d)""",
    "elif": """
        if i < 5:
            x = 1
        elif i < 20:
            x = 2.5
        else:
            x = i
        return x""",
    "break and continue": """
        total = 0
        for k in range(i):
            if k % 3 == 0:
                continue
            if k > 20:
                break
            total += k
        return total""",
    "break leaves the inner loop only": """
        total = 0
        for a in range(4):
            for b in range(10):
                if a * b > i:
                    break
                total += 1
            total += 100
        return total""",
    "return from nested loops": """
        for a in range(7):
            for b in range(7):
                if a * b == i:
                    return a * 10 + b
        return -1""",
    "while": """
        n, steps = i + 1, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps""",
    "while True with return": """
        while True:
            i += 7
            if i % 5 == 0:
                return i""",
    "while True defines a variable": """
        while True:
            last = i
            i //= 3
            if not i:
                break
        return last""",
    "a falling range": """
        total = 0
        for k in range(i, -3, -4):
            total = total * 3 + k
        return total""",
    "the counter outlives its loop": """
        for k in range(10):
            if k * k > i:
                break
        return k""",
    "assigning the counter leaves the range alone": """
        total = 0
        for k in range(5):
            k += i
            total += k
        return total""",
    "the bound is read once": """
        n, rounds = i, 0
        for _ in range(n):
            n -= 1
            rounds += 1
        return rounds""",
    "and and or give an operand": """
        return (i % 3 and i) + 100 * (i % 4 or 9)""",
    "chained comparisons": """
        return (3 < i <= 10 != i) + 2 * (not 5 <= i < 40)""",
    "membership": """
        return (i in (1, 5, 8)) + 2 * (i not in (5, 6))""",
    "built-ins": """
        q, r = divmod(i - 20, 7)
        return max(q, r, 2) + min((i, 9)) + abs(q) + int(i / 2) + float(r) + bool(q)""",
    "round ties to even": """
        return round(i / 2)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_control_flow_is_pythons(like_python, name):
    like_python(BODIES[name])


def test_helpers_take_keywords_and_defaults_and_return_tuples(like_python):
    like_python(
        """
        low, high = order(i, b=20)
        return low * 100 + high + order(i)[1]""",
        """
        @rc.function
        def order(a, b=7):
            if a < b:
                return a, b
            return b, a
        """,
    )


@rc.function
def sum_of(row):
    total = 0.0
    for k in range(len(row)):
        total += row[k]
    return total


def test_a_helper_takes_part_of_an_array(each_dev):
    @rc.kernel
    def row_sums(out, x):
        out[kl.global_id(0)] = sum_of(x[kl.global_id(0)])

    x = np.arange(60, dtype=np.float32).reshape(20, 3)
    out = each_dev.empty(20, np.float32)
    row_sums.over(20)(out, each_dev.array(x))
    np.testing.assert_array_equal(out.numpy(), x.sum(axis=1))


def test_a_helper_also_runs_as_python():
    assert sum_of([1, 2, 4]) == 7


def test_and_does_not_evaluate_its_second_operand(each_dev):
    @rc.kernel
    def positive(out, x):
        i = kl.global_id(0)
        out[i] = i < len(x) and x[i] > 0

    out = each_dev.empty(5, bool)
    positive.over(5)(out, each_dev.array([1, -1, 2]))
    assert out.numpy().tolist() == [True, False, True, False, False]


@pytest.mark.parametrize(
    "bounds",
    [
        (2**31 - 6, 2**31 - 1, 4),
        (-(2**31) + 5, -(2**31), -3),
        (-(2**31), 2**31 - 1, 2**31 - 1),
        (2**31 - 1, -(2**31), -(2**31)),
        (5, 5, 1),
        (5, 9, -1),
    ],
)
def test_range_is_exact_at_the_limits_of_its_type(each_dev, bounds):
    @rc.kernel
    def visit(out, start, stop, step):
        for k in range(start, stop, step):
            out[0] += 1
            out[out[0]] = k

    out = each_dev.zeros(5, np.int32)
    visit[1, 1](out, *bounds)
    count, *visited = out.numpy().tolist()
    assert visited[:count] == list(range(*bounds))


def test_an_array_knows_its_shape_size_and_dtype(each_dev):
    @rc.kernel
    def describe(out, a):
        out[0], out[1], out[2] = a.shape
        out[3], out[4], out[5] = a.size, a.ndim, a.dtype.itemsize
        out[6], out[7] = a.shape[-1], a[0].size

    out = each_dev.empty(8, np.int64)
    describe[1, 1](out, each_dev.zeros((2, 3, 5), np.int16))
    assert out.numpy().tolist() == [2, 3, 5, 30, 3, 2, 5, 15]


def test_a_buffer_of_no_axes_takes_the_empty_index(each_dev):
    @rc.kernel
    def double(a):
        a[()] *= 2

    a = each_dev.array(np.int32(21))
    double[1, 1](a)
    assert a.numpy() == 42


@pytest.mark.parametrize("shape", [(37,), (5, 19), (3, 4, 17), (2, 1, 1)])
def test_over_runs_one_thread_for_each_element(each_dev, shape):
    @rc.kernel
    def count(out):
        kl.atomic_add(out, (kl.global_id(0), kl.global_id(1), kl.global_id(2)), 1)

    out = each_dev.zeros((*shape, 1, 1)[:3], np.int32)
    count.over(shape)(out)
    assert (out.numpy() == 1).all()


@pytest.mark.parametrize("block", [(4, 3, 2), (16, 2, 1), (1, 1, 5), (33, 1, 2)])
def test_positions_follow_the_grid_and_block(each_dev, block):
    @rc.kernel
    def locate(out):
        own = out[kl.global_id(0), kl.global_id(1), kl.global_id(2)]
        own[0], own[1], own[2] = kl.local_id(0), kl.local_id(1), kl.local_id(2)
        own[3], own[4], own[5] = kl.group_id(0), kl.group_id(1), kl.group_id(2)
        own[6], own[7], own[8] = kl.lane_id(), kl.subgroup_id(), kl.subgroup_size()
        own[9], own[10] = kl.num_groups(1), kl.local_size(2)

    grid, width = (2, 3, 2), each_dev.capabilities.subgroup_size
    shape = tuple(np.multiply(grid, block))
    out = each_dev.empty((*shape, 11), np.int32)
    locate[grid, block](out)

    groups, (x, y, z) = np.divmod(np.indices(shape), np.reshape(block, (3, 1, 1, 1)))
    subgroup, lane = np.divmod(x + block[0] * (y + block[1] * z), width)
    fields = np.broadcast_arrays(x, y, z, *groups, lane, subgroup, width, 3, block[2])
    np.testing.assert_array_equal(out.numpy(), np.stack(fields, axis=-1))
