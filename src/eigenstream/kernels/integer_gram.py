"""The Gram matrix of float32 rows from products of 8-bit or 16-bit integers.

Each block's columns get their own scales, and are rounded after a dither has been added: a random
number for each row plus one for each column, both of which are taken off the products again. That
makes the rounding errors independent of the data, even where it has few distinct values. They are
then noise of a known variance, a twelfth of the squared step, from which the caller picks the bits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from eigenstream.kernels.native import integer_products
from eigenstream.kernels.native.assembly import LANES, has_features, routine
from eigenstream.kernels.native.integer_products import BLOCK, INSTRUCTIONS, RUN, Instructions
from eigenstream.kernels.state import aligned_zeros

_SINGLE = np.dtype(np.float32)
#: Numbers that are measured together, and that are still in the cache when they are rounded.
_CHUNK_SIZE = 2**21
#: The most by which the two dithers and the rounding move an entry, in steps; and a little more.
_SLACK = 1.51
#: A column with a smaller step counts as zero, since the step's square would underflow.
_LEAST_STEP = 1e-22
#: Simulated samples are often drawn from small seeds, and the dither must not repeat their draws.
_SALT = 0x9E3779B9


@cache
def quickest_instructions() -> Instructions | None:
    """The best that this processor has, if any."""
    return next((kind for kind, needs in INSTRUCTIONS.items() if has_features(*needs)), None)


@cache
def _compiled(name: str, *constants: Any) -> Callable[..., None]:
    return routine(getattr(integer_products, name), *constants)


def integer_gram(
    rows: np.ndarray, origin: np.ndarray, allows: Callable[..., bool], seed: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """``dᵀd`` and the column sums of ``d = rows − origin``, for contiguous float32 rows.

    ``allows(bits, noise, length)`` says whether so many further rows may get rounding noise of
    these variances, one for each column. The result is None if some may not even with 16 bits, or
    if the processor lacks AVX2. With 8 bits the diagonal is exact. With 16 it is rounded like the
    rest, which keeps faint directions far more accurate.
    """
    if (instructions := quickest_instructions()) is None:
        return None
    length, width = rows.shape
    padded = -(-width // LANES) * LANES
    origin = np.pad(origin.astype(_SINGLE), (0, padded - width))
    products = aligned_zeros(padded, padded | LANES, _SINGLE)  # an odd number of cache lines
    sums, diagonal = np.zeros(padded), np.zeros(padded)
    sizes = BLOCK // 2, BLOCK // 2, BLOCK // RUN
    panels, slivers, starts = (aligned_zeros(padded, size, _SINGLE) for size in sizes)
    random = np.random.default_rng([seed, _SALT])
    n_together = BLOCK * max(1, _CHUNK_SIZE // (BLOCK * width))
    for start in range(0, length, n_together):
        chunk = rows[start : start + n_together]
        measures = np.zeros((-(-len(chunk) // BLOCK), 4, padded), _SINGLE)
        _compiled("measure")(chunk, len(chunk), width, padded, origin, measures)
        # Rows of zeros make up the last run.
        ends = -(-len(chunk) // RUN) * RUN - BLOCK * np.arange(len(measures), dtype=_SINGLE)
        lengths = np.minimum(ends, BLOCK)[:, None]
        for bits in 8, 16:
            steps = _steps(instructions, bits, measures)
            noise = (lengths * steps * steps).sum(axis=0, dtype=float) / 12
            if allows(bits, noise[:width] / len(chunk), len(chunk)):
                break
        else:
            return None
        before = products.diagonal().astype(float)
        shape = len(chunk), width, padded
        operands = origin, *_terms(steps, lengths, random), panels, slivers, starts
        add_products = _compiled("add_products", instructions, bits)
        add_products(chunk, *shape, *operands, products, products.shape[1])
        totals = measures[:, :2].sum(axis=0, dtype=float)
        sums += totals[0]
        diagonal += totals[1] if bits == 8 else products.diagonal() - before - noise
    for first in range(0, padded, LANES):
        last = first + LANES
        products[first:last, last:padded] = products[last:, first:last].T
    np.fill_diagonal(products, diagonal)
    return products[:width, :width], sums[:width]


def _steps(instructions: Instructions, bits: int, measures: np.ndarray) -> np.ndarray:
    """For each block and column, the finest step at which neither entries nor sums overflow.

    No sum of two columns' products can exceed the larger of their energies (Cauchy–Schwarz).
    """
    _, energy, peak, loudest = np.sqrt(np.abs(measures)).transpose(1, 0, 2)
    if bits == 16:
        return np.maximum(peak / (32767 - _SLACK), energy / (46340 - _SLACK * BLOCK**0.5))
    of_sums = 0 if instructions.has_vnni else loudest / (181 - _SLACK * (RUN / 2) ** 0.5)
    return np.maximum(peak / (instructions.bias - _SLACK), of_sums)


def _terms(steps: np.ndarray, lengths: np.ndarray, random: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each block's dither for its rows, and the rows of terms that the packing completes."""
    dithers = (random.random((len(steps), BLOCK), _SINGLE) - 0.5) * (np.arange(BLOCK) < lengths)
    phases = random.random(steps.shape, _SINGLE) - 0.5
    inverses = (steps > _LEAST_STEP) / np.maximum(steps, _LEAST_STEP)
    total, energy = dithers.sum(axis=1, keepdims=True), np.vecdot(dithers, dithers)[:, None]
    sums = -lengths * phases / 2, -total * phases - energy / 2, np.zeros_like(steps)
    return dithers, np.stack([steps, inverses, phases, *sums], axis=1)
