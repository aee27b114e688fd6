"""A regime's refresh: new units, and new inverses of its two covariances.

C is the levels' covariance and E the innovations'. A slow feature has shown only part of its range,
so levels are judged by C + g·C·E⁻¹·C, where g falls with the samples seen. That widens each
feature of slow feature analysis (Shang et al. 2015) by its own correlation time, and needs no
eigenvectors: its inverse is C⁻¹ − g·(g·C + E)⁻¹.
"""

from eigenstream.kernels.language import (
    MAX_ENERGY,
    Real,
    RealVector,
    across,
    kernel,
    lanes,
    log,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.monitor.channels import Channels, positive, ratio
from eigenstream.kernels.monitor.gaussian import RIDGE, Gaussian, Workspace, energy_of, invert
from eigenstream.kernels.monitor.regime import (
    SHORTEST_REFRESH,
    Regime,
    rounding_variance,
)
from eigenstream.kernels.monitor.subspace import invert_subspace, turn_subspace
from eigenstream.kernels.passes import blend, copy, scale

MOST_WIDENING = 100.0  # of a tracked direction's variance, or of a channel's own noise
SHRINKAGE = 0.2  # of the innovations' variance, for each dimension per sample seen
LEAST_MATURITY = 0.2  # or a regime with fewer samples than dimensions would score nothing
REFRESH_SHARE = 0.05  # of the samples seen: the inverses lag behind by no more
# In steps of its resolution: a constant channel's spread, beside other regimes.
CONSTANT_WIDTH = 0.1


@kernel
def rescale(model: Gaussian, work: Workspace, shrink: RealVector) -> None:
    """Scale each channel, and leave in ``work.noise`` the variance that the moments lack."""
    for i in lanes(shrink):
        model.variances[i] = model.variances[i] * shrink[i] * shrink[i]
        work.noise[i] = model.variances[i]
    if model.is_tracked:
        turn_subspace(model, work, shrink)
        return
    for j in range(len(model.moments)):
        row_shrink = shrink[j]
        for i in lanes(shrink):
            model.moments[j][i] = model.moments[j][i] * shrink[i] * row_shrink
        work.noise[j] -= model.moments[j][j]


@kernel
def ridge(regime: Regime, i: int, dimensions: Real) -> Real:
    """The variance added to a channel: for stability, for want of samples, and for its rounding."""
    shrinkage = SHRINKAGE * dimensions / max(regime.weight, 1) * regime.innovations.variances[i]
    return where(regime.unit[i] > 0, RIDGE + shrinkage + rounding_variance(regime, i), 1)


@kernel
def load_covariance(model: Gaussian, work: Workspace) -> None:
    """Put a narrow Gaussian's moments, plus the noise, in the place of its precision."""
    for j in range(len(model.moments)):
        copy(model.moments[j], model.precision[j])
        model.precision[j][j] += work.noise[j]


@kernel
def invert_innovations(model: Gaussian, work: Workspace) -> Real:
    """Invert E, and return its log determinant. If it is narrow, leave E in ``work.factor``."""
    if model.is_tracked:
        return invert_subspace(model, work)
    load_covariance(model, work)
    for j in range(len(model.moments)):
        copy(model.precision[j], work.factor[j])
    log_determinant = invert(model.precision, work.product)
    for j in range(len(model.moments)):
        scale(-1, model.precision[j], model.precision[j])
        model.diagonal[j] = model.precision[j][j]
    return log_determinant


@kernel
def invert_levels(regime: Regime, work: Workspace, g: Real, of_innovations: Real) -> Real:
    """Invert the widened C, and return its log determinant, given that of E."""
    model = regime.levels
    if model.is_tracked:  # the tracked directions stand in for the slow features
        for j in range(len(work.factor)):
            slowness = energy_of(regime.innovations, work, work.factor[j])
            widening = 1 + g * slowness
            scale(sqrt(min(widening, MOST_WIDENING)), work.factor[j], work.factor[j])
        return invert_subspace(model, work)
    load_covariance(model, work)
    for j in range(len(model.moments)):
        blend(1, work.factor[j], g, model.precision[j], work.factor[j])
    log_determinant = invert(model.precision, work.product)
    log_determinant += invert(work.factor, work.product)
    for j in range(len(model.moments)):
        blend(-1, model.precision[j], g, work.factor[j], model.precision[j])
        model.diagonal[j] = model.precision[j][j]
    return log_determinant - of_innovations


@kernel
def refresh(regime: Regime, channels: Channels, work: Workspace) -> None:
    """Bring a regime's units and inverses up to what it has learnt."""
    shrink = work.direction
    varying = 0.0
    for i in lanes(shrink):
        anchor = rounded(regime.anchor[i] + regime.mean[i])
        regime.mean[i] -= rounded(anchor - regime.anchor[i])
        regime.anchor[i] = anchor
        unit = min(regime.unit[i] * sqrt(regime.levels.variances[i]), MAX_ENERGY)
        shrink[i] = ratio(regime.unit[i], unit)
        regime.unit[i] = unit
        regime.steps[i] = regime.steps[i] * shrink[i] * shrink[i]
        regime.resolution[i] = channels.resolution[i]
        varying += positive(unit)
    regime.n_varying = max(across(varying), 1)
    dimensions = min(regime.n_varying, len(work.factor))
    weight = max(regime.weight, 1)
    regime.maturity = max(1 - (dimensions + 2) / weight, LEAST_MATURITY)
    regime.until_refresh = max(REFRESH_SHARE * weight, SHORTEST_REFRESH)

    rescale(regime.innovations, work, shrink)
    for i in lanes(shrink):
        work.noise[i] = max(work.noise[i], 0) + ridge(regime, i, dimensions)
    of_innovations = invert_innovations(regime.innovations, work)

    rescale(regime.levels, work, shrink)
    for i in lanes(shrink):  # what no other channel explains is widened by its own slowness
        own = max(work.noise[i], 0)
        slowness = own / (regime.innovations.variances[i] + RIDGE)
        widening = 1 + regime.correlation_times / max(regime.weights[i], 1) * slowness
        work.noise[i] = own * min(widening, MOST_WIDENING) + ridge(regime, i, dimensions)
    g = regime.correlation_times / weight
    regime.log_volume = invert_levels(regime, work, g, of_innovations)
    for i in range(len(shrink)):
        width = regime.unit[i] if regime.unit[i] > 0 else CONSTANT_WIDTH * regime.resolution[i]
        if width > 0:
            regime.log_volume += 2 * log(width)
