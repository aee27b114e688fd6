"""One rank's columns on their way through a rule: each block is summed while the next arrives."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from eigenstream.cluster.ranks import Ranks
from eigenstream.cluster.sketch import Sketch
from eigenstream.cluster.tiles import Tiles
from eigenstream.network.checks import check_readings
from eigenstream.network.node import LARGEST_READING, Array, Centring, Nodes
from eigenstream.trackers.covariance.moments import channel_scale


class ColumnScaler:
    """The running mean and scatter of some columns, which centre and scale their blocks."""

    def __init__(self, width: int, dtype: np.dtype, center: bool, standardize: bool) -> None:
        self.centring = Centring(width, dtype)
        self.center, self.standardize = center, standardize
        self.scatter = np.zeros(width)
        self.weight = 0.0

    @property
    def scale(self) -> Array:
        """The deviation when standardizing, and otherwise, or for a constant channel, 1."""
        if not self.standardize:
            return np.ones_like(self.scatter)
        return channel_scale(self.scatter / self.weight, self.centring.mean)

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


@dataclass(frozen=True)
class Share:
    """A rank's part of the stream, and how it is read."""

    first_column: int
    tiles: Tiles
    dtype: np.dtype
    block_size: int
    forgetting_factor: float
    center: bool


class Pipeline:
    """Gathers rows into blocks, and keeps one block's sum under way while it fills the next."""

    def __init__(
        self, ranks: Ranks, rule: Learner | Sketch, share: Share, standardize: bool
    ) -> None:
        self.ranks, self.rule, self.share = ranks, rule, share
        tiles, dtype = share.tiles, share.dtype
        self.channels = [
            ColumnScaler(tiles.tile_width, dtype, share.center, standardize)
            for _ in range(tiles.count)
        ]
        self.arriving, self.summing = (tiles.zeros(share.block_size, dtype) for _ in range(2))
        self.retention = share.forgetting_factor**share.block_size
        self.n_rows = 0
        self.under_way = False

    def push(self, rows: Array) -> None:
        """Take in any number of rows."""
        block_size, step = self.arriving.shape[1:]
        while len(rows):
            filled = self.n_rows % block_size
            piece, rows = rows[: block_size - filled], rows[block_size - filled :]
            full = filled + len(piece) == block_size
            for i, (tile, channels) in enumerate(zip(self.arriving, self.channels, strict=True)):
                part, copy = piece[:, i * step : (i + 1) * step], tile[filled : filled + len(piece)]
                copy[:, : part.shape[1]] = part
                if not np.vdot(copy, copy).real < LARGEST_READING**2:
                    check_readings(
                        part, "The data", self.n_rows, self.share.first_column + i * step
                    )
                if full:
                    channels.prepare(tile, self.retention)
                self.ranks.poll()
            self.n_rows += len(piece)
            if full:
                self.drain()
                self.arriving, self.summing = self.summing, self.arriving
                self.ranks.start_sum(self.rule.message(self.summing).sum(axis=0), tag=block_size)
                self.under_way = True

    def drain(self) -> None:
        """Learn the block whose sum is under way."""
        if self.under_way:
            self.under_way = False
            self.rule.learn(self.summing, self.ranks.finish_sum(), self.retention)

    def snapshot(self) -> tuple:
        """Copies of the rule and the channels that have also learnt the unfinished block."""
        self.drain()
        rule, channels = deepcopy((self.rule, self.channels))
        if rows := self.n_rows % self.share.block_size:
            block, retention = self.arriving[:, :rows].copy(), self.share.forgetting_factor**rows
            for tile, tile_channels in zip(block, channels, strict=True):
                tile_channels.prepare(tile, retention)
            self.ranks.start_sum(rule.message(block).sum(axis=0), tag=rows)
            rule.learn(block, self.ranks.finish_sum(), retention)
        return rule, channels
