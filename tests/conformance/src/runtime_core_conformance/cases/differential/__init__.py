"""Random kernels and steps, against a reference."""

import os


def seeds(count):
    """The first `count` seeds, or as many as $RUNTIME_CORE_CONFORMANCE_SEEDS says."""
    return range(int(os.environ.get("RUNTIME_CORE_CONFORMANCE_SEEDS") or count))
