"""Light through a double slit and a lens: 97,000 small kernels, eager and replayed.

The picture is computed from left to right. The light in one column follows from that in
the column before, in many short ticks. Each kernel is so small that Python takes longer
to launch it than the device takes to run it, and `rc.jit` removes that cost.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import runtime_core as rc
import runtime_core.lang as kl

Array = NDArray[Any]

ROWS, COLUMNS = 514, 960
TICKS = 50  # for each column
TICK = 0.025  # how far the wave moves in a tick
# float32 rounds differently on each device, and each tick builds on the last.
TOLERANCE = 1e-3


@rc.kernel
def advance(part: Any, other: Any, glass: Any, kept: Any, tick: float) -> None:
    """Move the real or the imaginary part of the wave one tick to the right."""
    y = kl.global_id(0) + 1
    change = other[y - 1] + other[y + 1] + (glass[y] - 2) * other[y]
    part[y] = kept[y] * part[y] + tick * change


@rc.kernel
def paint(pixels: Any, real: Any, imaginary: Any, glass: Any) -> None:
    """Colour one column. Bright light goes from red to white, and glass is blue."""
    y = kl.global_id(0)
    level = kl.tanh(2.2 * kl.sqrt(real[y] ** 2 + imaginary[y] ** 2))
    tint = 60 if glass[y] > 0 else 0
    pixels[y, 0] = 255 * level
    pixels[y, 1] = 250 * level**3 + 0.4 * tint * (1 - level)
    pixels[y, 2] = 230 * level**8 + (20 + tint) * (1 - level)


def step(
    wave: rc.Buffer, picture: rc.Buffer, lens: rc.Buffer, kept: rc.Buffer, x: int
) -> None:
    """Move the wave across column `x`, and paint that column."""
    real, imaginary, glass = wave[0], wave[1], lens[x]
    for _ in range(TICKS):
        advance.over(ROWS - 2)(real, imaginary, glass, kept, -TICK)
        advance.over(ROWS - 2)(imaginary, real, glass, kept, TICK)
    paint.over(ROWS)(picture[x], real, imaginary, glass)


def make_scene() -> list[Array]:
    """The wave behind the slits, the lens, and the share of light that a tick keeps."""
    x, y = np.ogrid[:COLUMNS, -ROWS // 2 : ROWS // 2]
    wave = np.zeros((2, ROWS))
    wave[0, 1:-1] = np.exp(-(((abs(y[0, 1:-1]) - 36) / 6) ** 2))
    lens = 0.5 * (abs(x - 430) < 50 * (1 - (y / 240) ** 2))
    # The top and the bottom absorb the light, which they would otherwise reflect.
    kept = 1 - 0.004 * np.clip((abs(y[0]) - 217) / 40, 0, 1) ** 2
    return [array.astype(np.float32) for array in (wave, lens, kept)]


def with_numpy(columns: int) -> tuple[Array, float]:
    """The final wave, and the seconds that it took."""
    wave, lens, kept = make_scene()
    real, imaginary = wave
    start = time.perf_counter()
    for glass in lens[:columns, 1:-1] - 2:
        for _ in range(TICKS):
            for part, other, tick in (real, imaginary, -TICK), (imaginary, real, TICK):
                change = other[:-2] + other[2:] + glass * other[1:-1]
                part[1:-1] = kept[1:-1] * part[1:-1] + tick * change
    return wave, time.perf_counter() - start


def simulate(
    run: Callable[..., None], device: rc.Device, columns: int
) -> tuple[Array, Array, float]:
    """The final wave, the picture, and the seconds that they took."""
    wave, lens, kept = map(device.array, make_scene())
    picture = device.zeros((COLUMNS, ROWS, 3), np.uint8)
    start = time.perf_counter()
    for x in range(columns):
        run(wave, picture, lens, kept, x)
    device.synchronize()
    seconds = time.perf_counter() - start
    return wave.numpy(), picture.numpy()[:columns].swapaxes(0, 1), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="such as cpu or emu; by default the best one")
    parser.add_argument("--output", type=Path, default=Path("out/waves.png"))
    parser.add_argument(
        "--columns", type=int, default=COLUMNS, help="stop after this many columns"
    )
    options = parser.parse_args()
    if not 1 <= options.columns <= COLUMNS:
        parser.error(f"--columns must be between 1 and {COLUMNS}")
    if options.output.suffix.lower() != ".png":
        parser.error("--output must end in .png")
    try:
        from PIL import Image
    except ModuleNotFoundError:
        sys.exit("error: Pillow is needed to write the picture: pip install pillow")
    device, columns = rc.device(options.device), options.columns

    simulate(step, device, 1)  # keeps compiling out of the times
    print(f"{columns * (2 * TICKS + 1):,} kernels on {device.name}")
    expected, numpy_s = with_numpy(columns)
    eager, _, eager_s = simulate(step, device, columns)
    # The first call records the step. Its time is included.
    replayed, picture, replay_s = simulate(rc.jit(step), device, columns)
    error = np.abs([eager - expected, replayed - expected]).max()
    if not error < TOLERANCE:
        sys.exit(f"error: the result differs from NumPy's by {error}")

    print(f"  NumPy           {numpy_s * 1e3:7.1f} ms")
    print(f"  eager launches  {eager_s * 1e3:7.1f} ms")
    print(f"  with rc.jit     {replay_s * 1e3:7.1f} ms")
    print(
        f"Replay is {eager_s / replay_s:.1f} times as fast as eager launches, and "
        f"{numpy_s / replay_s:.1f} times as fast as NumPy."
    )
    print(f"The largest difference from NumPy's result is {error:.1g}.")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(options.output)
    print(f"The picture is in {options.output}.")


if __name__ == "__main__":
    try:
        main()
    except (rc.Error, OSError) as error:
        sys.exit(f"error: {error}")
