"""Pool the directions that single frequency bins give."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from eigenstream.direction.geometry import bearings_of

CELLS = 360
BLUR = 5.0  # degrees: the spread given to each vote
_LEAST_SUPPORT = 2.0  # full votes
_LEAST_CONTRAST = 3.0  # a source's support over that of the median direction
_LEAST_SHARE = 1.25  # and over the mean, which keeps out a loud source's faint mirror image
_KERNEL = fft.rfft(np.exp(-0.5 * (fft.fftfreq(CELLS, 1 / 360) / BLUR) ** 2))


class Sources(NamedTuple):
    """Arrays with a last axis of sources, best supported first, and NaN for one not heard."""

    azimuth: np.ndarray
    elevation: np.ndarray
    #: The source's share of the recent votes, from 0 to 1.
    share: np.ndarray


def tally(directions: np.ndarray, trust: np.ndarray, sharpness: np.ndarray) -> np.ndarray:
    """Count votes of shape (f, m, k) by azimuth, giving shape (m, 3, CELLS).

    The three rows sum the votes' trust, their weight, and their weight times their elevation.
    """
    m = trust.shape[1]
    cast = np.nonzero(trust > 0)
    directions, trust = directions[cast], trust[cast]
    azimuth, elevation = bearings_of(directions)
    # A source overhead has no azimuth to speak of.
    trust = trust * (1 - directions[:, 2] ** 2)
    weight = trust * sharpness[cast[0]]
    place = azimuth * (CELLS / 360)
    below = place.astype(int)
    cells = np.tile(cast[1] * CELLS, 2) + np.concatenate([below, below + 1]) % CELLS
    parts = np.array([1 - (place - below), place - below])
    sums = [
        np.bincount(cells, (parts * row).ravel(), m * CELLS).reshape(m, CELLS)
        for row in (trust, weight, weight * elevation)
    ]
    return np.stack(sums, axis=1).astype(float)


def elect(tallies: np.ndarray, n_sources: int) -> Sources:
    """The highest peaks that stand out from each of m tallies."""
    blurred = fft.irfft(fft.rfft(tallies) * _KERNEL, CELLS)
    support, weight, lift = blurred.transpose(1, 0, 2)
    before, after = np.roll(weight, 1, axis=1), np.roll(weight, -1, axis=1)
    background = np.maximum(
        _LEAST_CONTRAST * np.median(support, axis=1), _LEAST_SHARE * support.mean(axis=1)
    )
    least = np.maximum(background, _LEAST_SUPPORT)[:, None]
    is_source = (weight > before) & (weight >= after) & (support > least)
    best = np.argsort(np.where(is_source, -weight, np.inf), axis=1)[:, :n_sources]

    found = np.take_along_axis(is_source, best, axis=1)
    before, top, after, lift = (
        np.where(found, np.take_along_axis(row, best, axis=1), np.nan)
        for row in (before, weight, after, lift)
    )
    place = best + (after - before) / (2 * ((top - before) + (top - after)))
    total = tallies[:, 1].sum(axis=1, keepdims=True)
    return Sources((place * (360 / CELLS) + 360) % 360, lift / top, top / total)
