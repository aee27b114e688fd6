"""A blocked incremental SVD, for streams too wide for their scatter matrix.

The past is r rows F. With a new block B below them, M = [F; B] is cut back to r rows as QᴴM,
where the orthonormal columns of Q span M's leading left singular vectors. Any orthonormal Q only
discards energy, so the sketch never overstates a variance. Because the past is a good guess, one
step of subspace iteration, Q = orth(MFᴴ), usually finds Q: 4nr operations a row, and no
eigenproblem. A block that loses more energy than the one before gets further steps.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eigenstream.trackers.covariance.exact import Pooling, eigen_of_factor
from eigenstream.trackers.covariance.gram import RESOLVED

#: Random directions with which a further step searches what was discarded.
_PROBES = 8
#: A first block of fewer rows is solved exactly, so that a short stream gives batch PCA.
_EXACT_START = 512
#: The steps from a random guess, for a longer first block.
_FIRST_STEPS = 2
#: The rounding of Cholesky's Q grows as the square of this measure of the columns' condition.
_WELL_CONDITIONED = 30
#: The unusual loss that earns each further step, relative to the weakest component sought.
_TOLERANCES = (0.5, 2.0)


def rank_for(n_components: int) -> int:
    """The rows kept for ``n_components``. The spare ones catch directions on their way up."""
    return n_components + max(12, min(4 * n_components // 5, 36), n_components // 4)


@dataclass(frozen=True)
class SketchedScatter:
    """A scatter matrix as ``factorᴴ @ factor`` of low rank, with its exact diagonal."""

    factor: np.ndarray
    diagonal: np.ndarray
    #: The components sought; the rest of the factor's rows are spare.
    n_components: int
    #: The energy that the last block lost in its first step, per unit of weight.
    usual_loss: float = 0.0

    @property
    def rank(self) -> int:
        """The most components that this summary can give."""
        return len(self.factor)

    def added(self, work: np.ndarray, pooling: Pooling) -> "SketchedScatter":
        """Pooled with the rows of ``work``, which may be float32, and which it overwrites.

        With standardizing, what is discarded is judged in standardized units.
        """
        decay, weight, _, scale_of = pooling
        rank, squares = self.rank, column_energies(work)
        diagonal = decay * self.diagonal + squares
        past = self.factor if decay == 1 else np.sqrt(decay) * self.factor
        if scale_of is not None:
            scale = scale_of(diagonal)
            work *= (1 / scale).astype(work.real.dtype)
            past, squares = past / scale, squares / scale / scale
        is_short_start = len(work) <= _EXACT_START and not self.diagonal.any()
        if is_short_start:  # the past's rows are zero, and only make up the rank
            past = past[len(work) :]
        if len(work) <= 2 * rank or is_short_start or has_giant(squares):
            factor, usual_loss = leading_rows(np.vstack([past, work]), rank), self.usual_loss
        else:
            rows, total = _Stacked(past, work), np.vdot(past, past).real + squares.sum()
            if self.diagonal.any():
                factor, held = self._iterated(rows, total - self.usual_loss * weight)
            else:
                factor = rows.started(rank)
                held = np.vdot(factor, factor).real
                weight *= 1 - rank / len(work)  # a first block loses nothing of `rank` rows
            usual_loss = max(total - held, 0) / weight
        if scale_of is not None:
            factor *= scale
        return SketchedScatter(factor, diagonal, self.n_components, usual_loss)

    def merged(self, other: "SketchedScatter", pooling: Pooling) -> "SketchedScatter":
        """Pooled with another sketch."""
        decay, _, shift, scale_of = pooling
        diagonal = decay * self.diagonal + other.diagonal + np.abs(shift) ** 2
        rows = np.vstack([np.sqrt(decay) * self.factor, other.factor, shift])
        pooled = self.of_rows(rows, diagonal, scale_of(diagonal) if scale_of else np.ones(1))
        return replace(pooled, usual_loss=other.usual_loss)

    def rows(self) -> np.ndarray:
        """New rows whose scatter this is, but for what was discarded."""
        return self.factor.copy()

    def of_rows(
        self, rows: np.ndarray, diagonal: np.ndarray, scale: np.ndarray
    ) -> "SketchedScatter":
        """A summary of this kind for other rows, cut in the units of ``scale``."""
        factor = leading_rows(rows / scale, self.rank) * scale
        return SketchedScatter(factor, diagonal, self.n_components, self.usual_loss)

    def eigen(self, scale: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading eigenvalues of the scaled scatter, and their directions as rows."""
        factor = self.factor / scale
        rows = leading_rows(factor, count)
        values = _row_energies(rows)
        if values[-1] > 0 and (np.diff(values) <= 0).all():
            rows /= np.sqrt(values)[:, None]
            if np.abs(rows @ _adjoint(rows) - np.eye(count)).max() < 1e-11:
                return values, rows
        return eigen_of_factor(factor, count)  # slower, but it resolves weak and empty directions

    def _iterated(self, rows: "_Stacked", energy_expected: float) -> tuple[np.ndarray, float]:
        """The new factor, and the energy that its first step held."""
        rank = self.rank
        random = np.random.default_rng(0)
        images = rows.images(rows.past)
        energies = images.diagonal().real
        empty = energies <= 1e-26 * energies.max()
        if empty.any():
            images[:, empty] = rows.probes(empty.sum(), random)
            # A random guess needs one more step than the past does.
            images = rows.images(rows.mixed(orthonormal(images)))
        left = orthonormal(images)
        factor = rows.mixed(left)
        held = np.vdot(factor, factor).real
        for tolerance in _TOLERANCES:
            energies = np.sort(_row_energies(factor))[::-1]
            if energies.sum() >= energy_expected - tolerance * energies[self.n_components - 1]:
                break
            if len(factor) == rank:
                probes = rows.probes(_PROBES, random)
                probes = probes - left @ (_adjoint(left) @ probes)
                factor = np.vstack([factor, rows.mixed(orthonormal(probes))])
            factor = rows.mixed(orthonormal(rows.images(factor)))
        return factor if len(factor) == rank else leading_rows(factor, rank), held


