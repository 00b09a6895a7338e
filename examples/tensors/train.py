"""Train a small network to tell three spirals apart, and compare it with NumPy."""

import argparse
import sys
from typing import Any

import numpy as np
from compiler import realize
from numpy.typing import NDArray
from tensor import Tensor, gradients

import runtime_core as rc

CLASSES, HIDDEN, RATE = 3, 16, 0.5
# The two sides add in different orders, and each step builds on the last.
TOLERANCE = 1e-3

Array = NDArray[Any]


def step(weights: list[rc.Buffer], x: rc.Buffer, labels: rc.Buffer) -> list[rc.Buffer]:
    """The loss, and then the weights after one step of gradient descent."""
    w1, b1, w2, b2 = parameters = [Tensor.of(buffer) for buffer in weights]
    scores = (Tensor.of(x) @ w1 + b1).tanh() @ w2 + b2
    scores -= scores.max(1)
    loss = (scores.exp().sum(1).log() - (scores * Tensor.of(labels)).sum(1)).mean()
    slopes = gradients(loss, parameters)
    updated = [p - slope * RATE for p, slope in zip(parameters, slopes, strict=True)]
    return realize(loss, *updated, device=x.device)


def numpy_step(weights: list[Array], x: Array, labels: Array) -> list[Array]:
    """The same step in NumPy, with the gradients written out as formulas."""
    w1, b1, w2, b2 = weights
    hidden = np.tanh(x @ w1 + b1)
    odds = np.exp(hidden @ w2 + b2)
    chances = odds / odds.sum(1, keepdims=True)
    outer = (chances - labels) / len(x)
    inner = outer @ w2.T * (1 - hidden**2)
    slopes = x.T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)
    loss = -np.log(chances[labels == 1]).mean()
    return [loss, *(w - RATE * s for w, s in zip(weights, slopes, strict=True))]


def spirals(count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Return the points, and their classes as one-hot rows."""
    classes, radius = np.arange(count) % CLASSES, np.linspace(0.2, 2, count)
    angle = 2 * np.pi * classes / CLASSES + 2 * radius + random.normal(0, 0.15, count)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return points, np.eye(CLASSES)[classes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default, the best one")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--points", type=int, default=150)
    parser.add_argument("--eager", action="store_true", help="schedule each step anew")
    args = parser.parse_args()
    if args.steps < 1 or args.points < 1:
        parser.error("--steps and --points must be at least 1")

    dev, random = rc.device(args.device), np.random.default_rng(0)
    data = spirals(args.points, random)
    shapes = (2, HIDDEN), (HIDDEN,), (HIDDEN, CLASSES), (CLASSES,)
    expected = [random.normal(0, 0.5, shape) for shape in shapes]
    x, labels, *weights = (dev.array(a, np.float32) for a in (*data, *expected))
    run = step if args.eager else rc.jit(step)

    print(f"step  loss on {dev.name}  loss in NumPy")
    for i in range(args.steps):
        loss, *weights = run(weights, x, labels)
        expected_loss, *expected = numpy_step(expected, *data)
        if i % rc.cdiv(args.steps, 6) == 0 or i == args.steps - 1:
            print(f"{i:4}  {loss.numpy():{8 + len(dev.name)}.5f}{expected_loss:15.5f}")
    pairs = zip(weights, expected, strict=True)
    error = np.max([np.abs(ours.numpy() - theirs).max() for ours, theirs in pairs])
    print(f"the weights are within {error:.1e} of NumPy's")
    if not error <= TOLERANCE:
        sys.exit(f"error: that is more than the tolerance of {TOLERANCE}")


if __name__ == "__main__":
    try:
        main()
    except rc.Error as error:
        sys.exit(f"error: {error}")
