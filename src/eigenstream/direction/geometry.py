"""Where the sensors are, and what their layout lets them tell apart."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MAX_SENSORS = 1024
_FLAT = 0.01  # an array thinner than this share of its length is a plane or a line


class Bearings(NamedTuple):
    """Directions in degrees, with a last axis of sources; NaN for a source that is not found."""

    azimuth: np.ndarray
    #: Zero where elevation is not sought.
    elevation: np.ndarray


def unit_vectors(azimuth: ArrayLike, elevation: ArrayLike = 0.0) -> np.ndarray:
    """Directions as vectors, along a new last axis."""
    around, up = np.broadcast_arrays(np.radians(azimuth), np.radians(elevation))
    return np.stack([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)], -1)


def bearings_of(vectors: np.ndarray) -> Bearings:
    """The inverse of ``unit_vectors``."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    azimuth = (np.degrees(np.arctan2(y, x)) + 360) % 360
    return Bearings(azimuth, np.degrees(np.arctan2(z, np.hypot(x, y))))


class SensorArray:
    """Sensors at known places, far from the sources.

    Parameters
    ----------
    positions : array of shape (n,), (n, 2) or (n, 3)
        A row for each sensor: x, or x and y, or x, y and z.

    Attributes
    ----------
    dimension : int
        1 for a line, 2 for a plane and 3 otherwise.
    frame : ndarray of shape (3, 3)
        The array's own axes, as rows. A line lies along the first, and a plane across the last.
        Neither can tell its two sides apart, so sources are placed toward the next axis.
    aperture : float
        The distance between the farthest two sensors.
    """

    def __init__(self, positions: ArrayLike) -> None:
        self.positions = _checked(positions)
        self._centred = self.positions - self.positions.mean(axis=0)
        _, extents, axes = np.linalg.svd(self._centred)
        self.dimension = int((extents > _FLAT * extents[0]).sum())
        self.frame = _frame(axes, self.dimension)
        first, second = np.triu_indices(len(self), 1)
        coordinates = self._centred @ self.frame[: self.dimension].T
        self._baselines = coordinates[first] - coordinates[second]
        self.aperture = float(np.linalg.norm(self._baselines, axis=1).max())

    def __len__(self) -> int:
        return len(self.positions)

    def steering(
        self, wavelength: float, azimuth: ArrayLike, elevation: ArrayLike = 0.0
    ) -> np.ndarray:
        """What the sensors read of a unit wave from each direction, along a new last axis.

        For the unit vector d toward the source, a sensor at p from the array's centre reads
        exp(+2πi·p·d/wavelength): nearer sensors lead in phase.
        """
        return np.exp(2j * np.pi / wavelength * self.leads(unit_vectors(azimuth, elevation)))

    def leads(self, directions: np.ndarray) -> np.ndarray:
        """How much nearer than the centre each sensor is to sources in these directions."""
        return directions @ self._centred.T

    def flattened(self) -> "SensorArray":
        """The array as sources in the xy-plane see it."""
        if np.ptp(self.positions[:, :2], axis=0).max() <= _FLAT * self.aperture:
            raise ValueError(
                "The sensors lie on a vertical line, which cannot tell azimuth. Give their "
                "heights as x: the azimuth is then the angle from the vertical."
            )
        return SensorArray(self.positions[:, :2])

    @property
    def shortest_wavelength(self) -> float:
        """Twice the spacing of the nearest sensors, in each dimension. No longer wave aliases."""
        return 2 * float(np.linalg.norm(self._shortest_baselines(), axis=1).max())

    def aliases(self, wavelength: float) -> bool:
        """Whether two directions that are not mirror images give the same readings.

        An irregular array may be free of that well below ``shortest_wavelength``.
        """
        # Such directions differ by whole turns of phase on every baseline, the shortest included.
        turns = np.array([t for t in product(range(-6, 7), repeat=self.dimension) if any(t)])
        shifts = np.linalg.solve(self._shortest_baselines(), turns.T).T
        shifts = shifts[np.linalg.norm(shifts, axis=1) * wavelength < 2 * (1 - 1e-3)]
        phases = 2j * np.pi * self.leads(shifts @ self.frame[: self.dimension])
        return bool((np.abs(np.exp(phases).mean(axis=1)) > 0.999).any())

    def _shortest_baselines(self) -> np.ndarray:
        """The shortest steps between sensors that lead in clearly independent directions."""
        lengths = np.linalg.norm(self._baselines, axis=1)
        rest, chosen = self._baselines.copy(), []
        for _ in range(self.dimension):
            novel = np.linalg.norm(rest, axis=1)
            novelty = np.where(lengths > 1e-6 * self.aperture, novel / (lengths + 1e-300), 0)
            best = np.where(novelty >= novelty.max() / 3, lengths, np.inf).argmin()
            chosen.append(self._baselines[best])
            rest -= np.outer(rest @ rest[best], rest[best]) / novel[best] ** 2
        return np.array(chosen)


def _checked(positions: ArrayLike) -> np.ndarray:
    table = np.array(positions, float)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or not 1 <= table.shape[1] <= 3 or not 2 <= len(table) <= MAX_SENSORS:
        raise ValueError(
            f"The positions have shape {np.shape(positions)}. Give a row of 1 to 3 coordinates "
            f"for each of 2 to {MAX_SENSORS:,} sensors, transposing if sensors are columns."
        )
    if (bad := np.flatnonzero(~np.isfinite(table).all(axis=1))).size:
        raise ValueError(f"Sensor {bad[0] + 1} is at {table[bad[0]]}. Give finite coordinates.")
    if not np.ptp(table, axis=0).any():
        raise ValueError(f"All the sensors are at {table[0]}. Give each its own position.")
    return np.pad(table, ((0, 0), (0, 3 - table.shape[1])))


def _frame(axes: np.ndarray, dimension: int) -> np.ndarray:
    if dimension == 3:
        return np.eye(3)
    if dimension == 2:
        # A symmetric array's own axes within its plane would be chosen by rounding error.
        normal = _facing(axes[2])
        first = np.cross(np.eye(3)[1 if abs(normal[1]) < 0.9 else 2], normal)
        first /= np.linalg.norm(first)
        return np.array([first, np.cross(normal, first), normal])
    side = np.cross([0, 0, 1], axes[0])
    side = _facing(side / np.linalg.norm(side) if side.any() else axes[1])
    return np.array([axes[0], side, np.cross(axes[0], side)])


def _facing(normal: np.ndarray) -> np.ndarray:
    """Of a direction and its opposite, the one toward +z, or else +y, or else +x."""
    return normal * np.sign(next(part for part in normal[::-1] if abs(part) > 0.05))
