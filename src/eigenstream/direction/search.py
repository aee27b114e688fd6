"""The MUSIC search: the directions whose steering vectors lie nearest to a signal subspace."""

import math

import numpy as np

from eigenstream.direction.geometry import SensorArray
from eigenstream.direction.grid import Grid

MAX_TABLE_SIZE = 50_000_000
_PIECE = 50_000  # values searched at once, so that they stay in the processor's cache
_REACH = 1.5  # grid steps: how far a peak may move, and how near two peaks are one


class BearingSearch:
    """A grid of steering vectors, ``step`` degrees apart, for each of some wavelengths."""

    def __init__(
        self,
        array: SensorArray,
        wavelengths: np.ndarray,
        elevation: bool,
        step: float,
        dtype: type[np.complexfloating],
    ) -> None:
        self._grid = grid = Grid(array, elevation, math.radians(step))
        if (size := len(wavelengths) * len(array) * grid.size) > MAX_TABLE_SIZE:
            raise ValueError(
                f"A search in steps of {step:.2g}° needs {size:,} numbers, and the limit is "
                f"{MAX_TABLE_SIZE:,}. Check the positions' unit, or seek the azimuth alone."
            )
        real = np.finfo(dtype).dtype
        points = grid.points(*np.indices(grid.shape, float).reshape(2, -1))
        leads = np.ascontiguousarray(array.leads(points @ array.frame).T, real)
        phases = (2 * np.pi / wavelengths).astype(real)[:, None, None] * leads
        self._table = np.empty(phases.shape, dtype)
        self._table.real, self._table.imag = np.cos(phases), -np.sin(phases)
        self._table *= len(array) ** -0.5

        is_inner = np.zeros(grid.shape, bool)
        is_inner[slice(1, -1) if elevation else 0, 1:-1] = True
        self._piece = max(_PIECE // grid.size, 1)
        self._is_inner = np.tile(is_inner.ravel(), self._piece)
        self._is_real = np.tile(np.linalg.norm(points, axis=1) < 1 + 1e-9, self._piece)
        self._strides = (1, grid.shape[1]) if elevation else (1,)
        near = np.array([-1, 0, 1])
        self._patch = (near + near[:, None] * sum(self._strides[1:]))[..., None]

    def peaks(self, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best directions for orthonormal rows of shape (n_wavelengths, m, k, n).

        Returns unit vectors of shape (n_wavelengths, m, k, 3), best first, and the share of each
        one's steering vector that lies in the subspace. Both are NaN where there is no peak.
        """
        n_waves, m, k, _ = bases.shape
        waves = max(self._piece // m, 1)
        found = []
        for wave in range(0, n_waves, waves):
            for row in range(0, m, self._piece):
                piece = bases[wave : wave + waves, row : row + self._piece]
                fits = _fits(piece, self._table[wave : wave + waves])
                places = self._summits(fits)
                first = (wave * m + row) * self._grid.size
                found.append((first + places, fits[places + self._patch]))
        places, patches = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        owners, cells = np.divmod(places, self._grid.size)
        points, fits = self._best(owners, *self._refined(cells, patches), n_waves * m, k)
        return self._grid.directions(points).reshape(n_waves, m, k, 3), fits.reshape(n_waves, m, k)

    def _summits(self, fits: np.ndarray) -> np.ndarray:
        """The places of the local maxima among real directions."""
        is_summit, is_real = self._is_inner[: len(fits)].copy(), self._is_real[: len(fits)]
        for stride in self._strides:
            rises = fits[stride:] > fits[:-stride]
            is_summit[stride:] &= rises | ~is_real[:-stride]
            is_summit[:-stride] &= ~(rises & is_real[stride:])
        return np.flatnonzero(is_summit)

    def _refined(self, cells: np.ndarray, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point and height of the top of the paraboloid through each 3×3 patch."""
        (a, south, b), (west, middle, east), (c, north, d) = patches
        slope_x, slope_y = (east - west) / 2, (north - south) / 2
        bend_x = np.maximum((middle - east) + (middle - west), 1e-12)
        bend_y = np.maximum((middle - north) + (middle - south), 1e-12)
        twist = ((b - a) + (c - d)) / 4
        twist *= twist**2 < 0.99 * bend_x * bend_y

        rows, columns = (index.astype(a.dtype) for index in np.divmod(cells, self._grid.shape[1]))
        y = (bend_x * slope_y - twist * slope_x) / (bend_x * bend_y - twist**2)
        y = self._grid.within_reach(rows + y.clip(-_REACH, _REACH), columns)[0] - rows
        x = (slope_x - twist * y) / bend_x
        x = self._grid.within_reach(rows, columns + x.clip(-_REACH, _REACH))[1] - columns
        rise = x * (slope_x - bend_x * x / 2 - twist * y) + y * (slope_y - bend_y * y / 2)
        # Of a ridge's twin summits, the one that had less far to climb is the more accurate.
        return self._grid.points(rows + y, columns + x), middle + 0.8 * rise

    def _best(
        self, owners: np.ndarray, points: np.ndarray, heights: np.ndarray, m: int, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The k highest peaks of each of m subspaces, counting a ridge's twin summits once."""
        best, fits = np.full((m, k, 3), np.nan, points.dtype), np.full((m, k), np.nan)
        for j in range(k):
            highest = np.full(m, -np.inf, heights.dtype)
            np.maximum.at(highest, owners, heights)
            won = np.flatnonzero(heights == highest[owners])
            best[owners[won], j], fits[owners[won], j] = points.take(won, axis=0), heights[won]
            if j < k - 1:
                apart = points - best[:, j].take(owners, axis=0)
                left = np.einsum("ij,ij->i", apart, apart) > (_REACH * self._grid.step) ** 2
                owners, points, heights = owners[left], points.compress(left, 0), heights[left]
        return best, fits


def _fits(bases: np.ndarray, table: np.ndarray) -> np.ndarray:
    """‖Uᴴa‖² at every grid point, for one subspace after another."""
    parts = (bases[:, :, 0] @ table).view(table.real.dtype).ravel()
    parts *= parts
    for j in range(1, bases.shape[2]):
        more = (bases[:, :, j] @ table).view(parts.dtype).ravel()
        parts += np.square(more, out=more)
    return parts[::2] + parts[1::2]
