"""The first warm-up: a batch fit of each channel, and the choice of k."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.language import MAX_ENERGY
from eigenstream.kernels.monitor.detector import Detector, monitor_rows

PROMINENCE = 4  # over the largest eigenvalue that noise gives (Marchenko and Pastur)
FILL_ROUNDS = 15


class FirstFit(NamedTuple):
    """The warm-up's rows with their spikes made gaps, and each channel's moments."""

    rows: np.ndarray
    anchor: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    jitter: np.ndarray


def fit_channels(rows: np.ndarray) -> FirstFit:
    """Fit rows whose gaps are NaN. A channel with no reading counts as constant at zero."""
    loudest = MAX_ENERGY.of(rows.dtype)
    values = np.clip(rows, -loudest, loudest).astype(float)
    ordered = np.nan_to_num(np.sort(values, axis=0))  # NaN sorts last
    last = np.maximum(np.isfinite(values).sum(axis=0) - 1, 0)
    trimmed = np.minimum(1 + last // 100, last // 2)
    low, anchor, high = np.take_along_axis(
        ordered, np.array([trimmed, last // 2, last - trimmed]), 0
    )
    span = high - low
    values[(values < low - span) | (values > high + span)] = np.nan

    unit = np.where(span > 0, span, 1)  # squares of the readings themselves could overflow
    scaled = (values - anchor) / unit
    mean = _average(scaled, 0)
    variance = _average((scaled - mean) ** 2, 0)
    roughness = _average(np.diff(scaled, axis=0) ** 2, 2 * variance)
    sizes = unit * np.sqrt([variance, roughness])
    return FirstFit(values.astype(rows.dtype), anchor, unit * mean, *sizes)


def count_components(fit: FirstFit, share: float) -> int:
    """Directions enough for a share of the standardised innovations' variance."""
    spread = np.where(fit.spread > 0, fit.spread, 1)
    levels = (fit.rows - fit.anchor - fit.mean) / spread
    persistence = np.maximum(1 - 0.5 * (fit.jitter / spread) ** 2, 0)
    innovations = levels[1:] - np.where(persistence > 0, persistence * levels[:-1], 0)
    sizes = np.sqrt(_average(innovations**2, 0))
    energies = _spectrum(innovations / np.where(sizes > 0, sizes, 1))
    needed = int(np.searchsorted(np.cumsum(energies), share * energies.sum())) + 1
    n_rows, n_channels = fit.rows.shape
    # What is left counts as equal noise, so it must hold no direction far above what noise gives.
    left = np.cumsum(energies[::-1])[::-1] / (n_channels - np.arange(len(energies)))
    misfit = 2 / n_rows  # what the errors of the channels' own fits add
    noise_edge = (1 + np.sqrt(n_channels / n_rows)) ** 2 * np.maximum(left, misfit)
    while needed < len(energies) and energies[needed] > PROMINENCE * noise_edge[needed]:
        needed += 1
    # One direction is left to measure the noise, and each needs samples to be learnt from.
    return max(min(needed, n_channels - 1, n_rows // 4), 1)


def train(state: Detector, fit: FirstFit) -> None:
    """Give a fresh state the channels' moments, and stream the rows through it for the rest."""
    channels, isvd = state.channels, state.model.isvd
    channels.anchor = fit.anchor
    channels.last = channels.before_last = fit.anchor + fit.mean
    channels.mean, channels.spread, channels.jitter = fit.mean, fit.spread, fit.jitter
    channels.weight = state.memory
    isvd.basis = np.eye(*isvd.basis.shape)
    isvd.rotation = np.eye(len(isvd.basis))
    state.model.noise = 1
    run = compiled(monitor_rows, Detector, state.dtype, read_only=1)
    run(state.address, fit.rows, np.empty((len(fit.rows), 4), state.dtype), True)
    state.age = state.warmup  # a row of spikes was not learnt, yet it counts


def _spectrum(rows: np.ndarray) -> np.ndarray:
    """The eigenvalues, descending. Gaps left at zero would pass for noise, so they are fitted."""
    gaps, filled = np.isnan(rows), np.nan_to_num(rows)
    for _ in range(FILL_ROUNDS if gaps.any() else 0):
        left, values, right = np.linalg.svd(filled, full_matrices=False)
        signal = np.maximum(values - np.median(values), 0)
        filled = np.where(gaps, (left * signal) @ right, filled)
    return np.asarray(np.linalg.svdvals(filled) ** 2 / len(rows))


def _average(values: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    counts = np.isfinite(values).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / np.maximum(counts, 1), otherwise)
