"""Moving data between Arrow and NumPy.

``pyarrow.array``, ``pyarrow.scalar`` and ``to_numpy`` import pandas wherever it is installed,
which would add half a second and tens of megabytes to every command. These functions do not.
"""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def to_matrix(batch: pa.RecordBatch) -> np.ndarray:
    """Floating-point columns side by side, with NaN for nulls."""
    if 0 in batch.shape:
        return np.empty(batch.shape)
    return np.asarray(batch.to_tensor(null_to_nan=True))


def to_integers(array: pa.Array, null: int = 0) -> np.ndarray:
    """Whole numbers, truth values or times, with ``null`` for nulls. It may be read-only."""
    array = array.cast(pa.int64())
    if array.null_count:
        array = array.fill_null(from_numpy(np.array([null]))[0])
    return np.from_dlpack(array) if len(array) else np.empty(0, np.int64)


def as_texts(array: pa.Array) -> pa.Array:
    """Any column as strings, with empty ones for nulls."""
    return array.cast(pa.string()).fill_null(text_scalar(""))


def from_texts(texts: Sequence[str]) -> pa.Array:
    """An array of strings."""
    whole = "".join(texts)
    lengths = map(len, texts if whole.isascii() else (t.encode(errors="replace") for t in texts))
    # Packing is the quickest way into an array.
    offsets = np.frombuffer(struct.pack(f"{len(texts) + 1}i", 0, *lengths), "i").cumsum(dtype="i")
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(whole.encode(errors="replace"))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def text_scalar(text: str) -> pa.Scalar:
    """A string to pass to Arrow's compute functions."""
    return from_texts([text])[0]


def from_numpy(values: np.ndarray) -> pa.Array:
    """An array of numbers, truth values or strings, with nulls for NaN and infinity."""
    if values.dtype.kind not in "biuf":
        return from_texts([str(value) for value in values.tolist()])
    present = np.isfinite(values)
    data = _bits(values) if values.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if present.all() else _bits(present), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
