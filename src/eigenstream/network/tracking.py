"""The schemes' timing: which samples are learnt, and when the result reaches the nodes."""

import numpy as np

from eigenstream.network.consensus import Consensus
from eigenstream.network.node import Array, Centring, Nodes, Step


def oja_step(learning_rate: float, offset: float | None, period: int) -> Step:
    """A constant step, or the one that matches a central step of rate / (t + offset)."""
    if offset is None:
        return lambda iteration: learning_rate
    return lambda iteration: learning_rate * period / (iteration * period + offset)


class Tracking:
    """One scheme at work on a stream that is handed over ``period`` samples at a time.

    The hierarchical pipeline sums a block while the next one arrives, and the next block's
    products use the new basis. That is the same arithmetic as learning each block at once, with
    the result delivered ``delay`` slots late.
    """

    def __init__(
        self,
        scheme: str,
        consensus: Consensus,
        start: Array,
        learning_rate: float | None = None,
        step_offset: float | None = None,
        forgetting_factor: float = 1.0,
        center: bool = False,
        lossy: bool = False,
    ) -> None:
        pipelined = scheme in ("hierarchical", "naive")
        self.period = len(consensus.schedule.slots) if pipelined else 1
        self.delay = self.period if pipelined else 0
        self.kept = 1 if scheme == "naive" else self.period
        self.consensus, self.forgetting_factor = consensus, forgetting_factor
        self.centring = Centring(start.shape[-1], start.dtype) if center else None
        step = None if learning_rate is None else oja_step(learning_rate, step_offset, self.period)
        basis = _by_node(start) if consensus.per_node else start
        self.nodes = Nodes(basis, step, sends_gram=lossy or step is None)
        self.slot = 0

    @property
    def basis(self) -> Array:
        """Shape (..., k, n_nodes). The nodes have it at slot ``self.slot + self.delay``."""
        return self.nodes.basis[..., 0].T if self.consensus.per_node else self.nodes.basis

    def advance(self, samples: Array) -> None:
        """Take in at most ``period`` samples, shape (..., rows, n_nodes)."""
        self.slot += samples.shape[-2]
        retention = self.forgetting_factor ** samples.shape[-2]
        if self.centring:
            samples = samples.astype(self.basis.dtype)
            self.centring.remove(samples, retention)
        block = samples[..., -self.kept :, :]
        if self.consensus.per_node:
            block = _by_node(block)
        total, heard = self.consensus.exchange(self.nodes, block, self.slot)
        self.nodes.learn(block, total, retention, heard)


def _by_node(rows: Array) -> Array:
    return np.ascontiguousarray(rows.T)[..., None]
