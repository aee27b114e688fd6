"""Sets of rows that span a subspace: starts for the rules, and components from their iterates."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike


def double(array: ndarray) -> ndarray:
    """A copy in double precision."""
    return array.astype(np.promote_types(array.dtype, float))


def _phase(values: ndarray) -> ndarray:
    return np.where(values == 0, 1, np.sign(values))


def orthonormal(rows: ndarray) -> ndarray:
    """Gram–Schmidt on the rows, in double precision."""
    q, r = np.linalg.qr(double(rows).T)
    return np.ascontiguousarray((q * _phase(r.diagonal())).T)


def complement(rows: ndarray) -> ndarray:
    """Orthonormal rows for the directions that independent ``rows`` lack."""
    return np.ascontiguousarray(np.linalg.qr(double(rows).T, mode="complete").Q.T[len(rows) :])


def random(shape: tuple[int, ...], dtype: np.dtype, random_state: Any) -> ndarray:
    """Orthonormal rows in random directions."""
    try:
        seed = np.random.default_rng(random_state).integers(2**63)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state={random_state!r} is not valid. Choose None, a whole number from 0 up, "
            "or a NumPy generator."
        ) from error
    # A stream of its own: test data made with the same seed would hold this very basis.
    generator = np.random.default_rng(seed)
    rows = generator.standard_normal(shape)
    return orthonormal(rows + 1j * generator.standard_normal(shape) if dtype.kind == "c" else rows)


def checked(init: ArrayLike, shape: tuple[int, int], dtype: np.dtype) -> ndarray:
    """A user's starting rows, made orthonormal."""
    rows = np.asarray(init)
    if rows.shape != shape:
        raise ValueError(
            f"init has shape {rows.shape}, but must be (n_components, n_features) = {shape}. "
            "Give one direction in each row."
        )
    if rows.dtype.kind not in "biuf" + dtype.kind or not np.isfinite(rows).all():
        raise ValueError(f"init must hold finite numbers that a {dtype} model can take.")
    if (rank := np.linalg.matrix_rank(double(rows))) < len(rows):
        raise ValueError(f"init has {len(rows)} rows but rank {rank}. Give independent rows.")
    return orthonormal(rows)


def padded(rows: ndarray, count: int) -> ndarray:
    """Orthonormal ``rows``, followed by arbitrary further ones up to ``count``."""
    if count <= len(rows):
        return rows[:count]
    return orthonormal(np.vstack([rows, random((count - len(rows), rows.shape[1]), rows.dtype, 0)]))


def principal_axes(
    rows: ndarray, frame: ndarray, covariance: ndarray, guides: ndarray
) -> tuple[ndarray, ndarray]:
    """Components in the span of ``rows``, and their descending variances.

    The samples have this covariance in the rows of ``frame``. Each component takes its sign from
    the nearest of ``guides``, which are given in the frame too.
    """
    q = np.linalg.qr(double(rows).T).Q
    r = q.conj().T @ frame.T
    variances, axes = np.linalg.eigh(r @ covariance @ r.conj().T)
    variances, axes = variances[::-1], axes[:, ::-1]
    overlaps = axes.conj().T @ r @ guides.T
    nearest = overlaps[np.arange(len(overlaps)), np.abs(overlaps).argmax(axis=1)]
    return np.ascontiguousarray((q @ (axes * _phase(nearest))).T), np.maximum(variances, 0)
