"""Bearings from complex snapshots at one wavelength, on top of any tracker."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from eigenstream.checks import check_count, check_number
from eigenstream.direction.geometry import Bearings, SensorArray, bearings_of
from eigenstream.direction.search import BearingSearch
from eigenstream.kernels.language import MIN_ENERGY
from eigenstream.trackers import validation
from eigenstream.trackers.base import Tracker
from eigenstream.trackers.per_sample import PerSampleTracker

_PIECE = 2**18  # numbers in the subspaces that are searched together


class Finder:
    """What MUSIC and ESPRIT share: feeding the tracker, and keeping each source in its column."""

    def __init__(self, tracker: Tracker, array: SensorArray, wavelength: float) -> None:
        check_number("wavelength", wavelength, 0, np.inf, open_low=True, open_high=True)
        if array.aliases(wavelength):
            raise ValueError(
                f"At wavelength={wavelength:g} different directions give these sensors the same "
                f"readings. Keep to wavelengths from {array.shortest_wavelength:g} up, in the "
                "positions' unit."
            )
        if tracker.center:
            raise ValueError(
                "A tracker with center=True loses any source of steady phase. Pass center=False."
            )
        k, n = tracker.n_components, len(array)
        if not isinstance(k, int | np.integer) or not 0 < k < n:
            raise ValueError(
                f"n_components={k!r} leaves {n} sensors no signal or no noise. Choose the number "
                f"of sources, from 1 to {n - 1}, or for a minor tracker {n} less that number."
            )
        self.tracker, self.array, self.wavelength = tracker, array, wavelength
        self.n_sources = int(n - k if tracker.is_minor else k)
        self._latest = np.zeros((self.n_sources, 3))  # where each column's source was last seen
        self._count = 0

    def locate(self) -> Bearings:
        """The bearings that the tracker gives now, each of shape (n_sources,); NaN in silence."""
        return bearings_of(self._found(self._rows()[None])[0])

    def update(self, snapshot: ArrayLike) -> Bearings:
        """Learn one snapshot of shape (n_sensors,), and ``locate``."""
        self._admit(*validation.sample_as_table(snapshot))
        self.tracker.update(snapshot)
        self._count += 1
        return self.locate()

    def follow(self, X: ArrayLike, every: int = 1) -> Bearings:
        """Learn snapshots of shape (m, n_sensors), and locate the sources after each.

        With ``every``, only after each that many, counted across calls. The results have a row
        for each time and a column for each source, which it keeps as it moves.
        """
        check_count("every", every)
        snapshots = self._admit(*validation.as_table(X))
        stops = range(every - self._count % every, len(snapshots) + 1, every)
        self._count += len(snapshots)
        found, start = [np.empty((0, self.n_sources, 3))], 0
        step = max(_PIECE // len(self.array) ** 2, 1)
        is_single = every == 1 and isinstance(self.tracker, PerSampleTracker)
        for first in range(0, len(stops), step):
            subspaces = []
            for stop in stops[first : first + step]:
                if is_single:
                    self.tracker.update(snapshots[start])
                else:
                    self.tracker.partial_fit(snapshots[start:stop])
                subspaces.append(self._rows())
                start = stop
            found.append(self._found(np.array(subspaces)))
        self.tracker.partial_fit(snapshots[start:])
        return bearings_of(np.concatenate(found))

    def _directions(self, bases: np.ndarray) -> np.ndarray:
        """Unit vectors (m, n_sources, 3) from orthonormal rows (m, n_sources, n_sensors)."""
        raise NotImplementedError

    def _admit(self, table: Any, names: Any) -> np.ndarray:
        """Check all the snapshots before any is learnt."""
        self._check(table.shape[1], table.dtype)
        self.tracker.admit(table, names)
        return np.ascontiguousarray(table, self.tracker.dtype_)

    def _check(self, n_channels: int, dtype: np.dtype) -> None:
        if n_channels != len(self.array):
            raise ValueError(
                f"The snapshots have {n_channels} channels, and there are {len(self.array)} "
                "positions. Give a column for each sensor, in the positions' order."
            )
        if dtype.kind != "c":
            raise ValueError(
                f"The snapshots are {dtype}, and so have no phase. Give complex (I/Q) samples, "
                "or use WidebandMUSIC on real signals."
            )

    def _found(self, rows: np.ndarray) -> np.ndarray:
        """Each source's direction, for a stack of what ``_rows`` gave."""
        directions = self._directions(self._signal(rows))
        directions[~rows.any(axis=(1, 2))] = np.nan
        return self._linked(directions)

    def _rows(self) -> np.ndarray:
        """Rows that span the signal or the noise; zeros if the tracker remembers only silence."""
        tracker: Any = self.tracker
        if isinstance(tracker, PerSampleTracker):
            state = tracker.state
            if len(state.basis) > state.n_components and not tracker.is_minor:  # with spare rows
                rows = tracker.basis_
            else:  # the stored rows are the cheapest to read
                rows = (state.average.basis if state.averages else state.basis).copy()
            is_heard = state.variances.energy.value > MIN_ENERGY.of(state.dtype)
        else:
            rows, is_heard = tracker.components_, tracker.var_.sum() > MIN_ENERGY
        return rows if is_heard else np.zeros_like(rows)

    def _signal(self, rows: np.ndarray) -> np.ndarray:
        """Orthonormal rows for the signal, from a stack of what ``_rows`` gave."""
        self._check(rows.shape[2], rows.dtype)
        columns = rows.astype(complex).mT
        tracker = self.tracker
        is_stored = isinstance(tracker, PerSampleTracker)
        if tracker.state.gaps.spans_noise if is_stored else tracker.is_minor:
            return np.linalg.qr(columns, mode="complete").Q.mT[:, rows.shape[1] :]
        return np.linalg.qr(columns).Q.mT

    def _linked(self, directions: np.ndarray) -> np.ndarray:
        """Order each time's directions so that the sources move least; at first, by azimuth."""
        if self.n_sources == 1:
            return directions
        if not self._latest.any():
            self._latest = np.nan_to_num(directions[0, bearings_of(directions[0])[0].argsort()])
        known = np.nan_to_num(directions)
        is_whole = known.any(axis=2).all(axis=1).tolist()
        orders, latest = [], self._latest
        for now, whole in zip(known, is_whole, strict=True):
            orders.append(linear_sum_assignment(latest.dot(now.T), True)[1])
            now = now.take(orders[-1], axis=0)
            latest = now if whole else np.where(now.any(axis=1, keepdims=True), now, latest)
        self._latest = latest
        return np.take_along_axis(directions, np.array(orders)[..., None], axis=1)


