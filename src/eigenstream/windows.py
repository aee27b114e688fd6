"""Windows of signals as samples: from a stream of readings to a stream of vectors, and back."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from eigenstream.checks import check_count, check_number

#: The most values in one window, over all its signals.
MAX_WIDTH = 100_000
#: The fewest bins in a band. In few bins noise can all but cancel, and the log's dip would alarm.
FEWEST_BINS = 2
#: So a band of up to this many bins also gets a share of the next one's power, as if it leaked.
NARROW_BINS, LEAK = 3, 0.01
#: Added to each band's power, so that silence reads -300 dB.
SILENCE = 1e-30
#: So is this share of the window's power, which covers float32's rounding errors.
DYNAMIC_RANGE = 1e-10
_CACHED_VALUES = 2**16  # readings that are transformed at once


class Windower:
    """Cut one or several signals into windows as they arrive.

    Window ``i`` covers readings ``i * hop`` to ``i * hop + window - 1``, however the stream is
    cut into calls. Fewer than ``window`` readings are kept between calls.

    Parameters
    ----------
    window : int
        Readings of each signal in a window.
    hop : int, optional
        Readings from the start of one window to the start of the next; ``window`` by default.
    bands : int, optional
        Turn each signal's window into its power, in decibels, in this many bands of frequency,
        spaced geometrically. At most ``window / 4``. The window's mean is left out, and one gap
        makes all of that signal's bands gaps.
    sample_rate : float, optional
        Readings a second, with which ``names`` gives the bands in hertz.

    Attributes
    ----------
    ends : ndarray of shape (n_windows,)
        For each window of the latest ``push``, the index in its input of the window's last row.
    width : int
        The values that a window gives for each signal: ``bands``, or else ``window``.

    Examples
    --------
    >>> windower = Windower(window=3, hop=2)
    >>> windower.push([0, 1, 2, 3])
    array([[0., 1., 2.]])
    >>> windower.push([4, 5, 6])
    array([[2., 3., 4.],
           [4., 5., 6.]])
    >>> Windower(64, bands=3, sample_rate=6400).names(["x"])
    ['x[50-250 Hz]', 'x[250-950 Hz]', 'x[950-3200 Hz]']
    """

    def __init__(
        self,
        window: int,
        hop: int | None = None,
        bands: int | None = None,
        sample_rate: float | None = None,
    ) -> None:
        self.window = check_count("window", window)
        self.hop = self.window if hop is None else check_count("hop", hop)
        self.bands = None if bands is None else check_count("bands", bands)
        if self.bands and self.window < (least := 2 * FEWEST_BINS * self.bands):
            raise ValueError(
                f"`bands={bands}` needs windows of {least:,} readings or more, not {window:,}. "
                "Choose fewer bands, or a longer `window`."
            )
        if sample_rate is not None:
            check_number("`sample_rate`", sample_rate, 0, np.inf, open_low=True, open_high=True)
        self.sample_rate = None if sample_rate is None else float(sample_rate)
        self.width = self.bands or self.window
        self.ends = np.empty(0, np.int64)
        self._n_signals = 0  # until the first readings arrive
        #: By key: the readings that are kept, and how many to pass over where the hop is long.
        self.pending: dict[str, tuple[np.ndarray, int]] = {}

    def push(self, X: ArrayLike, key: str = "") -> np.ndarray:
        """Take readings and return the windows that they complete.

        ``X`` has shape (n_rows,) or (n_rows, n_signals). The result has shape
        (n_windows, n_signals * width): signal by signal, each with its oldest reading or its lowest
        band first. With a small hop it is up to ``window / hop`` times the size of ``X``.
        Each ``key``, such as a machine of a fleet, is a stream of its own.
        """
        readings = self._checked(X)
        tail, skip = self.pending.get(key, (readings[:0], 0))
        stream = np.concatenate([tail, readings[skip:]]) if len(tail) else readings[skip:]
        starts = np.arange(0, len(stream) - self.window + 1, self.hop)
        windows = np.empty((len(starts), stream.shape[1], self.width), stream.dtype)
        if len(starts):
            cut = sliding_window_view(stream, self.window, axis=0)[:: self.hop]
            step = max(_CACHED_VALUES // (cut[0].size or 1), 1)
            for piece in (slice(first, first + step) for first in range(0, len(cut), step)):
                windows[piece] = band_levels(cut[piece], self.bands) if self.bands else cut[piece]
        self.ends = starts + (self.window - 1 + skip - len(tail))
        used = len(starts) * self.hop
        skip = max(skip - len(readings), 0) + max(used - len(stream), 0)
        if len(readings):
            self.pending[key] = stream[used:].copy(), skip
        self._n_signals = stream.shape[1]
        return windows.reshape(len(starts), stream.shape[1] * self.width)

    def names(self, signals: Sequence[str]) -> list[str]:
        """Name each entry by its signal and lag or band, such as ``flow[-2]`` or ``x[band 1]``."""
        self.check_width(len(signals))
        labels = list(map(str, range(1 - self.window, 1)))
        if self.bands and self.sample_rate:
            bins = np.minimum(band_edges(self.window, self.bands) - 0.5, self.window / 2)
            spacing = self.sample_rate / self.window
            decimals = max(0, 1 - int(np.floor(np.log10(spacing))))  # two digits of a bin
            hertz = [f"{edge * spacing:.{decimals}f}" for edge in bins]
            labels = [f"{low}-{high} Hz" for low, high in pairwise(hertz)]
        elif self.bands:
            labels = [f"band {band + 1}" for band in range(self.bands)]
        return [f"{signal}[{label}]" for signal in signals for label in labels]

    @property
    def settings(self) -> dict[str, Any]:
        """The parameters, by name. ``Windower(**settings)`` starts afresh."""
        return {name: getattr(self, name) for name in ("window", "hop", "bands", "sample_rate")}

    def state(self) -> dict[str, np.ndarray]:
        """The settings and pending readings, as arrays that ``numpy.savez`` can store."""
        tails = [tail for tail, _ in self.pending.values()] or [np.empty((0, self._n_signals))]
        counts = {key: (len(tail), skip) for key, (tail, skip) in self.pending.items()}
        given = {name: np.array(x) for name, x in self.settings.items() if x is not None}
        return given | {"tail": np.concatenate(tails), "counts": np.array(json.dumps(counts))}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> "Windower":
        """Carry on from where ``state`` was taken."""
        values = {name: array.item() for name, array in state.items() if name != "tail"}
        tails, skip = np.array(state["tail"]), values.pop("skip", 0)  # as formats 1 and 2 held it
        counts = json.loads(values.pop("counts", "{}")) or {"": (len(tails), skip)}
        windower = cls(**values)
        for key, (length, skip) in counts.items():
            tail, tails = tails[:length], tails[length:]
            fits = tail.ndim == 2 and len(tail) == length < windower.window
            if not (fits and 0 <= skip < windower.hop):
                raise ValueError(
                    f"The saved readings (shape {tail.shape}, {skip} to skip) do not fit "
                    f"window={windower.window} and hop={windower.hop}. Use an undamaged state."
                )
            windower._n_signals = tail.shape[1]
            if length or skip:
                windower.pending[key] = tail, skip
        return windower

    def _checked(self, X: ArrayLike) -> np.ndarray:
        readings, signals = np.asarray(X), self._n_signals
        if readings.dtype.kind not in "fc":
            readings = readings.astype(np.float64)
        if readings.dtype.kind == "c" and self.bands:
            raise ValueError("`bands` takes real signals. Give I and Q as two columns.")
        if readings.ndim == 1:
            readings = readings[:, None] if len(readings) else readings.reshape(0, signals)
        if readings.ndim != 2 or signals not in (0, readings.shape[1]):
            raise ValueError(
                f"X has shape {np.shape(X)}, not (n_rows, {signals or 'n_signals'}). "
                "Give a column for each signal, the same in every call."
            )
        self.check_width(readings.shape[1])
        return readings

    def check_width(self, signals: int) -> None:
        """Refuse more signals than a window may hold."""
        if signals * self.window > MAX_WIDTH:
            raise ValueError(
                f"window={self.window:,} over {signals:,} signals exceeds the limit of "
                f"{MAX_WIDTH:,} values a sample. Choose a shorter window or fewer signals."
            )


@lru_cache(16)
def band_edges(window: int, bands: int) -> np.ndarray:
    """The first bin of each band, and the end of the last. Bin k has k cycles in a window."""
    edges, end = [1], window // 2 + 1
    for left in range(bands, 0, -1):  # the bands that had to be wider leave the rest less room
        geometric = round(edges[-1] * (end / edges[-1]) ** (1 / left))
        edges.append(max(geometric, edges[-1] + FEWEST_BINS))
    return np.array(edges)


@lru_cache(16)
def _taper(window: int) -> np.ndarray:
    """Tukey's window, which is flat in its middle half.

    Hann's would count half of the readings in effect, and this counts three quarters. So levels
    are steadier, and fewer knocks are lost between windows.
    """
    from_end = np.minimum(np.arange(window), window - np.arange(window))
    return np.asarray(np.sin(2 * np.pi * np.minimum(from_end / window, 0.25)) ** 2)


@np.errstate(invalid="ignore", over="ignore")
def band_levels(windows: np.ndarray, bands: int) -> np.ndarray:
    """Each band's share of the variance along the last axis, in decibels.

    ``kernels/bands.py`` is the same for a device.
    """
    weights = _taper(window := windows.shape[-1])
    readings = np.subtract(windows, windows[..., :1], dtype=float, order="C")  # silence gives 0
    readings -= readings.mean(axis=-1, keepdims=True)
    readings *= weights * np.sqrt(2 / window / (weights @ weights))
    squares = np.square(np.fft.rfft(readings).view(float))  # of real and imaginary parts, in turn
    if window % 2 == 0:  # the last bin has no twin among the negative frequencies
        squares[..., -2] /= 2
    edges = band_edges(window, bands)
    powers = np.add.reduceat(squares, 2 * edges[:-1], axis=-1)
    total = powers.sum(axis=-1, keepdims=True)
    beside = powers[..., [*range(1, bands), max(bands - 2, 0)]]  # the last takes the one before
    powers += LEAK * (np.diff(edges) <= NARROW_BINS) * beside
    levels = 10 * np.log10(powers + DYNAMIC_RANGE * total + SILENCE)
    return np.where(np.isfinite(total), levels, np.nan)


def band_of(entry: str, signal: str) -> str | None:
    """The band in the name of one of a signal's entries, if it has one."""
    found = entry != signal and re.search(r"\[(band \d+|[\d.-]+ Hz)\]$", entry)
    return found[1] if found else None


def overlap_add(windows: ArrayLike, window: int, hop: int | None = None) -> np.ndarray:
    """Rebuild signals from consecutive windows, averaging where they overlap.

    ``windows`` has shape (n_windows, n_signals * window), as `Windower.push` returns them. The
    result has shape (n_rows, n_signals), with NaN for readings that no window covers.
    """
    window = check_count("window", window)
    hop = window if hop is None else check_count("hop", hop)
    rows = np.asarray(windows)
    if rows.ndim != 2 or rows.shape[1] % window:
        raise ValueError(
            f"windows has shape {rows.shape}, but needs rows whose length is a multiple of "
            f"window={window}. Pass the window that they were cut with."
        )
    pieces = rows.reshape(len(rows), rows.shape[1] // window, window)
    length = (len(rows) - 1) * hop + window if len(rows) else 0
    total = np.zeros((length, pieces.shape[1]), np.result_type(rows, np.float32))
    cover = np.zeros((length, 1), np.float32)
    for lag in range(window):
        places = slice(lag, lag + len(rows) * hop, hop)
        total[places] += pieces[:, :, lag]
        cover[places] += 1
    return np.divide(total, cover, out=np.full_like(total, np.nan), where=cover > 0)
