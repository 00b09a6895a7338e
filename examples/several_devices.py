"""Three jitted steps over several devices, each compared with one device's result."""

import argparse
import itertools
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
    """Replace each part with the sum of all the parts.

    A part has a row for each device. Each row goes once around the ring of devices to
    be summed, and once more so that every device gets the sum.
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
def split_ticks(
    real: rc.Sharded, imaginary: rc.Sharded, glass: rc.Sharded, kept: rc.Sharded
) -> None:
    """Ten ticks of the demo, with a strip of the wave on each device.

    The first and last cell of a strip are its *halo*: copies of the neighbours' edges,
    which have to be refreshed after each kernel.
    """
    inside = len(real.parts[0]) - 2
    half_ticks = [(real, imaginary, -waves.TICK), (imaginary, real, waves.TICK)]
    for wave, other, tick in 10 * half_ticks:
        waves.advance.over(inside)(wave, other, glass, kept, tick)
        for upper, lower in itertools.pairwise(wave.parts):
            upper[-1:].copy_from(lower[1:2])
            lower[:1].copy_from(upper[-2:-1])


def strips(array: NDArray[Any], devices: list[rc.Device]) -> rc.Sharded:
    """Equal strips of the array, each with a cell of halo on both sides."""
    length = (len(array) - 2) // len(devices)
    return rc.Sharded(
        device.array(array[i * length : (i + 1) * length + 2])
        for i, device in enumerate(devices)
    )


def simulate(devices: list[rc.Device], scene: NDArray[Any]) -> NDArray[Any]:
    real, imaginary, glass, kept = (strips(array, devices) for array in scene)
    for _ in range(6):
        split_ticks(real, imaginary, glass, kept)
    return np.concatenate([part.numpy()[1:-1] for part in real.parts])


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
    scene = np.random.default_rng(1).random((4, 16 * count + 2), np.float32)
    scene[-1] = 1  # nothing absorbs the light
    report("waves", simulate(devices, scene), simulate(devices[:1], scene))


if __name__ == "__main__":
    try:
        main()
    except rc.Error as error:
        sys.exit(f"error: {error}")
