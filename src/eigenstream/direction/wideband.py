"""Bearings of sounds: MUSIC in each frequency bin, and a vote among the bins."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from eigenstream.checks import check_number
from eigenstream.direction import votes
from eigenstream.direction.bins import MEMORY, Bins, Looks
from eigenstream.direction.geometry import SensorArray
from eigenstream.direction.search import BearingSearch

SPEED_OF_SOUND = 343.0  # in air at 20 °C, in m/s
MAX_ENERGY = 1e12  # the bins' energies must fit single precision
_PIECE = 2**19  # readings worked on together
_SNAPSHOTS = (1 + MEMORY) / (1 - MEMORY)  # that a bin's tracker remembers, in effect


class Reports(NamedTuple):
    """The sources at m times: best supported first, and NaN for one that is not heard."""

    #: (m,): seconds since the first reading.
    time: np.ndarray
    #: (m, n_sources), in degrees.
    azimuth: np.ndarray
    #: (m, n_sources), in degrees; zero where elevation is not sought.
    elevation: np.ndarray
    #: (m, n_sources): each source's share of the recent votes, from 0 to 1.
    share: np.ndarray


class WidebandMUSIC:
    """Follow the bearings of sounds in a stream of readings from several microphones.

    Each frequency bin has an incremental SVD with a memory of a few frames. After every third
    frame length a bin counts the sources that it holds, and votes for their MUSIC directions.
    Bearings are the peaks of the recent votes. Time is linear in the stream, and memory fixed.

    Parameters
    ----------
    positions : array of shape (n,), (n, 2) or (n, 3)
        In metres, a row for each channel.
    sample_rate : float
        In Hz.
    n_sources : int
        The most sources to report, fewer than the microphones.
    elevation : bool or None
        Seek elevation too. None does so unless the microphones lie on a line.
    half_life : float
        Seconds after which a vote counts half.
    min_frequency, max_frequency : float
        The band, in Hz. None ends it where the array starts to alias, or at 8 kHz.
    speed : float
        Of the waves, in m/s.
    frame : float
        Seconds in a frame. It must be well above the time that a wave takes to cross the array.

    Attributes
    ----------
    frequencies : ndarray
        Those of the bins in use, in Hz.
    interval : float
        Seconds from one report to the next.
    """

    def __init__(
        self,
        positions: ArrayLike,
        sample_rate: float,
        n_sources: int = 1,
        *,
        elevation: bool | None = None,
        half_life: float = 0.5,
        min_frequency: float = 200.0,
        max_frequency: float | None = None,
        speed: float = SPEED_OF_SOUND,
        frame: float = 0.032,
    ) -> None:
        sizes = {"sample_rate": sample_rate, "half_life": half_life, "speed": speed, "frame": frame}
        for name, size in sizes.items():
            check_number(name, size, 0, np.inf, open_low=True, open_high=True)
        array = SensorArray(positions)
        self.elevation = array.dimension > 1 if elevation is None else elevation
        self.array = array = array if self.elevation else array.flattened()
        if not isinstance(n_sources, int | np.integer) or not 0 < n_sources < len(array):
            raise ValueError(
                f"{len(array)} microphones cannot find {n_sources!r} sources. "
                f"Choose a whole number from 1 to {len(array) - 1}."
            )
        self.n_sources, self.sample_rate = n_sources, sample_rate

        check_number("the samples in a frame", frame * sample_rate, 16, 2**15)
        length = 2 * fft.next_fast_len(round(frame * sample_rate / 2), real=True)
        frequencies = fft.rfftfreq(length, 1 / sample_rate)
        band = _band(frequencies, array, speed, min_frequency, max_frequency)
        if (crossing := array.aperture / speed) > frame / 4:
            raise ValueError(
                f"A wave takes {crossing:.2g} s to cross the array's {array.aperture:.3g} m. "
                f"Choose a frame of {4 * crossing:.2g} s or more, not {frame:g}."
            )
        self.frequencies = frequencies[band]
        wavelengths = speed / self.frequencies
        # Sources that share a bin make narrow ridges, which need a finer grid.
        step = min(10 if n_sources == 1 else 5, math.degrees(wavelengths[-1] / array.aperture) / 5)
        self._search = BearingSearch(array, wavelengths, self.elevation, step, np.complex64)
        self._bins = Bins(len(array), n_sources, length, band)
        self.interval = self._bins.period / sample_rate
        self._memory = 0.5 ** (self.interval / half_life)
        self._recent, self._whole = np.zeros((2, 3, votes.CELLS))
        self._count = 0

    def process(self, X: ArrayLike) -> Reports:
        """Take any number of readings, of shape (rows, n), and give the reports that fall due.

        How the stream is cut into calls changes only rounding.
        """
        readings = self._checked(X)
        step = max(_PIECE // len(self.array), 1)
        pieces = [readings[start : start + step] for start in range(0, len(readings) or 1, step)]
        reports = [self._process(piece.astype(np.float32)) for piece in pieces]
        return Reports(*map(np.concatenate, zip(*reports, strict=True)))

    def overall(self) -> votes.Sources:
        """The ``azimuth``, ``elevation`` and ``share`` of still sources, over the whole stream."""
        return votes.Sources(*(row[0] for row in votes.elect(self._whole[None], self.n_sources)))

    def _process(self, readings: np.ndarray) -> Reports:
        looks = self._bins.push(readings)
        count = looks.bases.shape[1]
        if not count:
            return Reports(np.empty(0), *np.empty((3, 0, self.n_sources)))
        tallies = self._tallies(looks)
        recent = np.empty_like(tallies)
        for index, tally in enumerate(tallies):
            recent[index] = self._recent = self._memory * self._recent + tally
        sources = votes.elect(recent, self.n_sources)
        self._whole += tallies[np.isfinite(sources.azimuth[:, 0])].sum(axis=0)
        ends = (self._count + 1 + np.arange(count)) * self._bins.period + self._bins.delay
        self._count += count
        return Reports(ends / self.sample_rate, *sources)

    def _tallies(self, looks: Looks) -> np.ndarray:
        """Each bin holds as many sources as there are energies before their steepest fall."""
        energies = np.maximum(looks.energies, 1e-6 * looks.energies[..., :1] + 1e-30)
        # Noise alone spreads its energies as Marchenko and Pastur say, and more in the last few.
        n, ranks = len(self.array), np.arange(self.n_sources, dtype=np.float32)
        clear_fall = (1 + math.sqrt(n / _SNAPSHOTS)) ** 2 * (2 + 5 / (n - 1 - ranks) ** 2)
        falls = energies[..., :-1] / (energies[..., 1:] * clear_fall)
        steepest = falls.argmax(axis=-1, keepdims=True)
        clarity = np.minimum(np.take_along_axis(falls, steepest, axis=-1), 1)
        # A bin that has fallen quiet still remembers its source, but has nothing new to say.
        clarity *= np.minimum(2 * looks.fresh[..., None] / energies[..., :1], 1)
        is_held = ranks <= steepest
        directions, fits = self._search.peaks(looks.bases * is_held[..., None])
        trust = np.where(is_held, np.square(np.square(clarity * fits)), 0)
        # A bearing's variance falls with the square of the frequency.
        return votes.tally(directions, trust, self.frequencies**2)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        readings = np.asarray(X)
        if readings.dtype.kind not in "iuf" or readings.shape[1:] != (len(self.array),):
            raise ValueError(
                f"X holds {readings.dtype} of shape {readings.shape}. Give real readings, with a "
                f"column for each of the {len(self.array)} positions."
            )
        if readings.size and not (readings.min() > -MAX_ENERGY and readings.max() < MAX_ENERGY):
            row, column = np.argwhere(~(np.abs(readings) < MAX_ENERGY))[0]
            raise ValueError(
                f"Channel {column + 1} reads {readings[row, column]} in row {row} of this block. "
                f"Give finite readings within ±{MAX_ENERGY:g}."
            )
        return readings


def _band(
    frequencies: np.ndarray, array: SensorArray, speed: float, low: float, high: float | None
) -> slice:
    """The bins from ``low`` to ``high``, which must not alias."""
    limit = speed / array.shortest_wavelength
    aliasing = f"Microphones {array.shortest_wavelength / 2:.3g} m apart alias above {limit:.0f} Hz"
    check_number("min_frequency", low, 0, np.inf, open_high=True)
    if high is None:
        high = min(limit, low + 7800)
    check_number("max_frequency", high, 0, np.inf)
    if high > limit + 0.5:
        raise ValueError(f"{aliasing}. Choose a highest frequency up to that, not {high:g}.")
    if low >= limit:
        raise ValueError(
            f"{aliasing}, and the band starts at {low:g} Hz. Give the positions in metres, "
            "or choose a lower band."
        )
    # A constant offset leaks into the first two bins, and the last has no phase.
    (inside,) = np.nonzero((frequencies[2:-1] >= low) & (frequencies[2:-1] <= high))
    if not inside.size:
        raise ValueError(
            f"No bin lies between {low:g} and {high:g} Hz: they run from {frequencies[2]:g} to "
            f"{frequencies[-2]:g} Hz. Choose a wider band or a longer frame."
        )
    return slice(inside[0] + 2, inside[-1] + 3)
