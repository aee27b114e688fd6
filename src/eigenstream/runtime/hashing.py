"""Hashes of rows, and of runs of rows, by which files are compared. Saved models hold some."""

import zlib
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, to_integers

#: So many consecutive rows identify a place, even in a signal of few values.
RUN = 16
_CACHED_CELLS = 2**15
_LONGEST_TIME = 64  # bytes
_ODD = np.uint64(0x9E3779B97F4A7C15)


def real_cells(values: np.ndarray) -> np.ndarray:
    return np.hstack([values.real, values.imag]) if np.iscomplexobj(values) else values


def digests_of(cells: np.ndarray) -> np.ndarray:
    """A hash of each row, which changes with any one of its cells."""
    weights = _weights(cells.shape[1], np.dtype(f"u{cells.itemsize}"))
    digests, step = np.empty(len(cells), np.uint64), _CACHED_CELLS // cells.shape[1] + 1
    for start in range(0, len(cells), step):
        piece = cells[start : start + step] + 0.0  # -0.0 becomes 0.0, as in a spreadsheet
        digests[start : start + step] = np.einsum("ij,j->i", piece.view(weights.dtype), weights)
    digests ^= digests >> np.uint64(32)  # round numbers differ only in their highest bits
    digests *= _ODD
    return digests


def runs_of(digests: np.ndarray) -> np.ndarray:
    """A hash of every `RUN` consecutive digests, along the first axis."""
    for power in range(RUN.bit_length() - 1):
        digests = digests[: -(2**power)] * _weights(RUN, digests.dtype)[power] + digests[2**power :]
    return digests


@cache
def _weights(count: int, dtype: np.dtype) -> np.ndarray:
    """Odd numbers without a pattern, and the same in every release of NumPy."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * _ODD
    return ((mixed ^ mixed >> np.uint64(29)) * _ODD).astype(dtype) | 1


def hashes_of(keys: pa.Array) -> np.ndarray:
    coded = keys.dictionary_encode(null_encoding="encode")
    hashes = [zlib.crc32(str(key).encode()) for key in coded.dictionary.to_pylist()]
    return np.array(hashes, np.uint64)[to_integers(coded.indices)]


def labels_of(times: pa.Array, keys: np.ndarray) -> np.ndarray:
    """A hash of each row's time, as it is spelt, and of its key's hash."""
    texts = as_texts(times)
    width = min(pc.max(pc.binary_length(texts)).as_py(), _LONGEST_TIME) // 8 + 1
    padded = pc.ascii_rpad(texts, 8 * width, "\0").cast(pa.binary())
    words = np.frombuffer(pc.binary_slice(padded, 0, 8 * width).buffers()[2], np.uint64)
    words = words[: width * len(keys)].reshape(-1, width)
    words = words ^ words >> np.uint64(32)  # a difference in the last byte must not overflow
    return np.asarray(
        np.einsum("ij,j->i", words, _weights(width + 1, keys.dtype)[1:]) + keys * _ODD
    )
