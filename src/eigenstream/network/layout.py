"""Where the nodes stand, and the cells that they fall into."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_NODES = 65_536
#: Everyone in a smallest cell talks to everyone else in it, so the work grows with the square.
MAX_NODES_IN_A_CELL = 2_048
#: A point this close to a boundary is on it.
TOLERANCE = 1e-9
EARTH_RADIUS_KM = 6371.0088


class Layout:
    """Nodes at any positions in a plane.

    The positions are moved and scaled, alike in both directions, into the middle of the unit
    square, so their origin and unit do not matter. A square grid lands on the centres of its cells.

    Parameters
    ----------
    positions : array of shape (n_nodes, 2)
        Row n is the x and y of the node that measures column n of the samples.

    Attributes
    ----------
    positions : ndarray of shape (n_nodes, 2)
        In the unit square.
    side : float
        The square's side in the given unit. Power times ``side**2`` is in that unit squared.
    n_nodes : int
    n_layers : int
        The paper's R = max(1, ⌈log₄ N⌉).
    """

    def __init__(self, positions: ArrayLike) -> None:
        points = _as_points(positions)
        self.n_nodes = len(points)
        self.n_layers = max(1, ((self.n_nodes - 1).bit_length() + 1) // 2)
        low, high = points.min(axis=0), points.max(axis=0)
        span = float((high - low).max())
        self.side = span / (1 - 1 / _grid_width(self.n_nodes)) if span else 1.0
        self.positions = (points - (low + high) / 2) / self.side + 0.5
        fullest = np.bincount(self.cells(1)).max()
        if fullest > MAX_NODES_IN_A_CELL:
            raise ValueError(
                f"{fullest} nodes share one of the smallest cells, and the limit is "
                f"{MAX_NODES_IN_A_CELL}. Look for a mistyped position far from the others."
            )

    @classmethod
    def grid(cls, n_nodes: int) -> "Layout":
        """A square grid, filled row by row; the last row may be short."""
        _check_count(n_nodes)
        width = _grid_width(n_nodes)
        row, column = np.divmod(np.arange(n_nodes), width)
        return cls((np.column_stack([column, row]) + 0.5) / width)

    @classmethod
    def from_latitude_longitude(cls, coordinates: ArrayLike) -> "Layout":
        """Nodes at (latitude, longitude) in degrees, shape (n_nodes, 2); ``side`` is in km.

        The map keeps distances from the nodes' middle, also across the date line and the poles.
        """
        degrees = _as_points(coordinates)
        for values, name, limit in zip(
            degrees.T, ("latitude", "longitude"), (90, 360), strict=True
        ):
            node = int(np.abs(values).argmax())
            if abs(values[node]) > limit:
                raise ValueError(
                    f"Node {node} has {name} {values[node]:g}, outside ±{limit} degrees. "
                    "Are latitude and longitude swapped?"
                )
        phi, lam = np.radians(degrees.T)
        points = np.column_stack(
            [np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)]
        )
        middle = points.mean(axis=0)
        meridian = math.atan2(middle[1], middle[0])
        east = np.array([-math.sin(meridian), math.cos(meridian), 0.0])
        up = middle / np.linalg.norm(middle)
        flat = points @ np.column_stack([east, np.cross(up, east)])
        arc = np.arctan2(np.hypot(*flat.T), points @ up)
        return cls(EARTH_RADIUS_KM * flat / np.sinc(arc / np.pi)[:, None])

    def cells_across(self, layer: int) -> int:
        """Cells along one side at ``layer``. Layer ``n_layers`` is the whole square."""
        return 1 << (self.n_layers - layer)

    def cell_coordinates(self, layer: int) -> NDArray[np.intp]:
        """The column and row of each node's cell, shape (n_nodes, 2)."""
        return ((self.positions + TOLERANCE) * self.cells_across(layer)).astype(np.intp)

    def cells(self, layer: int) -> NDArray[np.intp]:
        """The number of each node's cell, shape (n_nodes,)."""
        column, row = self.cell_coordinates(layer).T
        return row * self.cells_across(layer) + column

    def __repr__(self) -> str:
        return f"Layout({self.n_nodes} nodes, {self.n_layers} layers)"


def _grid_width(n_nodes: int) -> int:
    return math.isqrt(n_nodes - 1) + 1


def _check_count(n_nodes: int) -> None:
    if not isinstance(n_nodes, Integral) or not 1 <= n_nodes <= MAX_NODES:
        raise ValueError(f"A layout has from 1 to {MAX_NODES} nodes, not {n_nodes!r}.")


def _as_points(positions: ArrayLike) -> NDArray[np.float64]:
    points = np.asarray(positions)
    if points.ndim != 2 or points.shape[1] != 2 or np.iscomplexobj(points):
        raise ValueError(
            f"Positions need a row of two real numbers for each node, not shape {points.shape} "
            f"of {points.dtype}."
        )
    _check_count(len(points))
    points = points.astype(np.float64)
    unknown = np.flatnonzero(~np.isfinite(points).all(axis=1))
    if unknown.size:
        raise ValueError(
            f"Node {unknown[0]} is at {points[unknown[0]].tolist()}. Give every node a position."
        )
    return points
