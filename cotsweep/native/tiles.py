"""What the kernels over `products.h` share: their build for this processor, and their layout."""

import ctypes
import functools
import math

from torch import Tensor
from torch.nn import functional

from cotsweep.native.build import library
from cotsweep.system.machine import tile_products

SIDE = 32  # of a tile


@functools.cache
def tile_library(name: str) -> ctypes.CDLL | None:
    """`name`.cpp with this processor's best bf16 product; None if it has none."""
    for product in tile_products():
        kernels = library(name, **product.constants)
        # An old compiler or Linux may refuse AMX, and then the next product serves.
        if not product.constants["AMX"] or (kernels is not None and kernels.enable_tiles()):
            return kernels
    return None


def padded(size: int) -> int:
    return math.ceil(size / SIDE) * SIDE


def to_tiles(matrices: Tensor) -> Tensor:
    """[count, rows, columns] to [count, rows / SIDE, columns / SIDE, SIDE, SIDE], zero-padded."""
    count, rows, columns = matrices.shape
    whole = functional.pad(matrices, (0, -columns % SIDE, 0, -rows % SIDE))
    return whole.reshape(count, padded(rows) // SIDE, SIDE, -1, SIDE).transpose(2, 3).contiguous()


def from_tiles(tiles: Tensor, rows: int, columns: int) -> Tensor:
    return tiles.transpose(2, 3).flatten(3).flatten(1, 2)[:, :rows, :columns].contiguous()
