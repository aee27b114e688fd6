"""The whole scatter matrix of a few of the samples, to check the reported variances against.

Scores are taken on the basis of their time. Where the data wanders, the basis has followed it, and
they overstate what the final basis holds. Samples are picked in proportion to their energy, and
weighed by the inverse of that chance, so the sum is unbiased and misses no large event.

A wide sample is first narrowed to m entries, which nearly keeps each share: its channels are
summed with mixed signs or, if they are standardised and so alike in energy, only some are taken.
"""

from eigenstream.kernels.language import MIN_ENERGY, Matrix, Real, Vector, kernel, sqrt
from eigenstream.kernels.moments import Moments, squared_scale
from eigenstream.kernels.passes import add_outer, clear, copy, scale
from eigenstream.kernels.state import State, scratch, setting, stored

AUDIT_PACE = 64  # about this many samples are picked each time the stream grows e-fold
SIGN_PRIME = 32749  # squares modulo this are a pseudo-random sequence


class Audit(State):
    """The picked samples, centred but in their own units."""

    longest_stride: Real = setting()  # keeps the cost, O(m²) a pick, to a few per cent
    # The matrix is Hermitian, so the block below the first and left of the second is not kept.
    top: Matrix = stored("m - m // 2", "m")
    corner: Matrix = stored("m // 2", "m // 2")
    weight: Real = stored()  # of all the samples that it stands for
    decay: Real = stored()  # the forgetting since the last pick
    credit: Real = stored()  # the chances summed since the last pick
    unscaled: Vector = scratch("m")
    tail: Vector = scratch("m // 2")


@kernel
def narrow(moments: Moments, sample: Vector, out: Vector) -> None:
    """Write a sample in its own units, in as many entries as ``out`` has."""
    if moments.standardize:
        for j in range(len(out)):
            i = j * len(sample) // len(out)
            out[j] = sample[i] * sqrt(squared_scale(moments, i, 0))
    elif len(out) == len(sample):
        copy(sample, out)
    else:
        clear(out)
        for i in range(len(sample)):
            out[i % len(out)] += sample[i] if i * i % SIGN_PRIME % 2 == 0 else -sample[i]


@kernel
def consider(
    audit: Audit, moments: Moments, memory: Real, sample: Vector, energy: Real, usual: Real
) -> None:
    """Pick a sample, or not. ``memory`` is β, and ``usual`` the samples' mean energy."""
    audit.weight = memory * audit.weight + 1
    audit.decay *= memory
    stride = min(1 + audit.weight * (1 / AUDIT_PACE), audit.longest_stride)
    chance = min(energy / (stride * usual + MIN_ENERGY), 1)
    audit.credit += chance
    if audit.credit < 1:
        return
    audit.credit -= 1
    narrow(moments, sample, audit.unscaled)
    scale(1 / sqrt(chance), audit.unscaled, audit.unscaled)
    for j in range(len(audit.tail)):
        audit.tail[j] = audit.unscaled[len(audit.top) + j]
    add_outer(audit.top, audit.decay, 1, audit.unscaled, audit.unscaled)
    add_outer(audit.corner, audit.decay, 1, audit.tail, audit.tail)
    audit.decay = 1