class _Stacked(NamedTuple):
    """M = [F; B]. The past stays in double precision, so that no rounding gathers in it."""

    past: np.ndarray
    block: np.ndarray

    def images(self, directions: np.ndarray) -> np.ndarray:
        """``M @ directionsᴴ``, to a common factor, in the order that BLAS computes fastest."""
        unit = np.sqrt(_row_energies(directions).max()) or 1  # or float32 would overflow
        across = np.empty(directions.shape, self.block.dtype)
        np.multiply(_adjoint(directions).T, 1 / unit, out=across)
        parts = self.past.astype(across.dtype, copy=False), self.block
        return np.hstack([across @ part.T for part in parts], dtype=self.past.dtype).T

    def mixed(self, left: np.ndarray) -> np.ndarray:
        """``leftᴴ @ M``."""
        of_past, of_block = np.split(_adjoint(left), [len(self.past)], axis=1)
        rows = of_past @ self.past
        rows += of_block.astype(self.block.dtype) @ self.block
        return rows

    def started(self, rank: int) -> np.ndarray:
        """A factor for rows that have no past to guess from."""
        rows = self._replace(past=self.past[:0])
        factor = rows.mixed(orthonormal(rows.probes(rank, np.random.default_rng(0))))
        for _ in range(_FIRST_STEPS):
            factor = rows.mixed(orthonormal(rows.images(factor)))
        return factor

    def probes(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Images of random directions. Any rows with the same scatter then give the same sketch."""
        return self.images(random.random((count, self.past.shape[1])) - 0.5)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """The Q of a tall matrix: by Cholesky's method, which is far quicker, if that is accurate."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        gram = _adjoint(columns) @ columns
        inverse = np.linalg.inv(np.linalg.cholesky(gram))
        if np.abs(inverse * np.sqrt(gram.diagonal().real)).max() < _WELL_CONDITIONED:
            return columns @ _adjoint(inverse)
    return np.linalg.qr(columns).Q


def leading_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """The ``count`` orthogonal combinations of ``rows`` that hold the most energy."""
    values, vectors = np.linalg.eigh(rows @ _adjoint(rows))
    mixes = _adjoint(np.ascontiguousarray(vectors[:, ::-1]))
    resolved = int(np.count_nonzero(values > RESOLVED * values[-1]))
    if not 0 < resolved < count:
        return mixes[:count] @ rows
    # Rounding hides the order of the weaker rows, until the strong ones are out of the way.
    mixed = mixes @ rows
    return np.vstack([mixed[:resolved], leading_rows(mixed[resolved:], count - resolved)])


def has_giant(energies: np.ndarray, least_share: float = RESOLVED) -> bool:
    """Whether one channel is so large that iterating would turn every row toward it."""
    live = energies[energies > 0]
    return len(live) > 0 and bool(least_share * live.max() > np.median(live))


def _adjoint(matrix: np.ndarray) -> np.ndarray:
    return (matrix.conj() if matrix.dtype.kind == "c" else matrix).T


def _row_energies(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows).real


def column_energies(rows: np.ndarray) -> np.ndarray:
    """Each column's sum of squares, for contiguous rows."""
    parts = rows.view(rows.real.dtype)
    return np.einsum("ij,ij->j", parts, parts).reshape(rows.shape[1], -1).sum(axis=1, dtype=float)
