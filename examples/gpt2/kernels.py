"""The kernels of one GPT-2 decoding step."""

import math
from typing import Any

import runtime_core as rc
import runtime_core.lang as kl

# Rows that one subgroup multiplies together. Several streams keep memory busier.
ROWS = 8


@rc.kernel
def embed(x: Any, token: Any, position: Any) -> None:
    i = kl.global_id(0)
    x[i] = token[i] + position[i]


@rc.kernel
def layer_norm(out: Any, x: Any, weight: Any, bias: Any, epsilon: float) -> None:
    """Launched as one group."""
    first, stride, width = kl.local_id(0), kl.local_size(0), x.shape[0]
    total = 0.0
    for i in range(first, width, stride):
        total += x[i]
    mean = kl.group_sum(total) / width
    squares = 0.0
    for i in range(first, width, stride):
        squares += (x[i] - mean) ** 2
    scale = kl.rsqrt(kl.group_sum(squares) / width + epsilon)
    for i in range(first, width, stride):
        out[i] = (x[i] - mean) * scale * weight[i] + bias[i]


@rc.function
def gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + kl.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@rc.function
def gelu_erf(x: Any) -> Any:
    return 0.5 * x * (1 + kl.erf(x * math.sqrt(0.5)))


@rc.function
def relu(x: Any) -> Any:
    return max(x, 0)


@rc.function
def identity(x: Any) -> Any:
    return x


@rc.kernel(fast_math=True)
def linear(
    out: Any,
    x: Any,
    weight: Any,
    bias: Any,
    activation: kl.const = identity,
    residual: kl.const = False,
) -> None:
    """`activation(weight @ x + bias)`. A group is one subgroup, and does ROWS rows."""
    first, last = kl.group_id(0) * ROWS, out.shape[0] - 1
    sums = kl.local(ROWS, kl.f32)
    for r in range(ROWS):
        sums[r] = 0
    for k in range(kl.local_id(0), x.shape[0], kl.local_size(0)):
        for r in range(ROWS):
            sums[r] += weight[min(first + r, last), k] * x[k]
    for r in range(ROWS):
        total = kl.subgroup_sum(sums[r])
        row = first + r
        if kl.local_id(0) == 0 and row <= last:
            value = activation(total + bias[row])
            out[row] = out[row] + value if residual else value


@rc.kernel(fast_math=True)
def attend(out: Any, scores: Any, query: Any, past: Any, scale: float) -> None:
    """Attention over `past[position, key or value, head]`. A subgroup does one head."""
    head, lane, lanes = kl.group_id(0), kl.local_id(0), kl.local_size(0)
    length, size = past.shape[0], query.shape[1]
    top = -math.inf
    for t in range(length):
        part = 0.0
        for d in range(lane, size, lanes):
            part += query[head, d] * past[t, 0, head, d]
        score = kl.subgroup_sum(part) * scale
        top = max(top, score)
        if lane == 0:
            scores[head, t] = score
    kl.barrier()
    total = 0.0
    for t in range(lane, length, lanes):
        weight = kl.exp(scores[head, t] - top)
        scores[head, t] = weight
        total += weight
    total = kl.subgroup_sum(total)
    kl.barrier()
    for d in range(lane, size, lanes):
        mixed = 0.0
        for t in range(length):
            mixed += scores[head, t] * past[t, 1, head, d]
        out[head, d] = mixed / total


@rc.kernel
def argmax(out: Any, values: Any) -> None:
    """The first index of the largest value. Launched as one group."""
    best, where = -math.inf, 0
    for i in range(kl.local_id(0), kl.i32(values.shape[0]), kl.local_size(0)):
        if values[i] > best:
            best, where = values[i], i
    is_largest = best == kl.group_max(best)
    winner = kl.group_min(where if is_largest else values.shape[0])
    if kl.local_id(0) == 0:
        out[0] = winner
