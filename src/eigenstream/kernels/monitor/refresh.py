"""A regime's refresh: new units, new inverses of its two covariances, and a new predictor.

C is the levels' covariance and E the innovations'. A slow feature has shown only part of its range,
so levels are judged by C + g·C·E⁻¹·C, where g falls with the samples seen. That widens each
feature of slow feature analysis (Shang et al. 2015) by its own correlation time, and needs no
eigenvectors: its inverse is C⁻¹ − g·(g·C + E)⁻¹.
"""

from eigenstream.kernels.language import (
    MAX_ENERGY,
    Matrix,
    Real,
    RealVector,
    across,
    is_finite,
    kernel,
    lanes,
    log,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.monitor.channels import Channels, positive, ratio
from eigenstream.kernels.monitor.gaussian import (
    RIDGE,
    Gaussian,
    Workspace,
    apply_precision,
    energy_of,
    invert,
)
from eigenstream.kernels.monitor.lessons import SHORTEST_REFRESH, is_newcomer
from eigenstream.kernels.monitor.regime import (
    CORRELATION_TIMES,
    LAGGED_SHARE,
    ROUNDING_VARIANCE,
    Regime,
    in_units,
    persistence,
)
from eigenstream.kernels.monitor.subspace import invert_subspace, remove_rows, turn_subspace
from eigenstream.kernels.passes import blend, clear, combine, copy, dot, multiply, scale

MOST_WIDENING = 100.0  # of a tracked direction's variance, or of a channel's own noise
PREDICTION_RIDGE = 0.001  # of a channel's variance: predictions are trusted no closer
LEAST_MATURITY = 0.2  # or a regime with fewer samples than dimensions would score nothing
REFRESH_SHARE = 0.1  # of the samples seen: the inverses lag behind by no more
# In steps of its resolution: a constant channel's spread, beside other regimes.
CONSTANT_WIDTH = 0.1


@kernel
def rescale_matrix(matrix: Matrix, shrink: RealVector) -> None:
    """Scale each channel's row and column."""
    for j in range(len(matrix)):
        row_shrink = shrink[j]
        for i in lanes(shrink):
            matrix[j][i] = matrix[j][i] * shrink[i] * row_shrink


@kernel
def rescale(model: Gaussian, work: Workspace, shrink: RealVector) -> None:
    """Scale each channel, and leave in ``work.noise`` the variance that the moments lack."""
    for i in lanes(shrink):
        model.variances[i] = model.variances[i] * shrink[i] * shrink[i]
        work.noise[i] = model.variances[i]
    if model.is_tracked:
        turn_subspace(model, work, shrink)
        return
    rescale_matrix(model.moments, shrink)
    for j in range(len(model.moments)):
        work.noise[j] -= model.moments[j][j]


@kernel
def ridge(regime: Regime, i: int, dimensions: Real) -> Real:
    """The variance added to a channel: for stability, for want of samples, and for its rounding."""
    scarcity = dimensions / max(regime.weight, 1)
    shrinkage = scarcity * scarcity * regime.innovations.variances[i]
    # A channel that started late has shown little of its range, and of its ties to the others.
    shrinkage += is_newcomer(regime, i) * regime.warmup / max(regime.weights[i], regime.joining)
    return where(regime.unit[i] > 0, RIDGE + shrinkage + regime.rounding[i], 1)


@kernel
def load_covariance(model: Gaussian, work: Workspace) -> None:
    """Put a narrow Gaussian's moments, plus the noise, in the place of its precision."""
    for j in range(len(model.moments)):
        copy(model.moments[j], model.precision[j])
        model.precision[j][j] += work.noise[j]


@kernel
def whiten_inputs(
    regime: Regime, model: Gaussian, channels: Channels, work: Workspace, g: Real
) -> None:
    """Find the rows L, by Gram and Schmidt. The covariance is as it is about to be inverted."""
    count = 0
    column = work.gradient
    for i in range(len(column)):
        if channels.is_input[i] > 0 and count < len(model.inputs):
            clear(column)
            if model.is_tracked:
                column[i] = work.noise[i]
                for j in range(len(work.factor)):
                    blend(1, column, work.factor[j][i], work.factor[j], column)
            else:
                copy(model.precision[i], column)
                if g > 0:
                    apply_precision(regime.innovations, work, column, work.product)
                    combine(model.precision, g, work.product, column, column)
            row = model.inputs[count]
            clear(row)
            row[i] = 1
            remove_rows(model.inputs, count, column, work.input_scores, row)
            scale(1 / sqrt(max(dot(row, column), RIDGE)), row, row)
            count += 1


@kernel
def lacking_variance(regime: Regime, i: int) -> Real:
    """What a channel varies by beyond the moments, for having started late or had gaps."""
    return max(regime.levels.variances[i] - regime.levels.moments[i][i], 0)


@kernel
def invert_recent(regime: Regime, work: Workspace, share: Real, ridge: Real) -> bool:
    """Leave minus the inverse of m's covariance in ``work.factor``. Tell whether it is sound."""
    lagged = regime.lagged
    for j in range(len(lagged)):
        for i in range(len(lagged)):
            shared = 0.5 * share * (lagged[j][i] + lagged[i][j])
            work.factor[j][i] = shared + (1 - share) * regime.levels.moments[j][i]
        work.factor[j][j] += ridge + lacking_variance(regime, j)
    invert(work.factor, work.product)
    for j in range(len(lagged)):
        if not is_finite(work.factor[j][j]) or not -2 < ridge * work.factor[j][j] < 0:
            return False
    return True


@kernel
def regress(regime: Regime, work: Workspace, dimensions: Real) -> None:
    """Find B, the ridge regression of a sample on m, the EWMA of those before it."""
    ridge = PREDICTION_RIDGE + dimensions / max(regime.weight, 1)
    if not invert_recent(regime, work, LAGGED_SHARE, ridge):  # as after a few broken visits
        invert_recent(regime, work, 0, ridge)
    for j in range(len(regime.lagged)):
        scale(-1, work.factor[j], work.product)
        multiply(regime.lagged, work.product, regime.predictor[j])
        share = ratio(lacking_variance(regime, j), regime.levels.variances[j])
        regime.predictor[j][j] += share * persistence(regime, j)


@kernel
def invert_innovations(regime: Regime, channels: Channels, work: Workspace) -> Real:
    """Invert E, and return its log determinant. If it is narrow, leave E in ``work.factor``."""
    model = regime.innovations
    if not model.is_tracked:
        load_covariance(model, work)
    if model.has_inputs:
        whiten_inputs(regime, model, channels, work, 0)
    if model.is_tracked:
        return invert_subspace(model, work)
    for j in range(len(model.moments)):
        copy(model.precision[j], work.factor[j])
    log_determinant = invert(model.precision, work.product)
    for j in range(len(model.moments)):
        scale(-1, model.precision[j], model.precision[j])
        model.diagonal[j] = model.precision[j][j]
    return log_determinant


@kernel
def invert_levels(
    regime: Regime, channels: Channels, work: Workspace, g: Real, of_innovations: Real
) -> Real:
    """Invert the widened C, and return its log determinant, given that of E."""
    model = regime.levels
    if model.is_tracked:  # the tracked directions stand in for the slow features
        for j in range(len(work.factor)):
            slowness = energy_of(regime.innovations, work, work.factor[j])
            widening = 1 + g * slowness
            scale(sqrt(min(widening, MOST_WIDENING)), work.factor[j], work.factor[j])
    else:
        load_covariance(model, work)
    if model.has_inputs:
        whiten_inputs(regime, model, channels, work, g)
    if model.is_tracked:
        return invert_subspace(model, work)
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
        regime.errors[i] = regime.errors[i] * shrink[i] * shrink[i]
        regime.resolution[i] = channels.resolution[i]
        step = in_units(regime, i, channels.resolution[i])
        regime.rounding[i] = ROUNDING_VARIANCE * step * step
        varying += positive(unit) * (1 - channels.is_input[i])
    regime.n_varying = max(across(varying), 1)
    dimensions = min(regime.n_varying, len(work.factor))
    weight = max(regime.weight, 1)
    regime.maturity = max(1 - (dimensions + 2) / weight, LEAST_MATURITY)
    regime.until_refresh = max(REFRESH_SHARE * weight, SHORTEST_REFRESH)
    if not regime.is_known:  # a refresh takes as long as this many samples
        regime.until_refresh = max(regime.until_refresh, 2 * dimensions)

    rescale(regime.innovations, work, shrink)
    for i in lanes(shrink):
        work.noise[i] = (
            max(work.noise[i], 0)
            + ridge(regime, i, dimensions)
            + PREDICTION_RIDGE * positive(regime.unit[i])
        )
    of_innovations = invert_innovations(regime, channels, work)

    rescale(regime.levels, work, shrink)
    for i in lanes(shrink):  # what no other channel explains is widened by its own slowness
        own = max(work.noise[i], 0)
        slowness = own / (regime.innovations.variances[i] + RIDGE)
        widening = 1 + CORRELATION_TIMES / max(regime.weights[i], 1) * slowness
        work.noise[i] = own * min(widening, MOST_WIDENING) + ridge(regime, i, dimensions)
    g = CORRELATION_TIMES / weight
    regime.log_volume = invert_levels(regime, channels, work, g, of_innovations)
    if regime.is_narrow:
        rescale_matrix(regime.lagged, shrink)
        regress(regime, work, dimensions)
    for i in range(len(shrink)):
        width = regime.unit[i] if regime.unit[i] > 0 else CONSTANT_WIDTH * regime.resolution[i]
        if width > 0:
            regime.log_volume += 2 * log(width)
