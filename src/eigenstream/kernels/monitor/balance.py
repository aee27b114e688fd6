"""Whether the readings themselves agree with each other.

Predicting a slow channel from its past also predicts away a bias in it. So the residual of the
readings, and not only of their innovations, is watched too.
"""

from eigenstream.kernels.language import Real, RealVector, Vector, kernel, lanes, sqrt
from eigenstream.kernels.monitor.channels import LARGEST_DEVIATION, Channels, ratio
from eigenstream.kernels.monitor.subspace import Gaussian, expect
from eigenstream.kernels.passes import combine, project
from eigenstream.kernels.state import State, scratch, stored


class Balance(State):
    """The part of the readings that lies outside the subspace."""

    variances: RealVector = stored("n")
    residual: Vector = scratch("n")  # in the innovations' standard deviations
    standardised: Vector = scratch("n")  # in its own


@kernel
def weigh(
    balance: Balance, channels: Channels, model: Gaussian, has_gaps: bool, innovations: Vector
) -> None:
    """Find the residual of the readings that gave these innovations."""
    for i in lanes(innovations):
        predicted = channels.prediction[i]
        unit = max(channels.scale[i], abs(predicted) / LARGEST_DEVIATION)
        balance.residual[i] = ratio(predicted, unit) + innovations[i]
    if has_gaps:  # a long gap's filling strays, and must not show in the other channels
        expect(model, channels.observed, 1, balance.residual)
    project(model.isvd.basis, balance.residual, model.turned)
    combine(model.isvd.basis, -1, model.turned, balance.residual, balance.residual)
    for i in lanes(innovations):
        usual = sqrt(balance.variances[i] + model.least_noise)
        balance.standardised[i] = balance.residual[i] / usual


@kernel
def learn_balance(balance: Balance, weight: Real, share: Real, observed: RealVector) -> None:
    """Learn a share of the residual's energy."""
    for i in lanes(observed):
        square = share * balance.residual[i] * balance.residual[i]
        balance.variances[i] += weight * observed[i] * (square - balance.variances[i])
