"""A rank's columns, cut into tiles that each fit the processor's cache."""

import numpy as np

from eigenstream.network.node import Array

#: Numbers in one tile of a block.
TILE_SIZE = 1 << 16


class Tiles:
    """Lays (rows, width) out as (n_tiles, rows, tile_width), with zeros after the last column."""

    def __init__(self, width: int, block_size: int) -> None:
        self.width = width
        self.count = max(1, -(-width * block_size // TILE_SIZE))
        self.tile_width = max(1, -(-width // self.count))

    def zeros(self, n_rows: int, dtype: np.dtype) -> Array:
        return np.zeros((self.count, n_rows, self.tile_width), dtype)

    def split(self, rows: Array) -> Array:
        padded = np.pad(rows, ((0, 0), (0, self.count * self.tile_width - self.width)))
        return padded.reshape(len(rows), self.count, -1).swapaxes(0, 1).copy()

    def join(self, tiled: Array) -> Array:
        return np.hstack(list(tiled))[:, : self.width]
