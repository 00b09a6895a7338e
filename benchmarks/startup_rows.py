"""The rows that time a process from its start to its first result."""

from benchmarks.rows import Contender, Row, in_our_venv, ours

PEERS = {"numba": "numba", "tinygrad": "tinygrad", "Warp": "warp", "PoCL": "pocl"}


def one_kernel(state: str, *labels: str) -> Row:
    return Row(
        name=f"start-{state}",
        title=f"Start to first result, {state} cache",
        unit="ms",
        to_unit=lambda seconds: seconds * 1e3,
        ours=ours(f"ours_start:start:{state}"),
        peers=tuple(
            Contender(label, f"with_{PEERS[label]}_start:start:{state}")
            for label in labels
        ),
    )


SAVED_GPT2 = Row(
    name="saved-gpt2",
    title="Saved GPT-2: start to first token",
    unit="ms",
    to_unit=lambda seconds: seconds * 1e3,
    ours=ours("ours_start:loaded_gpt2"),
    peers=(in_our_venv("Built, with no cache", "ours_start:built_gpt2"),),
    speedup=2,
    enough_s=1,
)

STARTUP_ROWS = (one_kernel("warm", *PEERS), one_kernel("cold", "numba"), SAVED_GPT2)
