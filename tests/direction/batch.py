"""Batch MUSIC, slow and obvious."""

import numpy as np

from tests.direction.scenes import extra_path


def batch_music(X, positions, n_sources, azimuths):
    """The highest peaks on a grid of azimuths, in the grid's order."""
    noise = np.linalg.eigh(X.T @ X.conj())[1][:, :-n_sources]
    steering = np.exp(-2j * np.pi * extra_path(positions, azimuths))
    null = (np.abs(steering @ noise.conj()) ** 2).sum(axis=1)
    dips = 1 + np.flatnonzero((null[1:-1] < null[:-2]) & (null[1:-1] <= null[2:]))
    return azimuths[np.sort(dips[null[dips].argsort()[:n_sources]])]
