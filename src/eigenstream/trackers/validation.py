"""From what users pass to checked, bounded pieces in the one layout that trackers take."""

import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from eigenstream.kernels.language import MAX_ENERGY

#: Numbers in a piece. Pieces keep Ctrl-C prompt and stop a memory map being copied whole.
PIECE_SIZE = 2**19
#: Numbers in one read of an array that is not in memory, and the most to which its chunks raise it.
_READ_SIZE, _LARGEST_READ = 2**21, 2**25
#: A row stands for as many samples as its weight, and their count must fit 64 bits.
MAX_WEIGHT = 1e9

_LIMITS = {code: MAX_ENERGY.of(np.dtype(code)) for code in "fdFD"}

#: A 2-D numeric array in any layout, or a CSR matrix.
Table = Any


class SampleError(ValueError):
    """A sample cannot be used. ``row`` and ``column`` count from 0 within the call."""

    def __init__(self, message: str, row: int = 0, column: int | None = None) -> None:
        super().__init__(message)
        self.row = row
        self.column = column

    def after(self, n_rows: int) -> "SampleError":
        """The same error, for a table that came after so many rows in its call."""
        row = self.row + n_rows
        return SampleError(str(self).replace(f"row {self.row},", f"row {row},"), row, self.column)


def blocks(X: Any) -> Iterable[Any] | None:
    """The parts of an iterable of tables, or of an array that is read by slicing; or None."""
    if hasattr(type(X), "tocsr") or (isinstance(X, np.ndarray) and X.dtype.kind != "V"):
        return None
    if hasattr(X, "shape") or hasattr(X, "__array__"):
        is_sliceable = not _is_pandas(X) and hasattr(X, "dtype") and len(np.shape(X)) == 2
        if is_sliceable and X.shape[0] > 0 and X.shape[1] > 0:  # Dask's unknown sizes are NaN
            return (X[start:stop] for start, stop in pairwise(_edges(X)))
        return None
    if hasattr(type(X), "__len__") and hasattr(type(X), "__getitem__"):  # tables, or else rows
        is_tables = not hasattr(X, "keys") and len(X) and len(getattr(X[0], "shape", ())) == 2
        return X if is_tables else None
    return X if isinstance(X, Iterable) else None


