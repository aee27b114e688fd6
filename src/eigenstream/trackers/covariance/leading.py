"""The leading eigenpairs of a scatter matrix, without the cost of all the others."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import scipy

from eigenstream.trackers.covariance.gram import RESOLVED, on_one_thread

#: Iterating pays from this width, and Lanczos's method from twice it, for so few pairs.
_WIDE, _FEW = 256, 1 / 8
#: The further directions with which subspace iteration searches.
_SPARE = 8
#: Each step shrinks the error by the ratio across the spectrum's gap. Above this LAPACK wins.
_GAP, _MOST_STEPS = 0.01, 10
#: The residual that rounding leaves, as in LAPACK's eigenvectors.
_CONVERGED = 4e-15
#: By then LAPACK would have finished.
_MOST_RESTARTS = 30
#: Single precision finds the direction of a variance that is this share of the total.
_LEAST_SINGLE = 1e-5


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
    is_suited = is_few and width >= 2 * _WIDE and matrix.dtype.kind != "c"
    values, vectors = (is_suited and _lanczos(matrix, count)) or np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count].conj().T


def single_eigenpairs(
    matrix: np.ndarray, count: int, share: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """The same, or those that explain a ``share``, with directions right to single precision.

    The result is None where that is no quicker, or cannot resolve them and what they leave.
    """
    total = matrix.trace()
    if len(matrix) < 2 * _WIDE or not total > 0 or not (share or count <= _FEW * len(matrix)):
        return None
    single = _as_single(matrix, total)
    with on_one_thread():
        found = None if share else _lanczos(single, count)
        found = found or scipy.linalg.eigh(single.T, driver="evd", overwrite_a=True)
    values, directions = found[0][::-1].astype(float), found[1].T[::-1]
    if share:  # with one more, since the values are about to change a little
        count = min(count, int(np.searchsorted(np.cumsum(values), share)) + 2)
    if min(values[count - 1], 1 - values[:count].sum()) < _LEAST_SINGLE:
        return None
    directions = directions[:count].astype(float, order="C")
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    values = np.vecdot(directions @ matrix, directions)  # its error is the square of theirs
    order = np.argsort(-values)
    return values[order], directions[order]


def rough_eigenpairs(
    matrix: np.ndarray, count: int, guess: np.ndarray, may_round: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """One step of ``estimates`` in the least precision that resolves them; None if none does."""
    if may_round and (total := matrix.trace()) > 0:
        values, directions, _ = next(estimates(_as_single(matrix, total), count, guess))
        if values[count - 1] > _LEAST_SINGLE:
            return values[:count].astype(float) * total, directions.astype(float)
    values, directions, _ = next(estimates(matrix, count, guess))
    return (values[:count], directions) if values[count - 1] > RESOLVED * values[0] else None


def _as_single(matrix: np.ndarray, unit: float) -> np.ndarray:
    return np.divide(matrix, unit, out=np.empty(matrix.shape, np.float32), casting="same_kind")


@on_one_thread()
def _lanczos(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """A few of a wide real matrix's largest eigenpairs, as ``eigh`` would give them; or None."""
    width = len(matrix)
    # ARPACK's test of convergence is absolute for small values.
    matrix = np.multiply(matrix, 1 / (unit := matrix.diagonal().max() or 1), order="C").T
    symv, syrk = scipy.linalg.get_blas_funcs(("symv", "syrk"), [matrix])
    operator = scipy.sparse.linalg.LinearOperator(
        matrix.shape, partial(symv, 1, matrix), dtype=matrix.dtype
    )
    start = np.random.default_rng(0).normal(size=width).astype(matrix.dtype)
    try:
        values, vectors = scipy.sparse.linalg.eigsh(
            operator, count, which="LA", v0=start, maxiter=_MOST_RESTARTS
        )
    except scipy.sparse.linalg.ArpackError:
        return None
    if values[0] < 1e3 * np.finfo(matrix.dtype).eps * values[-1]:
        return None
    # The method can miss a repeated value. If not, all that is left is below the least found.
    ceiling = values[0] + 100 * np.finfo(matrix.dtype).eps * values[-1]
    rest = syrk(1, vectors * np.sqrt(values), -1, matrix, overwrite_c=True)
    rest[np.diag_indices(width)] += ceiling
    _, failure = scipy.linalg.get_lapack_funcs("potrf", [rest])(rest, overwrite_a=True, clean=False)
    return None if failure else (values * unit, vectors)


def estimates(
    matrix: np.ndarray, count: int, guess: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Ever better eigenpairs by subspace iteration from the rows of ``guess``, in O(n²·count).

    Each step gives the values, with some spare ones; the directions; and their largest residual as
    a share of the first value.
    """
    probes = np.random.default_rng(0).random((count + _SPARE - len(guess), len(matrix))) - 0.5
    images = np.vstack([guess, probes], dtype=matrix.dtype) @ matrix
    while True:
        basis = np.linalg.qr(images.T).Q.T
        images = basis @ matrix
        values, axes = np.linalg.eigh(images @ basis.conj().T)
        values, mixes = values[::-1], axes.conj().T[::-1][:count].copy()
        directions = mixes @ basis
        residuals = (mixes @ images - values[:count, None] * directions) / (values[0] or 1)
        yield values, directions, float(np.vecdot(residuals, residuals).real.max()) ** 0.5
