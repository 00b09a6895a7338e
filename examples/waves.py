"""Waves through a double slit and a lens: checked against NumPy, drawn and timed."""

import argparse
import statistics
import struct
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import runtime_core as rc
import runtime_core.lang as kl

Field = NDArray[np.float32]

TICKS_PER_STEP = 20
FREQUENCY = 0.22  # radians a tick


@rc.kernel
def advance(before: Any, now: Any, medium: Any, phase: float) -> None:
    """One tick of the damped wave equation. The result replaces `before`."""
    y, x = kl.global_id(0) + 1, kl.global_id(1) + 1
    stiffness, damping, source = medium[0, y, x], medium[1, y, x], medium[2, y, x]
    here = now[y, x]
    curvature = now[y - 1, x] + now[y + 1, x] + now[y, x - 1] + now[y, x + 1] - 4 * here
    height = here + (1 - damping) * (here - before[y, x]) + stiffness * curvature
    if source != 0:
        height += source * kl.sin(phase)
    before[y, x] = height


@rc.kernel
def paint(image: Any, height: Any, medium: Any) -> None:
    """Crests in orange, troughs in blue, glass tinted and walls grey."""
    y, x = kl.global_id(0), kl.global_id(1)
    level = kl.tanh(2.5 * height[y, x])
    crest, trough, glass = max(level, 0), max(-level, 0), 140 * (0.25 - medium[0, y, x])
    colour = (
        12 + 243 * crest,
        14 + 150 * crest + 130 * trough + glass,
        28 + 227 * trough,
    )
    red, green, blue = (200, 200, 205) if medium[0, y, x] == 0 else colour
    image[y, x, 0], image[y, x, 1], image[y, x, 2] = red, green, blue + glass


def step(before: rc.Buffer, now: rc.Buffer, medium: rc.Buffer, tick: int) -> None:
    inside = (now.shape[0] - 2, now.shape[1] - 2)
    for i in range(TICKS_PER_STEP):
        advance.over(inside)(before, now, medium, (tick + i) * FREQUENCY)
        before, now = now, before


def make_medium(rows: int, columns: int) -> Field:
    """Stiffness (0 in walls), damping and the source's strength, for each cell."""
    y, x = np.mgrid[:rows, :columns] / rows
    stiffness = np.full((rows, columns), 0.25)
    stiffness[np.hypot(x - 0.95, y - 0.5) < 0.2] = 0.125
    stiffness[(abs(x - 0.35) < 0.008) & (abs(abs(y - 0.5) - 0.07) > 0.018)] = 0
    to_edge = np.minimum(np.minimum(x, columns / rows - x), np.minimum(y, 1 - y))
    damping = 0.25 * np.clip(1 - to_edge / 0.08, 0, 1) ** 2
    source = np.zeros((rows, columns))
    source[:, rows // 10] = 0.15
    return np.array([stiffness, damping, source], np.float32)


def with_numpy(medium: Field, ticks: int) -> Field:
    before, now = np.zeros((2, *medium.shape[1:]), np.float32)
    stiffness, damping, source = medium[:, 1:-1, 1:-1]
    for tick in range(ticks):
        here = now[1:-1, 1:-1]
        around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        height = here + (1 - damping) * (here - before[1:-1, 1:-1])
        height += stiffness * (around - 4 * here)
        before[1:-1, 1:-1] = height + source * np.sin(np.float32(tick * FREQUENCY))
        before, now = now, before
    return np.asarray(now)


def simulate(
    run: Callable[..., None], medium: rc.Buffer, steps: int
) -> tuple[rc.Buffer, float]:
    """The final heights, and the median seconds for a tick."""
    device = medium.device
    before, now = (device.zeros(medium.shape[1:], np.float32) for _ in range(2))
    times = []
    for i in range(steps):
        start = time.perf_counter()
        run(before, now, medium, i * TICKS_PER_STEP)
        device.synchronize()
        times.append(time.perf_counter() - start)
    return now, statistics.median(times) / TICKS_PER_STEP


def write_png(path: Path, pixels: NDArray[np.uint8]) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", rows)
        + chunk(b"IEND", b"")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="a spec such as cpu; by default the best")
    parser.add_argument("--output", type=Path, default=Path("out/waves.png"))
    parser.add_argument("--steps", type=int, default=90, help="of 20 ticks each")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    device, replayed = rc.device(options.device), rc.jit(step)

    print(f"{options.steps * TICKS_PER_STEP} ticks on {device.name}, in us for each:")
    # Launches dominate on the small grid, and arithmetic on the large one.
    for rows, columns in [(18, 34), (400, 640)]:
        host = make_medium(rows, columns)
        medium = device.array(host)
        expected = with_numpy(host, options.steps * TICKS_PER_STEP)
        eager, eager_s = simulate(step, medium, options.steps)
        heights, replay_s = simulate(replayed, medium, options.steps)
        error = np.max(
            [abs(field.numpy() - expected).max() for field in (eager, heights)]
        )
        if not error < 1e-3:
            sys.exit(f"the result differs from NumPy's by {error}")
        print(
            f"  {columns:3} x {rows:3}: eager {eager_s * 1e6:6.1f}, replayed "
            f"{replay_s * 1e6:6.1f} ({eager_s / replay_s:.1f} times as fast); "
            f"within {error:.0e} of NumPy"
        )
    image = device.empty((rows, columns, 3), np.uint8)
    paint.over((rows, columns))(image, heights, medium)
    write_png(options.output, image.numpy())
    print(f"wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except (rc.Error, OSError) as error:
        sys.exit(f"error: {error}")