class MUSIC(Finder):
    """Multiple signal classification, for sensors anywhere (Schmidt, 1986).

    It searches a grid of g directions, at O(g·n·n_sources) a result, and interpolates.

    Parameters
    ----------
    tracker : any tracker with ``center=False``
        Principal with a component for each source, or minor with the remaining ones. It may
        have learnt already, and it learns what the finder is given.
    positions : array of shape (n,), (n, 2) or (n, 3)
        As for ``SensorArray``.
    wavelength : float
        In the positions' unit.
    elevation : bool
        Seek elevation too. Otherwise the sources are taken to lie in the xy-plane.
    resolution : float or None
        The grid's step in degrees; sources nearer than two steps merge. None gives 1°, or 2°
        with elevation, or less for an array of many wavelengths.
    """

    def __init__(
        self,
        tracker: Tracker,
        positions: ArrayLike,
        wavelength: float,
        *,
        elevation: bool = False,
        resolution: float | None = None,
    ) -> None:
        array = SensorArray(positions)
        super().__init__(tracker, array if elevation else array.flattened(), wavelength)
        if resolution is None:
            beamwidth = np.degrees(wavelength / self.array.aperture)
            resolution = min(2, beamwidth / 8) if elevation else min(1, beamwidth / 32)
        check_number("resolution", resolution, 0, 30, open_low=True)
        waves = np.array([wavelength])
        self._search = BearingSearch(self.array, waves, elevation, resolution, np.complex128)

    def spectrum(self, azimuth: ArrayLike, elevation: ArrayLike = 0.0) -> np.ndarray:
        """The pseudo-spectrum: 1 over the share of each steering vector that lies in the noise."""
        (basis,) = self._signal((rows := self._rows())[None])
        basis *= rows.any()  # silence has a flat spectrum
        steering = self.array.steering(self.wavelength, azimuth, elevation)
        noise = steering - (steering @ basis.conj().T) @ basis
        return len(self.array) / np.maximum(np.vecdot(noise, noise).real, 1e-30)

    def _directions(self, bases: np.ndarray) -> np.ndarray:
        return self._search.peaks(bases[None])[0][0]


class ESPRIT(Finder):
    """Bearings from the shift along a uniform line, with no search (Roy and Kailath, 1989).

    It costs O(n·n_sources²) a result. Unlike the paper's, its least squares weigh pair i of the
    n sensors by i(n − i): equal weights would rest a lone source on the two end sensors.

    Parameters
    ----------
    tracker, wavelength
        As for ``MUSIC``.
    positions : array of shape (n,), (n, 2) or (n, 3)
        Evenly spaced along a line, in any order.
    """

    def __init__(self, tracker: Tracker, positions: ArrayLike, wavelength: float) -> None:
        array = SensorArray(positions).flattened()
        along = array.leads(array.frame[0])
        self._order = along.argsort()
        steps = np.diff(along[self._order])
        self._spacing = steps.mean()
        if array.dimension > 1 or np.abs(steps - self._spacing).max() > 0.01 * self._spacing:
            raise ValueError(
                "ESPRIT needs sensors evenly spaced along a line, to within 1%. Use MUSIC."
            )
        super().__init__(tracker, array, wavelength)

    def _directions(self, bases: np.ndarray) -> np.ndarray:
        rows = bases[:, :, self._order]
        before, after = rows[:, :, :-1], rows[:, :, 1:]
        pairs = np.arange(1, len(self.array))
        weighted = before.conj() * (pairs * pairs[::-1])
        gram = weighted @ before.mT + 1e-12 * np.eye(self.n_sources)
        shifts = np.linalg.eigvals(np.linalg.solve(gram, weighted @ after.mT))
        cosine = np.clip(np.angle(shifts) * self.wavelength / (2 * np.pi * self._spacing), -1, 1)
        return np.stack([cosine, np.sqrt(1 - cosine**2)], axis=-1) @ self.array.frame[:2]
