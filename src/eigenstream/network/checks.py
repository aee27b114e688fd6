"""Checks on what users hand to the simulation and to the MPI engine."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.network.node import LARGEST_READING, Array
from eigenstream.trackers.validation import as_table


def as_rows(values: ArrayLike, name: str, n_columns: int | None = None) -> Array:
    """A two-dimensional array of numbers; not copied if it is one already."""
    rows: Any = values
    # A plain array may have no columns, as on a rank that holds no channel.
    if type(rows) is not np.ndarray or rows.dtype.kind not in "biufc":
        rows, _ = as_table(values)
    if not isinstance(rows, np.ndarray):
        rows = rows.toarray()
    if rows.ndim != 2:
        raise ValueError(f"{name} has shape {rows.shape}, and needs rows and columns.")
    if n_columns is not None and rows.shape[1] != n_columns:
        raise ValueError(
            f"{name} has {rows.shape[1]} columns and needs {n_columns}, one for each channel. "
            "Transpose it if its rows are channels."
        )
    return rows


def check_readings(rows: Array, name: str, first_row: int = 0, first_column: int = 0) -> None:
    """Refuse gaps, and values too large to square."""
    parts = (rows.real, rows.imag) if np.iscomplexobj(rows) else (rows,)
    limit = np.float64(LARGEST_READING)
    if rows.size and not all(-limit < part.min() <= part.max() < limit for part in parts):
        row, column = np.argwhere(~(np.abs(rows) < limit))[0]
        raise ValueError(
            f"{name} has {rows[row, column]} at row {first_row + row}, column "
            f"{first_column + column} (counted from 0). Values must be finite and below "
            f"{LARGEST_READING:g}: fill the gaps or leave those rows out."
        )


def as_basis(values: ArrayLike, name: str, k: int, n_columns: int) -> Array:
    """``k`` rows of finite numbers; a single one may be given as a vector."""
    rows = as_rows(np.atleast_2d(np.asarray(values)), name, n_columns)
    if len(rows) != k:
        raise ValueError(f"{name} has {len(rows)} rows and needs {k}, one for each component.")
    check_readings(rows, name)
    return rows


def working_type(*arrays: Array) -> np.dtype:
    """Double precision, complex if any of the arrays is."""
    return np.dtype(np.complex128 if any(map(np.iscomplexobj, arrays)) else np.float64)
