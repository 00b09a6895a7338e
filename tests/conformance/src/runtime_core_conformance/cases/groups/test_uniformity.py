"""The conditions under which a barrier or a collective is allowed."""

import textwrap

import numpy as np
import pytest

import runtime_core as rc
from runtime_core_conformance.cases.support import (
    items,
    rule,
)

# Each is 3 in every thread, given that `a` holds threes, in a block of 64 by 1.
IN_THE_GROUP = {
    "argument": "n",
    "shape": "len(a) - 61",
    "group": "kl.group_id(0) + kl.num_groups(0) + 2",
    "flat dimension": "kl.local_id(1) + 3",
    "load": "a[n + 1] * 2 - 3",
    "collective": "kl.group_min(a[t])",
}
IN_THE_SUBGROUP = {
    "subgroup": "min(kl.subgroup_id() + 3, 3)",
    "reduction": "kl.subgroup_max(a[t])",
    "shuffle": "kl.shuffle(a[t], n)",
}
DIVERGENT = {
    "position": "if t: kl.barrier()",
    "load": "if a[t]: kl.barrier()",
    "atomic": "if kl.atomic_add(a, 0, 0): kl.barrier()",
    "local array": "own = kl.local(1, kl.i32)\nown[0] = t\nif own[0]: kl.barrier()",
    "assignment": "y = 0\nif t: y = 1\nif y: kl.barrier()",
    "bound": "for k in range(t): kl.barrier()",
    "return": "if t: return\nkl.barrier()",
    "break": "for k in range(3):\n    kl.barrier()\n    if t: break",
    "continue": "for k in range(3):\n    if t: continue\n    kl.barrier()",
    "group collective": "if t: out[t] = kl.group_sum(t)",
    "subgroup collective": "if t: out[t] = kl.subgroup_sum(t)",
}


def launch(mem, body):
    text = "def k(out, a, n):\n    t = kl.local_id(0)\n" + textwrap.indent(body, "    ")
    out = mem.zeros(64, np.int32)
    rc.kernel_from_source(text)[1, 64](out, mem.array([3] * 64, np.int32), 3)
    return items(out)


@rule("uniform", "group-uniform", "uniform-operands")
@pytest.mark.parametrize("name", IN_THE_GROUP)
def test_a_uniform_value_can_bound_a_loop_of_group_collectives(mem, name):
    body = f"for k in range({IN_THE_GROUP[name]}): out[t] += kl.group_sum(k)"
    assert launch(mem, body) == [3 * 64] * 64


@rule("subgroup-uniform")
@pytest.mark.parametrize("name", IN_THE_SUBGROUP)
def test_a_subgroups_value_can_bound_a_loop_of_its_collectives(dev, mem, name):
    body = f"for k in range({IN_THE_SUBGROUP[name]}): out[t] += kl.subgroup_sum(k)"
    assert launch(mem, body) == [3 * min(dev.capabilities.subgroup_size, 64)] * 64


@rule("never-uniform", "conditional-assignment", "convergence")
@pytest.mark.parametrize("name", DIVERGENT)
def test_a_meeting_that_some_threads_could_miss_is_refused(mem, name):
    with pytest.raises(rc.CompileError, match="only some threads"):
        launch(mem, DIVERGENT[name])
