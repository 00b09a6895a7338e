import struct
import zlib

import numpy as np
import pytest
import stand_in


@pytest.mark.parametrize("device", ["cpu", "emu", "cuda"])
def test_the_demo_agrees_with_numpy_and_draws_waves(run_example, tmp_path, device):
    args = "--steps", 2, "--device", device, "--output", "new/a.png"
    card = stand_in.environment() if device == "cuda" else {}
    output = run_example("waves.py", *args, **card).stdout
    assert output.count("of NumPy") == output.count("replayed") == 2

    png = (tmp_path / "new" / "a.png").read_bytes()
    columns, rows = struct.unpack_from(">II", png, png.index(b"IHDR") + 4)
    scanlines = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
    pixels = np.frombuffer(scanlines, np.uint8).reshape(rows, 1 + 3 * columns)
    # Waves start from a line near the left edge, at half a cell for each tick.
    red = pixels[rows // 2, 1::3]
    assert np.ptp(red[: columns // 8]) > 100
    assert np.ptp(red[columns // 2 :]) == 0
