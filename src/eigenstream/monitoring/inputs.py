"""Checks of the samples that a monitor is given."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eigenstream.trackers import validation
from eigenstream.trackers.validation import Table


def table_of(X: Any, names: Sequence[str] | None) -> tuple[Table, list[str] | None]:
    """Rows of real numbers, and their columns' names."""
    return _named(*validation.as_table(X), names)


def row_of(x: Any, names: Sequence[str] | None) -> tuple[Table, list[str] | None]:
    """One sample as a table, and its columns' names."""
    if names is None and type(x) is np.ndarray and x.ndim == 1 and x.dtype.kind == "f" and x.size:
        return x[None], None
    if np.ndim(x) != 1:
        raise ValueError(
            f"One sample has shape (n_features,), not {np.shape(x)}. Pass rows to process."
        )
    return _named(*validation.sample_as_table(x), names)


def _checked_names(names: Sequence[str] | None, n_channels: int) -> list[str] | None:
    """Refuse anything but one name for each channel."""
    if names is None:
        return None
    if isinstance(names, str) or len(names) != n_channels:
        raise ValueError(f"names={names!r} does not fit {n_channels} channels. Give one for each.")
    return list(map(str, names))


def pieces(table: Table, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Bounded pieces of ``dtype``, in which a reading too large for it is not made a gap."""
    if table.dtype.kind != "f" or table.dtype.itemsize <= dtype.itemsize:
        return validation.pieces(table, dtype)
    largest = np.finfo(dtype).max
    return (
        np.where(np.isfinite(piece), piece.clip(-largest, largest), np.nan).astype(dtype)
        for piece in validation.pieces(table, table.dtype)
    )


def _named(
    table: Table, own: list[str] | None, given: Sequence[str] | None
) -> tuple[Table, list[str] | None]:
    if table.dtype.kind == "c":
        raise ValueError(
            "Complex data not supported: a Monitor takes real readings. Pass abs(X) or X.real."
        )
    names = _checked_names(given, table.shape[1])
    if own is not None:
        validation.check_names(own, names)
    return table, names or own
