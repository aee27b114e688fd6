"""One rank's columns on their way through a rule: each block is summed while the next arrives."""

from copy import deepcopy

import numpy as np

from eigenstream.cluster.ranks import Ranks
from eigenstream.cluster.sketch import Sketch
from eigenstream.network.checks import check_readings
from eigenstream.network.node import Array, Centring, Nodes

#: Columns are prepared in tiles of this many numbers, which stay in the processor's cache.
TILE_SIZE = 1 << 16


class Channels:
    """The running mean and scatter of some columns, which centre and scale their blocks."""

    def __init__(self, width: int, dtype: np.dtype, center: bool, standardize: bool) -> None:
        self.centring = Centring(width, dtype)
        self.center, self.standardize = center, standardize
        self.scatter = np.zeros(width)
        self.weight = 0.0

    @property
    def scale(self) -> Array:
        """The deviation when standardizing, and otherwise, or for a constant channel, 1."""
        varies = self.standardize & (self.scatter > 0)
        return np.sqrt(np.where(varies, self.scatter / self.weight, 1))

    def prepare(self, tile: Array, retention: float) -> None:
        if self.center:
            self.centring.remove(tile, retention)
        self.weight = retention * self.weight + len(tile)
        self.scatter *= retention
        self.scatter += np.einsum("ij,ij->j", tile, tile.conj()).real
        if self.standardize:
            tile /= self.scale


class Learner(Nodes):
    """The nodes' rule, and the energy of the samples under the weights that it gives them."""

    energy = 0.0

    def learn(
        self, block: Array, total: Array, retention: float = 1.0, heard: Array | None = None
    ) -> None:
        super().learn(block, total, retention, heard)
        self.energy = self.retained.item() * self.energy + np.vdot(block, block).real


class Pipeline:
    """Gathers rows into blocks, and keeps one block's sum under way while it fills the next."""

    def __init__(
        self,
        ranks: Ranks,
        rule: Learner | Sketch,
        shape: tuple[int, int],
        dtype: np.dtype,
        first_column: int,
        forgetting_factor: float,
        center: bool,
        standardize: bool,
    ) -> None:
        self.ranks, self.rule = ranks, rule
        self.first_column, self.forgetting_factor = first_column, forgetting_factor
        block_size, width = shape
        step = max(1, TILE_SIZE // block_size)
        self.tiles = [slice(at, min(at + step, width)) for at in range(0, max(1, width), step)]
        self.channels = [Channels(t.stop - t.start, dtype, center, standardize) for t in self.tiles]
        self.arriving, self.summing = np.empty(shape, dtype), np.empty(shape, dtype)
        self.n_rows = 0
        self.under_way = False

    def push(self, rows: Array) -> None:
        """Take in any number of rows."""
        block_size = len(self.arriving)
        retention = self.forgetting_factor**block_size
        while len(rows):
            filled = self.n_rows % block_size
            piece, rows = rows[: block_size - filled], rows[block_size - filled :]
            full = filled + len(piece) == block_size
            for tile, channels in zip(self.tiles, self.channels, strict=True):
                copy = self.arriving[filled : filled + len(piece), tile]
                copy[...] = piece[:, tile]
                check_readings(copy, "The data", self.n_rows, self.first_column + tile.start)
                if full:
                    channels.prepare(self.arriving[:, tile], retention)
                self.ranks.poll()
            self.n_rows += len(piece)
            if full:
                self.drain()
                self.arriving, self.summing = self.summing, self.arriving
                self.ranks.start_sum(self.rule.message(self.summing), tag=block_size)
                self.under_way = True

    def drain(self) -> None:
        """Learn the block whose sum is under way."""
        if self.under_way:
            self.under_way = False
            retention = self.forgetting_factor ** len(self.summing)
            self.rule.learn(self.summing, self.ranks.finish_sum(), retention)

    def snapshot(self) -> tuple:
        """Copies of the rule and the channels that have also learnt the unfinished block."""
        self.drain()
        rule, channels = deepcopy((self.rule, self.channels))
        block = self.arriving[: self.n_rows % len(self.arriving)].copy()
        if len(block):
            retention = self.forgetting_factor ** len(block)
            for tile, tile_channels in zip(self.tiles, channels, strict=True):
                tile_channels.prepare(block[:, tile], retention)
            self.ranks.start_sum(rule.message(block), tag=len(block))
            rule.learn(block, self.ranks.finish_sum(), retention)
        return rule, channels
