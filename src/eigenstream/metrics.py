"""Distances between subspaces."""

import numpy as np
from numpy.typing import ArrayLike


def subspace_error(truth: ArrayLike, estimate: ArrayLike) -> float:
    """How much of the true subspace lies outside the estimate: ‖T − UUᴴT‖_F.

    This is error (17) of Marchioni et al.: the root of the summed squared sines of the
    principal angles, from 0 to √k. It is formed from the residual, so small angles stay
    accurate. Both bases are made orthonormal first. The cost is O(nk²).

    Parameters
    ----------
    truth : array of shape (k, n)
        Rows that span the true subspace, real or complex. One vector may be given flat.
    estimate : array of shape (j, n)
        Rows that span the estimate, such as a tracker's ``components_``.
    """
    true_rows = _orthonormal_rows("truth", truth)
    rows = _orthonormal_rows("estimate", estimate)
    if true_rows.shape[1] != rows.shape[1]:
        raise ValueError(
            f"truth has rows of {true_rows.shape[1]} features and estimate of {rows.shape[1]}. "
            "Give both bases as rows of the same length."
        )
    return float(np.linalg.norm(true_rows - (true_rows @ rows.conj().T) @ rows))


def _orthonormal_rows(name: str, basis: ArrayLike) -> np.ndarray:
    rows = np.atleast_2d(basis)
    if rows.ndim != 2 or not 0 < rows.shape[0] <= rows.shape[1]:
        raise ValueError(
            f"{name} has shape {rows.shape}, but a basis is k rows of n features with "
            "1 <= k <= n. Transpose it if its vectors are columns."
        )
    if not np.isfinite(rows).all():
        raise ValueError(f"{name} holds NaN or infinity, so it spans no subspace.")
    rows = rows.astype(np.result_type(rows.dtype, np.float64))
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    _, values, directions = np.linalg.svd(rows / np.where(sizes, sizes, 1), full_matrices=False)
    return directions[values > values[0] * rows.shape[1] * np.finfo(float).eps]
