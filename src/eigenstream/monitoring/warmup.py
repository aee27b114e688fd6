"""The first warm-up: a batch fit of each channel, and the choice of k."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.language import LOUDEST
from eigenstream.kernels.monitor import Detector, monitor_rows

PROMINENCE = 4  # over the largest eigenvalue that noise gives (Marchenko and Pastur)
LEAST_ENERGY = 1e-4  # of a channel's


class FirstFit(NamedTuple):
    """The warm-up's rows with their spikes made gaps, and each channel's moments."""

    rows: np.ndarray
    anchor: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    jitter: np.ndarray


def fit_channels(rows: np.ndarray) -> FirstFit:
    """Fit rows whose gaps are NaN. A channel with no reading counts as constant at zero."""
    loudest = LOUDEST.of(rows.dtype)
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
    innovations = np.nan_to_num(levels[1:] - persistence * np.nan_to_num(levels[:-1]))
    sizes = np.linalg.norm(innovations, axis=0)
    energies = np.linalg.svdvals(innovations / np.where(sizes > 0, sizes, 1)) ** 2
    needed = int(np.searchsorted(np.cumsum(energies), share * energies.sum())) + 1
    n_rows, n_channels = fit.rows.shape
    # What is left counts as equal noise, so it must hold no direction far above what noise gives.
    left = np.cumsum(energies[::-1])[::-1] / (n_channels - np.arange(len(energies)))
    noise_edge = (1 + np.sqrt(n_channels / n_rows)) ** 2 * np.maximum(left, LEAST_ENERGY)
    while needed < len(energies) and energies[needed] > PROMINENCE * noise_edge[needed]:
        needed += 1
    # One direction is left to measure the noise, and each needs samples to be learnt from.
    return max(min(needed, n_channels - 1, n_rows // 4), 1)


def train(state: Detector, fit: FirstFit) -> None:
    """Give a fresh state the channels' moments, and stream the rows through it for the rest."""
    channels, isvd = state.channels, state.model.isvd
    channels.anchor = channels.last = channels.before_last = fit.anchor
    channels.mean, channels.spread, channels.jitter = fit.mean, fit.spread, fit.jitter
    channels.weight = state.memory
    isvd.basis = np.eye(*isvd.basis.shape)
    isvd.rotation = np.eye(len(isvd.basis))
    state.model.noise = 1
    run = compiled(monitor_rows, Detector, state.dtype, read_only=1)
    run(state.address, fit.rows, np.empty((len(fit.rows), 4), state.dtype), True)
    state.age = state.warmup  # a row of spikes was not learnt, yet it counts


def _average(values: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    counts = np.isfinite(values).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / np.maximum(counts, 1), otherwise)
