"""Three jitted steps over several devices, each compared with one device's result."""

import argparse
import sys
from typing import Any

import numpy as np
import waves
from numpy.typing import NDArray

import runtime_core as rc
import runtime_core.lang as kl


@rc.kernel
def accumulate(total: Any, part: Any) -> None:
    total[kl.global_id(0)] += part[kl.global_id(0)]


@rc.jit
def all_reduce(x: rc.Sharded) -> None:
    """Each part has a row for each device, and becomes the sum of all the parts.

    Each row goes once around the ring to be summed, and once more to be shared.
    """
    parts, count = x.parts, len(x.parts)
    for turn in range(2 * (count - 1)):
        for i, part in enumerate(parts):
            row, neighbour = (i - turn) % count, parts[(i + 1) % count]
            if turn < count - 1:
                arrived = part[row].to(neighbour.device)
                accumulate.over(arrived.shape)(neighbour[row], arrived)
            else:
                neighbour[row].copy_from(part[row])


@rc.jit
def all_to_all(x: rc.Sharded) -> rc.Sharded:
    """Row `j` of part `i` becomes row `i` of part `j`."""
    out = x.empty_like()
    for i, source in enumerate(x.parts):
        for j, target in enumerate(out.parts):
            target[i].copy_from(source[j])
    return out


@rc.jit
def split_step(
    before: rc.Sharded, now: rc.Sharded, medium: rc.Sharded, tick: int
) -> None:
    """The demo's step on strips, whose first and last rows repeat their neighbours'."""
    inside = (now.parts[0].shape[0] - 2, now.shape[1] - 2)
    for i in range(waves.TICKS_PER_STEP):
        waves.advance.over(inside)(before, now, medium, (tick + i) * waves.FREQUENCY)
        for upper, lower in zip(before.parts, before.parts[1:], strict=False):
            upper[-1].copy_from(lower[1])
            lower[0].copy_from(upper[-2])
        before, now = now, before


def strips(array: NDArray[Any], devices: list[rc.Device]) -> rc.Sharded:
    """Equal strips along the last axis but one, with a row of halo on each side."""
    rows = (array.shape[-2] - 2) // len(devices)
    parts = (
        device.array(array[..., i * rows : (i + 1) * rows + 2, :])
        for i, device in enumerate(devices)
    )
    return rc.Sharded(parts, axis=-2)


def simulate(
    devices: list[rc.Device], medium: NDArray[Any], steps: int
) -> NDArray[Any]:
    still = np.zeros_like(medium[0])
    before, now, parts = (strips(array, devices) for array in (still, still, medium))
    for i in range(steps):
        split_step(before, now, parts, i * waves.TICKS_PER_STEP)
    return np.concatenate([part.numpy()[1:-1] for part in now.parts])


def report(name: str, actual: NDArray[Any], expected: NDArray[Any]) -> None:
    if not (expected.any() and np.array_equal(actual, expected)):
        sys.exit(f"{name} differs from the result on one device")
    print(f"{name}: equal to the result on one device")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = [f"cpu:{i}" for i in range(4)]
    parser.add_argument("devices", nargs="*", default=default, metavar="DEVICE")
    devices = [rc.device(spec) for spec in parser.parse_args().devices]
    count = len(devices)

    values = np.random.default_rng(0).integers(1, 99, (count, count, 1000), np.int32)
    x = rc.split(values.reshape(-1, 1000), devices)
    report("all-to-all", all_to_all(x).numpy(), np.concatenate(values.swapaxes(0, 1)))
    all_reduce(x)
    report("ring all-reduce", x.numpy(), np.tile(values.sum(axis=0), (count, 1)))
    medium = waves.make_medium(16 * count + 2, 96)
    report("waves", simulate(devices, medium, 6), simulate(devices[:1], medium, 6))


if __name__ == "__main__":
    try:
        main()
    except rc.Error as error:
        sys.exit(f"error: {error}")
