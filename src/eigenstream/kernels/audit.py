"""The whole scatter matrix of a few of the samples, to check the reported variances against.

Scores are taken on the basis of their time. Where the data wanders, the basis has followed it, and
they overstate what the final basis holds. Samples are picked in proportion to their energy, and
weighed by the inverse of that chance, so the sum is unbiased and misses no large event.
"""

from eigenstream.kernels.language import MIN_ENERGY, Matrix, Real, Vector, kernel, lanes, sqrt
from eigenstream.kernels.moments import Moments, squared_scale
from eigenstream.kernels.passes import add_outer, scale
from eigenstream.kernels.state import State, scratch, setting, stored

AUDIT_PACE = 64  # about this many samples are picked each time the stream grows e-fold


class Audit(State):
    """The picked samples, centred but in their own units."""

    longest_stride: Real = setting()  # keeps the cost, O(n²) a pick, to a few per cent
    # The matrix is Hermitian, so the block below the first and left of the second is not kept.
    top: Matrix = stored("n - n // 2", "n")
    corner: Matrix = stored("n // 2", "n // 2")
    weight: Real = stored()  # of all the samples that it stands for
    decay: Real = stored()  # the forgetting since the last pick
    credit: Real = stored()  # the chances summed since the last pick
    unscaled: Vector = scratch("n")
    tail: Vector = scratch("n // 2")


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
    scale(1 / sqrt(chance), sample, audit.unscaled)
    if moments.standardize:
        for i in lanes(sample):
            audit.unscaled[i] *= sqrt(squared_scale(moments, i, 0))
    for j in range(len(audit.tail)):
        audit.tail[j] = audit.unscaled[len(audit.top) + j]
    add_outer(audit.top, audit.decay, 1, audit.unscaled, audit.unscaled)
    add_outer(audit.corner, audit.decay, 1, audit.tail, audit.tail)
    audit.decay = 1
