"""The tiled matmul in Warp's tile API, on its CPU device."""

import warp as wp

from benchmarks.harness.measurement import Measurement
from benchmarks.kernels import workloads
from benchmarks.kernels.workloads import SIDE, TILE

wp.set_module_options({"enable_backward": False})
CPU = wp.get_device("cpu")


def version() -> str:
    return str(wp.__version__)


@wp.kernel
def tiled_product(
    c: wp.array2d[wp.float32], a: wp.array2d[wp.float32], b: wp.array2d[wp.float32]
) -> None:
    tile_row, tile_column = wp.tid()
    row = tile_row * TILE
    column = tile_column * TILE
    total = wp.tile_zeros(shape=(TILE, TILE), dtype=wp.float32)
    for start in range(0, SIDE, TILE):
        a_tile = wp.tile_load(a, shape=(TILE, TILE), offset=(row, start))
        b_tile = wp.tile_load(b, shape=(TILE, TILE), offset=(start, column))
        wp.tile_matmul(a_tile, b_tile, total)
    wp.tile_store(c, total, offset=(row, column))


def matmul() -> Measurement:
    a, b = (wp.array(matrix, device=CPU) for matrix in workloads.matmul_inputs())
    c = wp.zeros_like(a)
    tiles = (SIDE // TILE, SIDE // TILE)

    def run() -> None:
        wp.launch_tiled(
            tiled_product, dim=tiles, inputs=[c, a, b], block_dim=64, device=CPU
        )

    return workloads.measure_matmul(run, c.numpy)
