"""The product in which the exact covariance spends its time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from threading import RLock

import numpy as np
from threadpoolctl import ThreadpoolController

# OpenBLAS has kernels for AVX-512 that skip packing when a product has at most 10⁶ terms.
# Tiles of that size beat its syrk by a quarter there, and lose to it on other processors.
_TILED_ARCHITECTURES = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_TILE_ROWS, _TILE_COLUMNS = 128, {"d": 24, "f": 32}
_TILED_WIDTHS = range(40, 244)
#: The limit on threads is the whole process's, so only one caller at a time may set it back.
_limiting = RLock()

#: As shares of a Gram matrix's largest eigenvalue: the least that is right to five digits, and
#: the most that rounding can invent.
RESOLVED, ROUNDING = 1e-10, 1e-14


def gram_of_columns(rows: np.ndarray) -> np.ndarray:
    """``rowsᴴ @ rows`` for contiguous rows, real or complex128, at the cost of one triangle."""
    if rows.dtype.kind == "c":
        gram = gram_of_columns(rows.view(np.float64))
        return gram[::2, ::2] + gram[1::2, 1::2] + 1j * (gram[::2, 1::2] - gram[1::2, ::2])
    width = rows.shape[1]
    if width in _TILED_WIDTHS and len(rows) > _TILE_ROWS and _tiles_pay():
        return tiled_gram(rows)
    # With rows of odd length, mirroring the triangle does not thrash the cache.
    return np.matmul(rows.T, rows, out=np.empty((width, width | 1), rows.dtype)[:, :width])


def tiled_gram(rows: np.ndarray) -> np.ndarray:
    """``rows.T @ rows`` as a sum of small products."""
    width, step = rows.shape[1], _TILE_COLUMNS[rows.dtype.char]
    whole = len(rows) - len(rows) % _TILE_ROWS
    slabs, rest = rows[:whole].reshape(-1, _TILE_ROWS, width), rows[whole:]
    gram = np.dot(rest.T, rest)
    for start in range(0, width, step):
        stop = start + step
        gram[start:stop, start:] += (slabs[..., start:stop].mT @ slabs[..., start:]).sum(axis=0)
        gram[stop:, start:stop] = gram[start:stop, stop:].T
    return gram


@cache
def blas() -> ThreadpoolController:
    """The BLAS libraries in use."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For SciPy's solvers, which bring a second BLAS whose threads would fight NumPy's."""
    with _limiting, _both_blas().limit(limits=1):
        yield


@cache
def _both_blas() -> ThreadpoolController:
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


@cache
def _tiles_pay() -> bool:
    return any(library.get("architecture") in _TILED_ARCHITECTURES for library in blas().info())
