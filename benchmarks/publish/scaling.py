"""The tables of docs/devices/scaling.md, which multiply out the `hosts-*` figures."""

from collections.abc import Callable, Mapping
from math import log2

from benchmarks.devices.remote.workloads import COPY_NBYTES
from benchmarks.harness import table

HOST_COUNTS = 8, 64, 512
REDUCED_NBYTES = 64e6


def blocks(medians: Mapping[str, float]) -> dict[str, str]:
    """The page's blocks, from the median that each row has measured."""
    issue, capture, hop, link = (
        medians[f"hosts-{name}"] for name in ("issue", "capture", "hop", "link")
    )
    data_s = medians["hosts-copy"] * REDUCED_NBYTES / COPY_NBYTES
    halo = [
        _cost("The client's time for each step", "`n` issues", lambda n: n * issue),
        _cost("The exchange, on all hosts at once", "1 hop", lambda n: hop),
        _cost("Capture, once", "`102 n` commands", lambda n: 102 * n * capture),
        _cost("Links, once", "`n` links", lambda n: n * link),
    ]
    tree = [
        _cost("Latency", "`2 log₂ n` hops", lambda n: 2 * log2(n) * hop),
        _cost(
            "Capture, once",
            "`2(n - 1)` copies and `n - 1` kernels",
            lambda n: 3 * (n - 1) * capture,
        ),
        _cost("Links, once", "`n - 1` links", lambda n: (n - 1) * link),
    ]
    scattered = [
        _cost(
            "Moving the data",
            "each host sends `2(n - 1)/n` of it",
            lambda n: 2 * (n - 1) / n * data_s,
        ),
        _cost(
            "Handling the messages, at most",
            "`2(n - 1)` hops on each host",
            lambda n: 2 * (n - 1) * hop,
        ),
        _cost(
            "Capture of the copies, once",
            "`2n(n - 1)` commands",
            lambda n: 2 * n * (n - 1) * capture,
        ),
        _cost("Links, once", "`n(n - 1)/2` links", lambda n: n * (n - 1) / 2 * link),
    ]
    return {
        "halo-exchange": table.for_page(halo),
        "small-all-reduce": table.for_page(tree),
        "large-all-reduce": table.for_page(scattered),
    }


def _cost(name: str, formula: str, seconds: Callable[[int], float]) -> table.Cells:
    times = {f"{n} hosts": _duration(seconds(n)) for n in HOST_COUNTS}
    return {"Cost": name, "Formula": formula, **times}


def _duration(seconds: float) -> str:
    """The time to two significant digits, as it is only an estimate."""
    if seconds < 1:
        number, unit = seconds * 1e3, "ms"
    elif seconds < 120:
        number, unit = seconds, "s"
    else:
        number, unit = seconds / 60, "minutes"
    rounded = float(f"{number:.2g}")
    return f"{rounded:g} {unit}"
