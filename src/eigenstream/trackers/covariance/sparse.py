"""Large sparse blocks, which are learnt at a cost set by their non-zeros.

The exact scatter takes their sparse product.
As in ``sketch``, M = [F; B] is cut back to QᴴM. Here B is centred only inside products, and is
long enough to earn a better Q: that of a block Krylov space (Musco and Musco, 2015) started at F.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.gram import RESOLVED
from eigenstream.trackers.covariance.moments import BlockMoments, constant_kept, weigh
from eigenstream.trackers.covariance.sketch import (
    SketchedScatter,
    has_giant,
    leading_rows,
    orthonormal,
)

#: Narrower rows are made dense, so that reading the model does not learn a whole batch again.
LEAST_WIDTH = 769
#: The size of a full batch: about 100 MB of non-zeros, or of scores.
_BLOCK_SIZE = 2**23
#: Dense products are quicker for a table with more non-zeros than this, or with fewer rows.
_MOST_DENSITY, _LEAST_ROWS = 0.1, 2048
#: The Krylov space grows until a step adds less than this share to the components' energy.
_SETTLED, _MOST_STEPS = 0.004, 8
#: The rows beyond the components in each of its blocks.
_SPARE = 12
#: Products with the scatter lose a channel whose energy is a smaller share of the largest's.
_WIDEST_RANGE = 1e-7
#: Centring after the product cancels the digits of a variance this far below its squared mean.
_LEAST_SPREAD = 1e-4


@dataclass(frozen=True)
class Batch:
    """Sparse rows that wait to be learnt together. The rows alone decide where a batch ends."""

    parts: tuple[Any, ...] = ()
    length: int = 0
    #: The non-zeros, plus half the sketch's rank a row, which bounds the memory for scores.
    size: int = 0

    @property
    def is_full(self) -> bool:
        """Whether it takes no more rows."""
        return self.size >= _BLOCK_SIZE

    def extended(self, table: Any, start: int, rank: int, dtype: np.dtype) -> "Batch":
        """This batch and a copy of the rows of a CSR table that fit, from ``start`` on."""
        ends = table.indptr[start : start + _BLOCK_SIZE // (rank // 2) + 2]
        sizes = ends - ends[0] + rank // 2 * np.arange(len(ends)) + self.size
        length = min(int(np.searchsorted(sizes, _BLOCK_SIZE)), len(sizes) - 1)
        parts = [*self.parts, table[start : start + length].astype(dtype, copy=False)]
        # Short parts are joined, or their overhead would outweigh them.
        while len(parts) > 1 and parts[-2].shape[0] < min(2 * parts[-1].shape[0], _LEAST_ROWS):
            parts[-2:] = [scipy.sparse.vstack(parts[-2:])]
        return Batch(tuple(parts), self.length + length, int(sizes[length]))

    def table(self) -> Any:
        """A copy of the rows, as one CSR table in double precision."""
        table = scipy.sparse.vstack(self.parts, dtype=float)
        table.sum_duplicates()
        return table


def after_sparse(past: BlockMoments, block: Any) -> BlockMoments | None:
    """The moments once a block has followed, or None if it is better learnt dense."""
    settings, sketch, (length, width) = past.settings, past.scatter, block.shape
    is_short = length < _LEAST_ROWS and block.nnz < _BLOCK_SIZE / 8
    is_narrow = isinstance(sketch, SketchedScatter) and width < 4 * sketch.rank
    if is_short or is_narrow or block.nnz > _MOST_DENSITY * length * width:
        return None
    _, weights, squared_weight = weigh(length, settings.forgetting_factor)
    weight, mean = float(weights.sum()), past.mean
    if settings.center:
        mean = constant_kept(weights @ block / weight, block[-1:].toarray()[0])
    pooled, pooling = past.pooled(length, weight, squared_weight, mean, credit=0)
    decay, _, shift, scale_of = pooling

    columns, entry_weights = block.indices, np.repeat(weights, np.diff(block.indptr))
    squares = np.bincount(columns, entry_weights * (block.data - mean[columns]) ** 2, width)
    zeros = np.maximum(weight - np.bincount(columns, entry_weights, width), 0)
    zeros[np.bincount(columns, minlength=width) == length] = 0
    diagonal = decay * sketch.diagonal + squares + zeros * mean**2 + shift**2
    if isinstance(sketch, ExactScatter):
        if (weight * mean**2 * _LEAST_SPREAD > diagonal).any():
            return None
        products = (block.T @ block.multiply(weights[:, None]).tocsr()).toarray()
        return pooled(sketch.added_products(products, mean, pooling))
    scale = scale_of(diagonal) if scale_of else np.ones(width)
    if has_giant(np.maximum(diagonal, weight * mean**2) / scale / scale, _WIDEST_RANGE):
        return None
    start = np.sqrt(decay) * sketch.factor / scale
    dense = np.vstack([start[start.any(axis=1)], shift / scale, mean / scale])

    def times_scatter(vectors: np.ndarray) -> np.ndarray:
        unscaled = np.divide(vectors, scale[:, None], order="C")
        scores = block @ unscaled
        scores -= mean @ unscaled
        scores *= weights[:, None]
        product = block.T @ scores
        product /= scale[:, None]
        product += dense.T @ np.vstack([dense[:-1] @ vectors, -scores.sum(axis=0)])
        return product

    factor = _krylov_factor(times_scatter, start, sketch.n_components) * scale
    return pooled(SketchedScatter(factor, diagonal, sketch.n_components))


def _krylov_factor(times_scatter: Any, start: np.ndarray, n_components: int) -> np.ndarray:
    """As many rows as ``start`` has, which hold most of a scatter and never more than it."""
    n_kept, width = start.shape
    start = start[np.argsort(-np.vecdot(start, start))[: n_components + _SPARE]]
    rank = len(start)
    empty = ~start.any(axis=1, keepdims=True)
    guess = start + empty * (np.random.default_rng(0).random(start.shape) - 0.5)
    n_steps = min(_MOST_STEPS, width // rank - 1)
    basis = np.empty(((n_steps + 1) * rank, width))
    basis[:rank] = orthonormal(guess.T).T
    # Each row's image under the scatter, in the basis. It lies in the next block and the last two.
    images = np.zeros((n_steps * rank, len(basis)))
    held = 0.0
    for size in range(rank, len(basis), rank):
        recent, stop = max(size - 2 * rank, 0), size + rank
        vectors = image = times_scatter(basis[size - rank : size].T)
        # Twice, since once leaves the rounding of what it removed.
        for earlier in (basis[recent:size], basis[:size]):
            vectors = orthonormal(vectors - earlier.T @ (earlier @ vectors))
        basis[size:stop] = vectors.T
        images[size - rank : size, recent:stop] = (basis[recent:stop] @ image).T
        values, axes = np.linalg.eigh(images[:size, :size])
        roots = np.sqrt(np.where(values > RESOLVED * values[-1].clip(0), values, np.inf))
        rows = (axes / roots).T @ images[:size, :stop]
        energies = np.linalg.eigvalsh(rows @ rows.T)[-n_components:]
        # Judged by the weakest, or one strong component would hide that the others still gain.
        if energies.sum() - held <= _SETTLED * n_components * energies[0]:
            break
        held = energies.sum()
    return leading_rows(np.pad(rows, [(0, max(n_kept - size, 0)), (0, 0)]), n_kept) @ basis[:stop]
