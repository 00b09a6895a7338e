"""The rows for the `cuda` device. Those in `CARD_ROWS` need a card."""

from benchmarks.devices.cuda.workloads import MATMUL_SIDE, SAXPY_LENGTH
from benchmarks.dispatch.rows import US_FOR_EACH_LAUNCH
from benchmarks.dispatch.workloads import CHAIN_LENGTH
from benchmarks.harness.rows import US, Contender, Row, ours, rate

ROWS = (
    Row(
        name="cuda-launch",
        title="cuda: host time of a launch",
        unit=US,
        ours=ours("devices.cuda.ours:launch"),
        peers=(ours("devices.cuda.with_bindings:launch", "cuLaunchKernel"),),
        slowdown=3,
    ),
)

CARD_ROWS = (
    Row(
        name="cuda-eager",
        title="cuda: eager launch",
        unit=US_FOR_EACH_LAUNCH,
        ours=ours("devices.cuda.ours:eager"),
        peers=(
            Contender("CuPy", "devices.cuda.with_cupy:eager"),
            Contender("torch", "devices.cuda.with_torch:eager"),
        ),
    ),
    Row(
        name="cuda-replay",
        title=f"cuda: replay of {CHAIN_LENGTH:,} tiny kernels",
        unit=US,
        ours=ours("devices.cuda.ours:replay"),
        peers=(
            Contender("CuPy", "devices.cuda.with_cupy:replay"),
            Contender("torch", "devices.cuda.with_torch:replay"),
        ),
    ),
    Row(
        name="cuda-table",
        title="cuda: host time of that replay, with a new buffer",
        unit=US,
        ours=ours("devices.cuda.ours:issue_with_table"),
        peers=(ours("devices.cuda.ours:issue_with_updates", "Updating each node"),),
    ),
    Row(
        name="cuda-saxpy",
        title="cuda: saxpy",
        unit=rate("GB/s", 12 * SAXPY_LENGTH / 1e9),
        ours=ours("devices.cuda.ours:saxpy"),
        peers=(Contender("torch", "devices.cuda.with_torch:saxpy"),),
    ),
    Row(
        name="cuda-softmax",
        title="cuda: row softmax",
        unit=US,
        ours=ours("devices.cuda.ours:softmax"),
        peers=(Contender("torch", "devices.cuda.with_torch:softmax"),),
    ),
    Row(
        name="cuda-matmul",
        title="cuda: tensor-core matmul",
        unit=rate("TFLOP/s", 2 * MATMUL_SIDE**3 / 1e12),
        ours=ours("devices.cuda.ours:matmul"),
        peers=(Contender("torch", "devices.cuda.with_torch:matmul"),),
    ),
)
