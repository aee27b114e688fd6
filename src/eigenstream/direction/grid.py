"""The directions that an array can tell apart, as rows and columns."""

import math

import numpy as np

from eigenstream.direction.geometry import SensorArray


class Grid:
    """Points in the array's frame, with a rim of one step so that each has neighbours all round.

    A line or a plane feels only a direction's shadow on it. Its points are such shadows, evenly
    spaced, because peaks are symmetric in them and so interpolate well. ``step`` is in radians.
    """

    def __init__(self, array: SensorArray, elevation: bool, step: float) -> None:
        if elevation and array.dimension == 1:
            raise ValueError(
                "The sensors lie on a line, which cannot tell elevation. Seek the azimuth alone."
            )
        self._array, self.step, self.has_rows = array, step, elevation
        self._has_shadows = array.dimension == 1 + elevation
        self._n_columns = math.ceil((2 if array.dimension == 1 else 2 * math.pi) / step)
        self._n_rows = math.ceil((1 if self._has_shadows else math.pi) / step)
        self.shape = self._n_rows + 2 if elevation else 1, self._n_columns + 2
        self.size = math.prod(self.shape)

    def points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The points, along a new last axis, at indices that need not be whole."""
        points = np.zeros((*columns.shape, 3), columns.dtype)
        if self._array.dimension == 1:
            points[..., 0] = 2 * (columns - 1) / (self._n_columns - 1) - 1
            return points
        # A pole lies between two rows, so that no two points coincide.
        radius = (rows - 0.5) / (self._n_rows - 0.5) if self.has_rows else 1
        if self.has_rows and not self._has_shadows:
            from_pole = (rows - 0.5) * (math.pi / self._n_rows)
            radius, points[..., 2] = np.sin(from_pole), np.cos(from_pole)
        around = (columns - 1) * (2 * math.pi / self._n_columns)
        points[..., 0], points[..., 1] = radius * np.cos(around), radius * np.sin(around)
        return points

    def within_reach(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest indices of shadows that a real direction can cast."""
        if self._array.dimension == 1:
            return rows, columns.clip(1, self._n_columns)
        return np.minimum(rows, self._n_rows) if self._has_shadows else rows, columns

    def directions(self, points: np.ndarray) -> np.ndarray:
        """The unit vectors, in the positions' frame, that points stand for."""
        directions = points.astype(float)
        if self._has_shadows:
            rest = 1 - np.einsum("...i,...i", directions, directions)
            directions[..., self._array.dimension] = np.sqrt(np.maximum(rest, 0))
        return directions @ self._array.frame
