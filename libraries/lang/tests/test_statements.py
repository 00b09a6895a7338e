import runtime_core as rc


@rc.function
def sum_of(row):
    total = 0.0
    for k in range(len(row)):
        total += row[k]
    return total


def test_a_helper_also_runs_as_python():
    assert sum_of([1, 2, 4]) == 7
