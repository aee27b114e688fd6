"""The principal components of what a monitor has learnt, for people to look at."""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.monitor.gaussian import Gaussian


class Spectrum(NamedTuple):
    components: np.ndarray
    variances: np.ndarray
    total: float


def factor_of(model: Gaussian) -> np.ndarray:
    """Rows F whose product FᵀF is the covariance, but for a tracked one's noise."""
    moments = model.moments.astype(float)
    core = moments @ model.basis.T if model.is_tracked else moments
    values, vectors = np.linalg.eigh(core)
    is_kept = values > 1e-7 * values[-1]
    return np.asarray((vectors[:, is_kept] / np.sqrt(values[is_kept])).T @ moments)


def spectrum_of(model: Gaussian, n_components: float) -> Spectrum:
    """The leading components of the correlations: so many, or enough for a share."""
    deviations = np.sqrt(model.variances, dtype=float)
    factor = np.zeros(model.moments.shape)
    found = factor_of(model)
    factor[: len(found)] = found / np.where(deviations > 0, deviations, np.inf)
    _, singular, rows = np.linalg.svd(factor, full_matrices=False)
    total = max(float(np.count_nonzero(deviations)), float(singular @ singular), 1)
    k = int(n_components)
    if not isinstance(n_components, Integral):
        k = int(np.searchsorted(np.cumsum(singular**2), n_components * total)) + 1
    rows = rows[:k]
    largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
    return Spectrum(rows * np.sign(largest), singular[:k] ** 2, total)
