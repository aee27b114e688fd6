"""Sums that keep what rounding drops, so that they still move after 2²⁴ samples in float32."""

from eigenstream.kernels.language import Real, Scalar, Vector, kernel, rounded
from eigenstream.kernels.state import State, stored


class Total(State):
    """A compensated (Kahan) sum: ``carry`` holds what rounding has dropped from ``value``."""

    value: Real = stored()
    carry: Real = stored()


@kernel
def add_to(total: Total, amount: Real) -> None:
    """Add to a compensated sum."""
    step = rounded(total.carry + amount)
    after = rounded(total.value + step)
    total.carry = step - rounded(after - total.value)
    total.value = after


@kernel
def add_at(totals: Vector, carries: Vector, i: int, amount: Scalar) -> None:
    """Add to entry i of a vector of compensated sums."""
    before = totals[i]
    step = rounded(carries[i] + amount)
    after = rounded(before + step)
    carries[i] = step - rounded(after - before)
    totals[i] = after
