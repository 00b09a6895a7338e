import sys
from dataclasses import replace
from pathlib import Path

import pytest

import runtime_core as rc
from runtime_core_hcq.cpu import plugin
from runtime_core_hcq.cpu._target import TARGETS, find_target

HERE = Path(__file__).parent
# The vendor's example is the second implementation of the queue interface.
sys.path[:0] = [str(HERE), str(HERE.parents[2] / "examples" / "vendor")]


@pytest.fixture(scope="module", params=["default", "without masks", "mask registers"])
def cpu(request):
    """Any processor can run the code for another's features, only more slowly."""
    host = find_target(None)
    like = {"without masks": TARGETS["neon"], "mask registers": TARGETS["avx512"]}
    if request.param not in like:
        return rc.device("cpu")
    other = like[request.param]
    target = replace(host, width=other.width, needs=other.needs)
    target = replace(target, permute_intrinsic=None, splits_vectors=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugin, "find_target", lambda name: target)
        return rc.device(f"cpu:{900 + other.width}")
