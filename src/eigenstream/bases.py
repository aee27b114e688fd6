"""Functions that make a basis: two warm starts, and a rotation toward sparse loadings."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.checks import check_count
from eigenstream.trackers import frames, validation
from eigenstream.trackers.gradient import Oja
from eigenstream.trackers.power import BlockPower

__all__ = ["power_start", "sparse_rotation", "staged_start"]

_MOST_SWEEPS = 100
#: A turn must lower the ℓ1 norm of its pair by this share, or it is rounding.
_LEAST_GAIN = 1e-9


def power_start(X: ArrayLike, n_components: int, rounds: int = 5, **keywords: Any) -> np.ndarray:
    """Rows for ``init`` from a few rounds of the power method, each on its own part of ``X``.

    This is Tang's (2019) warm start for Krasulina's rule. The keywords are ``BlockPower``'s.
    """
    table, _ = validation.as_table(X)
    size = table.shape[0] // check_count("rounds", rounds, 1, table.shape[0], ", the rows of X")
    tracker = BlockPower(n_components, block_size=size, growth=1, **keywords)
    return tracker.fit(table).components_.copy()


def staged_start(X: ArrayLike, n_components: int, **keywords: Any) -> np.ndarray:
    """Rows for ``init`` from Oja's rule, which learns half of them first, then half of the rest.

    This is Allen-Zhu and Li's (2017) Oja++. Each stage has its own part of ``X``. The keywords are
    ``Oja``'s.
    """
    table, _ = validation.as_table(X)
    last = Oja(n_components, **keywords).partial_fit(table[:0])
    n_stages = int(n_components).bit_length()
    check_count("len(X)", table.shape[0], n_stages)
    ends = np.linspace(0, table.shape[0], n_stages + 1).astype(int)
    rows = last.basis_.copy()  # in random directions
    for stage in range(n_stages):
        size = n_components - (n_components >> (stage + 1))
        tracker = Oja(size, **keywords).set_params(init=rows[:size])
        rows[:size] = tracker.fit(table[ends[stage] : ends[stage + 1]]).basis_
    return rows


def sparse_rotation(components: ArrayLike) -> np.ndarray:
    """Orthonormal rows with the span of real ``components`` (k, n), and a small ℓ1 norm.

    Loadings that fall into separate groups of channels come apart, a group to a row. Pairs of rows
    are turned by the best Givens angle until none gains (Lassami, Aïssa-El-Bey and Abed-Meraim,
    2020). A sweep costs O(k²·n·log n). The rows are ordered by the channel of their largest entry.
    """
    rows = np.atleast_2d(components)
    if rows.ndim != 2 or rows.dtype.kind not in "iuf" or not np.isfinite(rows).all():
        raise ValueError("components must be a table of finite real numbers, a row a component.")
    if (rank := np.linalg.matrix_rank(rows)) < len(rows):
        raise ValueError(f"components has {len(rows)} rows but rank {rank}. Give independent rows.")
    rows = frames.orthonormal(rows)
    for _ in range(_MOST_SWEEPS):
        turned = [_turn(rows[p], rows[q]) for p, q in combinations(range(len(rows)), 2)]
        if not any(turned):
            break
    largest = np.abs(rows).argmax(axis=1)
    rows *= np.sign(rows[np.arange(len(rows)), largest])[:, None]
    return rows[np.argsort(largest, kind="stable")]


def _turn(first: np.ndarray, second: np.ndarray) -> bool:
    """Turn two rows in place to their least ℓ1 norm, and return whether that gained anything.

    Each channel is a point in the plane. The norm is concave between the angles at which a point
    lies on an axis, so it is least at one of those, and running sums give it at all of them.
    """
    points = first + 1j * second
    angles = np.angle(points) % (np.pi / 2)  # quarter turns change no norm
    order = np.argsort(angles)
    folded = (np.abs(points) * np.exp(1j * angles))[order]
    passed = np.cumsum(folded)
    turns = np.exp(-1j * angles[order])
    norms = (turns * ((folded.sum() - passed) * (1 - 1j) + passed * (1 + 1j))).real
    if norms.min() >= (1 - _LEAST_GAIN) * (np.abs(first).sum() + np.abs(second).sum()):
        return False
    points *= turns[norms.argmin()]
    first[:], second[:] = points.real, points.imag
    return True
