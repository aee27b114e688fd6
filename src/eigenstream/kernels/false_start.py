"""Start afresh if one early sample has dragged the mean away from all the others.

A reading of size a would stay in sample t as an offset of a/t, which a rule must take for signal:
for −9999 beside a spread of 1, it would hold a component for 100,000 samples.
"""

from eigenstream.kernels.language import Counter, Real, abs2, kernel, real
from eigenstream.kernels.moments import Moments
from eigenstream.kernels.passes import dot, scale
from eigenstream.kernels.state import State, stored

EARLY_SAMPLES = 1000  # a later outlier holds a component by its own weight, as in batch PCA
WITNESSES = 32  # samples in a row that must be little more than the offset
OFFSET_MARGIN = 8  # as the largest centred sample may hold only half of the outlier's energy
LEAST_SHARE = 0.25  # of all the energy: silence after ordinary samples is no offset
KEPT_WEIGHT = 0.001  # not 0, so that the next sample still has a residual
KEPT_PAST = 1e-12  # of the rule's sums, so that the outlier fades there faster than in the mean
REMNANT = 1e-4  # what a restart leaves of an outlier has less than this share of its energy


class FalseStart(State):
    """The largest centred sample so far, and how many since have been as small as its offset."""

    largest: Real = stored()
    scatter: Real = stored()  # the sum of all their energies
    dropped: Real = stored()  # the last outlier's energy. Samples like it that recur are signal
    witnesses: int = stored()
    fills_from: Counter = stored()  # filling gaps would keep up a row that the outlier has taken


@kernel
def check_start(start: FalseStart, moments: Moments, energy: Real) -> None:
    """Take the energy of a sample that has just been centred."""
    start.largest = max(start.largest, energy)
    start.scatter += energy
    squared_weight = abs2(moments.weight.value)
    if moments.fills_gaps:
        squared_weight = real(dot(moments.weights, moments.weights)) / len(moments.weights)
    is_offset = energy * squared_weight < OFFSET_MARGIN * start.largest
    is_outlier = start.largest > LEAST_SHARE * start.scatter
    is_lone = start.dropped == 0 or start.largest < REMNANT * start.dropped
    start.witnesses = start.witnesses + 1 if is_offset and is_outlier and is_lone else 0


@kernel
def restart_mean(start: FalseStart, moments: Moments) -> None:
    """Let the next sample replace the mean."""
    if moments.fills_gaps:
        scale(KEPT_WEIGHT / moments.weight.value, moments.weights, moments.weights)
    moments.weight.value = KEPT_WEIGHT
    moments.weight.carry = 0
    start.dropped = start.largest
    start.largest = 0
    start.scatter = 0
    start.witnesses = 0
