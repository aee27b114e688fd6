"""The spiked model: a few strong directions in white noise."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

_CELLS_PER_PIECE = 1 << 17


def make_spiked(
    n_samples: int,
    n_features: int = 100,
    n_components: int = 10,
    *,
    variances: ArrayLike | None = None,
    noise_variance: float = 1e-3,
    dtype: DTypeLike = np.float64,
    random_state: int | np.random.Generator | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw samples ``scores @ basis + noise``, and return them with the true basis.

    Scores and noise are independent Gaussians, circular for a complex ``dtype``. The time is
    O(n_samples · n · k), and little memory is needed beyond the result.

    Parameters
    ----------
    n_samples, n_features, n_components
        The number of rows, their width n, and the size k of the subspace.
    variances
        The variance of each of the k scores; 1 by default.
    noise_variance
        The variance of the noise in each feature.
    dtype
        float32, float64, complex64 or complex128.
    random_state
        A seed or a NumPy generator. A seed gives the same basis for any ``n_samples``, and in
        single and double precision.

    Returns
    -------
    X : array of shape (n_samples, n_features)
    basis : array of shape (n_components, n_features), with orthonormal rows
    """
    dtype = np.dtype(dtype)
    if dtype.char not in "fdFD":
        raise ValueError(
            f"dtype={dtype} is not supported. Use float32, float64, complex64 or complex128."
        )
    if not 1 <= n_components <= n_features:
        raise ValueError(f"n_components={n_components} must be from 1 to n_features={n_features}.")
    variances = np.ones(n_components) if variances is None else np.asarray(variances, dtype=float)
    if variances.shape != (n_components,):
        raise ValueError(
            f"variances has shape {variances.shape}. Give one for each of the "
            f"n_components={n_components} components."
        )
    if not (np.all(variances >= 0) and noise_variance >= 0):
        raise ValueError(
            f"variances={variances} and noise_variance={noise_variance} must be 0 or more."
        )

    rng = np.random.default_rng(random_state)
    start = _gaussian(rng, n_features, n_components, np.result_type(dtype, np.float64))
    basis = np.linalg.qr(start)[0].T
    mixing = (np.sqrt(variances)[:, None] * basis).astype(dtype)
    X: np.ndarray = np.empty((n_samples, n_features), dtype)
    step = max(1, _CELLS_PER_PIECE // n_features)
    for first in range(0, n_samples, step):
        piece = X[first : first + step]
        draws = _gaussian(rng, len(piece), n_components + n_features, dtype)
        np.multiply(draws[:, n_components:], float(noise_variance) ** 0.5, out=piece)
        piece += draws[:, :n_components] @ mixing
    return X, np.ascontiguousarray(basis, dtype)


def _gaussian(rng: np.random.Generator, rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Independent entries of variance 1."""
    if dtype.kind == "f":
        return rng.standard_normal((rows, columns), dtype)
    parts = rng.standard_normal((rows, 2 * columns), np.finfo(dtype).dtype)
    return parts.view(dtype) * 0.5**0.5
