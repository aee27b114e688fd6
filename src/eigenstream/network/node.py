"""What a node computes. The simulation and the MPI engine both run this code.

Arrays have one column per node, so that one call does the work of many nodes that hear the same
sums. Leading axes stand for nodes that hear different sums, for tiles, or for independent runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.language import MIN_ENERGY
from eigenstream.trackers.covariance.moments import pool_means

Array = NDArray[Any]
#: Oja's step, given the number of the iteration (from 1).
Step = Callable[[int], float]

#: Keeps Z invertible when the data has a rank below k.
RIDGE = 1e-12
#: Readings up to this size can be squared and summed.
LARGEST_READING = 1e120
#: A Γ whose condition number is above k times this would turn noise into scores.
WORST_CONDITION = 2.5


def adjoint(matrices: Array) -> Array:
    return matrices.conj().swapaxes(-1, -2)


class Centring:
    """Each node's running mean, taken out a block at a time."""

    def __init__(self, n_nodes: int, dtype: np.dtype) -> None:
        self.mean = np.zeros(n_nodes, dtype)
        self.weight = 0.0

    def remove(self, block: Array, retention: float) -> None:
        """Shift ``block`` (rows, n_nodes) in place so that its scatter is exactly what it adds to
        the scatter about the running mean. The past keeps ``retention`` of its weight."""
        rows, past = len(block), retention * self.weight
        self.weight = past + rows
        # Measured from the first row, a constant channel comes out as exactly zero.
        first = block[0].copy()
        block -= first
        offset = np.full(rows, 1 / rows) @ block
        self.mean, shift = pool_means(past, self.mean, rows, first + offset)
        block -= offset - shift / np.sqrt(rows)


class Nodes:
    """Some nodes' columns of the basis, and their rule for learning a block.

    With U the basis, X a block, Q = UᴴX and Γ = UᴴU, nodes exchange only Q and Γ, which are sums
    over nodes. Both rules then set U ← U + (X − UY)·Yᴴ·G, in O(k·rows + k²) per node:

    - Oja's, with a ``step``: Y = Q and G = step / rows (Nokleby and Bajwa, equation 7).
    - Orthonormalised PAST, without: U is first made orthonormal through Γ, and G is the inverse
      of Z, the scatter of the scores Y, in which early blocks fade.

    The arrays here are the transposes of those: a sample and a component are rows.

    Parameters
    ----------
    basis : ndarray of shape (..., k, n_nodes)
    step : callable or None
    sends_gram : bool
        Whether messages hold Γ. PAST needs it, and so does any rule that may miss some nodes.
    """

    def __init__(self, basis: Array, step: Step | None = None, sends_gram: bool = True) -> None:
        self.basis = basis
        self.step = step
        self.sends_gram = sends_gram
        self.k = basis.shape[-2]
        self.identity = np.eye(self.k)
        self.scatter = np.zeros((self.k, self.k), basis.dtype)
        self.iterations = np.zeros((1, 1))
        #: The weight that the last block left to the past in Z.
        self.retained = np.ones((1, 1))
        #: Whether most holders found their Γ unusable, as after a sudden change in the data.
        self.lopsided = False
        self.blocks = 0

    def scalars(self, rows: int) -> int:
        """The length of a message on the air, where Γ needs only one triangle."""
        return self.k * rows + self.sends_gram * self.k * (self.k + 1) // 2

    def message(self, block: Array) -> Array:
        """These nodes' part of Q, over their part of Γ: shape (..., rows + k, k)."""
        columns = adjoint(self.basis)
        if not self.sends_gram:
            return block @ columns
        return np.concatenate([block @ columns, self.basis @ columns], axis=-2)

    def learn(
        self, block: Array, total: Array, retention: float = 1.0, heard: Array | None = None
    ) -> None:
        """Update from ``block`` (..., rows, n_nodes) and the ``total`` of the messages.

        ``heard`` is None when all nodes have the same, complete total. Otherwise it says, with
        shape (..., 1, 1), which holders heard enough to go on. They solve Y = Γ⁻¹Q from whatever
        arrived, and must not rescale U, since their Γ differ.
        """
        self.blocks += 1
        rows = block.shape[-2]
        scores, gram = total[..., :rows, :], total[..., rows:, :]
        change: Array = self.identity
        if self.sends_gram and heard is None:
            factor = np.linalg.cholesky(self._with_ridge(gram, 1e-15))
            change, self.lopsided = np.linalg.inv(factor), False
            scores = scores @ adjoint(change)
            self.scatter = adjoint(factor) @ self.scatter @ factor
        elif self.sends_gram:
            inverse = np.linalg.inv(self._with_ridge(gram, RIDGE))
            sound = _energy(gram) * _energy(inverse) < (self.k * WORST_CONDITION) ** 2
            self.lopsided = bool((heard & ~sound).sum() > (heard & sound).sum())
            heard = heard & sound
            scores = np.where(heard, scores @ inverse, 0)

        if self.step is None:
            gain = self._least_squares_gain(scores, retention, heard)
        else:
            gain = adjoint(scores) * (self.step(self.blocks) / rows)
        # One k×k product rescales the basis and takes UY away, so that no residual is stored.
        self.basis = ((self.identity - gain @ scores) @ change) @ self.basis
        self.basis += gain @ block

    def _least_squares_gain(self, scores: Array, retention: float, heard: Array | None) -> Array:
        empty = _trace(self.scatter) < MIN_ENERGY
        counted = True if heard is None else heard
        self.iterations = np.where(empty, 1, self.iterations + counted)
        fade = np.where(counted, (self.iterations / (self.iterations + 1)) ** 2, 1)
        if empty.any():
            start = _energy(scores) / self.k * self.identity
            self.scatter = np.where(empty, start, self.scatter)
        self.retained = fade * retention
        self.scatter = self.retained * self.scatter + adjoint(scores) @ scores
        return np.linalg.solve(self._with_ridge(self.scatter, RIDGE), adjoint(scores))

    def _with_ridge(self, matrices: Array, share: float) -> Array:
        return matrices + (share / self.k * np.abs(_trace(matrices)) + MIN_ENERGY) * self.identity


def _trace(matrices: Array) -> Array:
    return np.einsum("...ii", matrices).real[..., None, None]


def _energy(matrices: Array) -> Array:
    return np.einsum("...ij,...ij", matrices, matrices.conj()).real[..., None, None]
