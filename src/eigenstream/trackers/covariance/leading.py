"""The leading eigenpairs of a scatter matrix, without the cost of all the others."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy

from eigenstream.trackers.covariance.gram import blas

#: Iterating pays from this width, and LAPACK's partial solver from twice it, for so few pairs.
_WIDE, _FEW = 256, 1 / 8
#: The further directions with which subspace iteration searches.
_SPARE = 8
#: Each step shrinks the error by the ratio across the spectrum's gap. Above this LAPACK wins.
_GAP, _MOST_STEPS = 0.01, 10
#: The residual that rounding leaves, as in LAPACK's eigenvectors.
_CONVERGED = 4e-15


def eigenpairs(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues in falling order, and their directions as rows, right to rounding."""
    width = len(matrix)
    is_few = count <= _FEW * width
    if is_few and width >= _WIDE:
        for values, directions, error in islice(estimates(matrix, count, matrix[:0]), _MOST_STEPS):
            if error <= _CONVERGED:
                return values[:count], directions
            if values[-1] > _GAP * values[count - 1]:
                break
    # SciPy brings a second BLAS, whose threads would fight NumPy's for the processors.
    if is_few and width >= 2 * _WIDE and all(pool["num_threads"] == 1 for pool in blas().info()):
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(width - count, width - 1))
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count].conj().T


def estimates(
    matrix: np.ndarray, count: int, guess: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Ever better eigenpairs by subspace iteration from the rows of ``guess``, in O(n²·count).

    Each step gives the values, with some spare ones; the directions; and their largest residual as
    a share of the first value.
    """
    probes = np.random.default_rng(0).random((count + _SPARE - len(guess), len(matrix))) - 0.5
    images = np.vstack([guess, probes]) @ matrix
    while True:
        basis = np.linalg.qr(images.T).Q.T
        images = basis @ matrix
        values, axes = np.linalg.eigh(images @ basis.conj().T)
        values, mixes = values[::-1], axes.conj().T[::-1][:count].copy()
        directions = mixes @ basis
        residuals = (mixes @ images - values[:count, None] * directions) / (values[0] or 1)
        yield values, directions, float(np.vecdot(residuals, residuals).real.max()) ** 0.5
