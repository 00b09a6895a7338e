import pytest

import runtime_core as rc


@pytest.fixture(params=["eager", "replayed"])
def way(request):
    """Wraps a function that runs a schedule."""
    return rc.jit if request.param == "replayed" else lambda function: function