def _edges(X: Any) -> list[int]:
    """Where to cut an array into reads: between its chunks, so that each is fetched only once."""
    length, width = X.shape
    # HDF5 and zarr give a chunk's shape. Dask and xarray give every chunk's sizes.
    chunk = int(np.max((getattr(X, "chunks", None) or [1])[0]))
    step = chunk * max(1, _READ_SIZE // (chunk * width))
    return [*range(0, length, max(1, min(step, _LARGEST_READ // width))), length]


def as_weights(sample_weight: Any) -> np.ndarray:
    """Checked weights, one for each row."""
    weights = np.asarray(sample_weight, float)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight has shape {weights.shape}. Give one number for each row.")
    for row in np.flatnonzero(~((weights >= 0) & (weights <= MAX_WEIGHT))):
        raise ValueError(
            f"sample_weight is {weights[row]:g} at row {row}. "
            f"Give numbers from 0 to {MAX_WEIGHT:g}."
        )
    return weights


def as_table(X: Any) -> tuple[Table, list[str] | None]:
    """``X`` as a table, not copied where it is already an array, and its column names."""
    names = None
    if type(X) is np.ndarray:
        table = X
    elif hasattr(type(X), "tocsr"):
        table = X.tocsr()
    elif isinstance(X, np.ma.MaskedArray):
        table = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    else:
        # An Arrow table's ``columns`` are its data.
        labels = "column_names" if hasattr(type(X), "column_names") else "columns"
        names = _names(getattr(X, labels, None))
        try:
            if hasattr(type(X), "get_columns"):  # Polars would turn its times into numbers
                _refuse_other_columns(X, [c.name for c in X.get_columns() if c.dtype.is_temporal()])
            table = X.to_numpy() if _is_pandas(X) else np.asarray(X)
        except TypeError:  # columns with no common type
            _refuse_other_columns(X, names or [])
            raise
    if table.ndim == 0:
        raise ValueError(
            f"X is a {type(X).__name__}, not a table of samples by features. Give an array or a "
            "DataFrame. Only fit and partial_fit also take an iterable of those."
        )
    if table.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of samples by features, got shape {table.shape}. Reshape your "
            "data with X.reshape(1, -1) for one sample or X.reshape(-1, 1) for one feature."
        )
    if table.dtype.kind not in "biufc":
        table = _as_numbers(X, table, names)
    if table.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    return table, names


def sample_as_table(x: Any) -> tuple[Table, list[str] | None]:
    """One sample as a table of one row, and its names if it is a labelled series."""
    if type(x) is np.ndarray and x.ndim == 1:
        return as_table(x[None])
    if hasattr(type(x), "to_frame") and _is_pandas(x):
        return as_table(x.to_numpy(na_value=np.nan)[None])[0], _names(x.index)
    if hasattr(type(x), "tocsr") and x.shape[:-1] in ((), (1,)):
        x = x.toarray().ravel()
    sample = np.asanyarray(x)
    if sample.ndim == 0:
        raise ValueError(
            f"update takes one sample of shape (n_features,), got a {type(x).__name__}. "
            "Give a list, an array or a Series; eigenstream.river takes dicts."
        )
    if sample.ndim != 1:
        raise ValueError(
            f"update takes one sample of shape (n_features,), got shape {sample.shape}. "
            "Pass a block of rows to partial_fit."
        )
    return as_table(sample[None])


def check_names(names: list[str], known: list[str] | None) -> None:
    """Refuse columns other than those learnt, in the words that scikit-learn uses."""
    if known is None or names == known:
        return
    message = ""
    for title, odd in (
        ("unseen at fit time", set(names) - set(known)),
        ("seen at fit time, yet now missing", set(known) - set(names)),
    ):
        if odd:
            listed = sorted(odd)[:5] + ["..."] * (len(odd) > 5)
            message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in listed)
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (message or "Feature names must be in the same order as they were in fit.\n")
        + "Select the columns with X[model.feature_names_in_]."
    )


def pieces(table: Table, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The rows in order, in dense, aligned, C-contiguous pieces of ``dtype``."""
    n_rows, n_features = table.shape
    step = max(1, PIECE_SIZE // n_features)
    for start in range(0, n_rows, step):
        piece = table if n_rows <= step else table[start : start + step]
        yield as_piece(piece if isinstance(piece, np.ndarray) else piece.toarray(), dtype)


def as_piece(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The rows aligned, C-contiguous and of ``dtype``, copied only if they are not."""
    flags = rows.flags
    if rows.dtype == dtype and flags.c_contiguous and flags.aligned:
        return rows
    with np.errstate(over="ignore"):  # check_values reports it
        return rows.astype(dtype, order="C")


def is_piece(table: Table, dtype: np.dtype) -> bool:
    """Whether ``pieces`` would give just the table itself."""
    if type(table) is not np.ndarray or table.dtype != dtype or not 0 < table.size <= PIECE_SIZE:
        return False
    flags = table.flags
    return flags.c_contiguous and flags.aligned


def is_clear(piece: np.ndarray) -> bool:
    """Whether one sum clears a whole piece. NaN and infinity fail the comparison too."""
    return float(np.vdot(piece, piece).real) <= _LIMITS[piece.dtype.char]


def check_values(table: Table, dtype: np.dtype, allow_gaps: bool) -> bool:
    """Refuse values that a model of ``dtype`` cannot take; return whether any is NaN."""
    if table.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(
            f"X is complex but the model is real ({dtype}). Fit afresh on complex data with "
            "dtype=None or a complex dtype, or pass X.real."
        )
    limit = MAX_ENERGY.of(dtype)
    if not isinstance(table, np.ndarray) and not _is_suspect(table.data[:, None], dtype, limit):
        return False
    has_gaps = False
    start = 0
    for piece in pieces(table, dtype):
        if not is_clear(piece):
            has_gaps |= _check_rows(table, start, piece, allow_gaps)
        start += len(piece)
    return has_gaps


def _is_suspect(entries: np.ndarray, dtype: np.dtype, limit: float) -> bool:
    """Whether the stored entries of a sparse table, as a column, fail to clear all its rows."""
    return not sum(float(np.vdot(part, part).real) for part in pieces(entries, dtype)) <= limit


def _check_rows(table: Table, start: int, piece: np.ndarray, allow_gaps: bool) -> bool:
    gaps = np.isnan(piece)
    has_gaps = bool(gaps.any())
    if has_gaps and not allow_gaps:
        row, column = map(int, np.argwhere(gaps)[0])
        raise SampleError(
            f"X contains NaN at row {start + row}, column {column}. "
            "Set missing='fill' to fill gaps, or missing='skip' to pass over their rows.",
            start + row,
            column,
        )
    observed = np.where(gaps, 0, piece)
    limit = MAX_ENERGY.of(piece.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        too_large = ~(np.vecdot(observed, observed).real <= limit)
    if too_large.any():
        row = int(too_large.argmax())
        column = int(np.abs(observed[row]).argmax())
        row += start
        value = table[row, column]
        if np.isinf(value):
            cause, remedy = "infinity", "Remove it, or make it NaN and set missing='fill'"
        else:
            cause = f"{value:.3g}"
            remedy = f"A sample's energy may be at most {limit:g} in {piece.dtype}: rescale X"
        raise SampleError(
            f"X contains {cause} at row {row}, column {column}. {remedy}.", row, column
        )
    return has_gaps


def _names(labels: Any) -> list[str] | None:
    if labels is None:
        return None
    names = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return names if set(map(type, names)) <= {str, np.str_} else None


def _is_pandas(X: Any) -> bool:
    return hasattr(type(X), "iloc") and hasattr(type(X), "to_numpy")


def _as_numbers(X: Any, table: np.ndarray, names: list[str] | None) -> np.ndarray:
    """Convert a table of objects, such as a frame with nullable columns, or of bfloat16."""
    if table.dtype.name == "bfloat16":
        return table.astype(np.float32)
    if _is_pandas(X):
        _refuse_other_columns(X, X.columns)
        is_complex = any(dtype.kind == "c" for dtype in X.dtypes)
        return X.to_numpy(dtype=complex if is_complex else float, na_value=np.nan)
    _refuse_other_columns(X, names or [])
    if table.dtype.kind != "O":
        raise ValueError(f"X holds {table.dtype}, not numbers. Convert it to floating point.")
    return _objects_as_floats(table)


def _objects_as_floats(table: np.ndarray) -> np.ndarray:
    try:
        return table.astype(float)
    except TypeError:
        if pandas := sys.modules.get("pandas"):  # pd.NA is a gap, but has no float
            return np.where(pandas.isna(table), np.nan, table).astype(float)
        raise


def _refuse_other_columns(X: Any, labels: Iterable[Any]) -> None:
    if others := [label for label in labels if not _holds_numbers(X[label])]:
        raise ValueError(
            f"X has columns that are not numbers: {others}. Drop them, make them the index, "
            "or convert them with pandas.to_numeric(errors='coerce')."
        )


def _holds_numbers(column: Any) -> bool:
    values = np.asarray(column)
    if values.dtype.kind != "O":
        return values.dtype.kind in "biufc"
    try:
        (column.dropna().to_numpy(object) if _is_pandas(column) else values).astype(float)
    except (TypeError, ValueError):
        return False
    return True
