"""The rows of the `cuda` device. All but the first need a card."""

from benchmarks import cuda_workloads
from benchmarks.rows import Contender, Row, in_our_venv, ours
from benchmarks.workloads import CHAIN_LENGTH

LAUNCH_ROW = Row(
    name="cuda-launch",
    title="cuda: host time of a launch",
    unit="us",
    to_unit=lambda seconds: seconds * 1e6,
    ours=ours("ours_cuda:launch"),
    peers=(in_our_venv("cuLaunchKernel", "with_bindings:launch"),),
    speedup=1 / 3,
)

CARD_ROWS = (
    Row(
        name="cuda-eager",
        title="cuda: eager launch",
        unit="us",
        to_unit=lambda seconds: seconds / CHAIN_LENGTH * 1e6,
        ours=ours("ours_cuda:eager"),
        peers=(
            Contender("CuPy", "with_cupy:eager"),
            Contender("torch", "with_torch_cuda:eager"),
        ),
    ),
    Row(
        name="cuda-replay",
        title=f"cuda: replay of {CHAIN_LENGTH:,} tiny kernels",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_cuda:replay"),
        peers=(
            Contender("CuPy", "with_cupy:replay"),
            Contender("torch", "with_torch_cuda:replay"),
        ),
    ),
    Row(
        name="cuda-table",
        title="cuda: the same, issuing it with a new buffer",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_cuda:issue_with_table"),
        peers=(in_our_venv("Updating each node", "ours_cuda:issue_with_updates"),),
    ),
    Row(
        name="cuda-saxpy",
        title="cuda: saxpy",
        unit="GB/s",
        to_unit=lambda seconds: 12 * cuda_workloads.SAXPY_LENGTH / seconds / 1e9,
        ours=ours("ours_cuda:saxpy"),
        peers=(Contender("torch", "with_torch_cuda:saxpy"),),
    ),
    Row(
        name="cuda-softmax",
        title="cuda: row softmax",
        unit="us",
        to_unit=lambda seconds: seconds * 1e6,
        ours=ours("ours_cuda:softmax"),
        peers=(Contender("torch", "with_torch_cuda:softmax"),),
    ),
    Row(
        name="cuda-matmul",
        title="cuda: tensor-core matmul",
        unit="TFLOP/s",
        to_unit=lambda seconds: 2 * cuda_workloads.MATMUL_SIDE**3 / seconds / 1e12,
        ours=ours("ours_cuda:matmul"),
        peers=(Contender("torch", "with_torch_cuda:matmul"),),
    ),
)
