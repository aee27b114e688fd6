"""The number of components that the data support (Minka, 2000)."""

import numpy as np
import scipy


def most_likely_rank(values: np.ndarray, n_samples: float, n_varying: int) -> int:
    """The rank of probabilistic PCA with the most evidence, by Laplace's approximation.

    ``values`` are the eigenvalues in falling order, and ``n_varying`` counts the channels that are
    not constant: the others would pass for directions with no noise.
    """
    n, most = n_varying, int(np.ceil(n_samples)) - 1
    if most < n:  # a short table has the spectrum of its transpose, which is a long one
        n, n_samples = most, n
    rank = int(np.count_nonzero(values[:n]))
    if rank < n or n < 2:  # there is no noise
        return max(rank, 1)
    values = values[:n] / values[0]
    ranks, left = np.arange(1, n), np.arange(n - 1, 0, -1)
    noise = np.cumsum(values[::-1])[-2::-1] / left
    fit = np.cumsum(np.log(values[:-1])) + left * np.log(noise)
    prior = np.cumsum(scipy.special.gammaln((left + 1) / 2) - (left + 1) / 2 * np.log(np.pi))
    n_angles = n * ranks - ranks * (ranks + 1) / 2
    # The logarithm of the Hessian's determinant has a term for each pair of directions.
    pairs = [
        _log_sum(values[i] - values[i + 1 :]) + _log_sum(1 / values[i] - 1 / values[:i])
        for i in range(n - 1)
    ]
    with_noise = [_log_sum(1 / noise[k - 1] - 1 / values[:k]) for k in ranks]
    evidence = (
        prior
        - ranks * np.log(2)
        - n_samples / 2 * fit
        + (n_angles + ranks) / 2 * np.log(2 * np.pi / n_samples)
        - (np.cumsum(pairs) + left * with_noise) / 2
    )
    return int(ranks[evidence.argmax()])


def _log_sum(gaps: np.ndarray) -> float:
    return float(np.log(np.maximum(gaps, 1e-16)).sum())  # equal values differ by their rounding
