"""saxpy and softmax in PyTorch, on every core."""

import torch

from benchmarks.harness.measurement import (
    Measurement,
)
from benchmarks.kernels import workloads
from benchmarks.kernels.workloads import IN_PLACE_LENGTH

torch.set_grad_enabled(False)


def version() -> str:
    return str(torch.__version__)


def saxpy() -> Measurement:
    # The memory comes from NumPy, which asks for huge pages. torch would not.
    x, y = map(torch.from_numpy, workloads.saxpy_inputs(IN_PLACE_LENGTH))
    return workloads.measure_saxpy_in_place(lambda: y.add_(x, alpha=2), y.numpy)


def softmax() -> Measurement:
    scores = workloads.softmax_input()
    x, out = torch.from_numpy(scores), torch.from_numpy(scores.copy())
    return workloads.measure_softmax(lambda: torch.softmax(x, 1, out=out), out.numpy)
