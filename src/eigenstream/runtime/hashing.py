"""Hashes of rows, and of runs of rows, by which files are compared. Saved models hold some."""

import re
import zlib
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, to_integers
from eigenstream.io.pivot.times import Clock

#: So many consecutive rows identify a place, even in a signal of few values.
RUN = 16
_CACHED_CELLS = 2**15
_LONGEST_TIME = 64  # bytes
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d")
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
    return _mixed(digests)


def shortened(digests: np.ndarray) -> np.ndarray:
    """Hashes of 32 bits, which are enough to compare a row with one other."""
    halves = digests.view(np.uint32)
    return np.asarray(halves[::2] + halves[1::2])


def runs_of(digests: np.ndarray) -> np.ndarray:
    """A hash of every `RUN` consecutive digests, along the first axis."""
    digests = digests.astype(np.uint64)
    for power in range(RUN.bit_length() - 1):
        digests = digests[: -(2**power)] * _weights(RUN, digests.dtype)[power] + digests[2**power :]
    return digests


def hashes_of(keys: pa.Array) -> np.ndarray:
    coded = keys.dictionary_encode(null_encoding="encode")
    hashes = [zlib.crc32(str(key).encode()) for key in coded.dictionary.to_pylist()]
    return np.array(hashes, np.uint64)[to_integers(coded.indices)]


def are_iso(times: pa.Array) -> bool:
    """Whether times are dates that have one reading, however the rest of them is spelt."""
    if pa.types.is_timestamp(times.type):
        return True
    return any(map(_ISO_DATE.match, as_texts(times[:RUN]).to_pylist()))


def words_of(times: pa.Array) -> np.ndarray:
    """Each time as a row of 64-bit words: its moment, its number, or else its text in order."""
    if are_iso(times):
        return Clock().read(times).view(np.uint64)[:, None]
    if pa.types.is_integer(times.type):
        return to_integers(times).view(np.uint64)[:, None]
    texts = as_texts(times)
    longest = pc.max(pc.binary_length(texts)).as_py()
    width = min(longest, _LONGEST_TIME) // 8 + 1
    padded = pc.ascii_rpad(texts, 8 * width, "\0").cast(pa.binary())
    if longest > _LONGEST_TIME:
        padded = pc.binary_slice(padded, 0, 8 * width)
    words = np.frombuffer(padded.buffers()[2], ">u8", width * len(times))
    return words.astype(np.uint64).reshape(-1, width)


def labels_of(words: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A hash of each row's time and of its key's hash."""
    labels = keys * _ODD
    for column, weight in zip(words.T, _weights(words.shape[1] + 1, keys.dtype)[1:], strict=True):
        labels += _mixed(column.copy()) * weight
    return labels


def _mixed(words: np.ndarray) -> np.ndarray:
    """In place. Round numbers differ only in their highest bits, which a product would lose."""
    words ^= words >> np.uint64(32)
    words *= _ODD
    return words


@cache
def _weights(count: int, dtype: np.dtype) -> np.ndarray:
    """Odd numbers without a pattern, and the same in every release of NumPy."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * _ODD
    return ((mixed ^ mixed >> np.uint64(29)) * _ODD).astype(dtype) | 1
