"""The driver: guards, gaps, centring, scaling and variances around any rule."""

from eigenstream.kernels.audit import Audit, consider
from eigenstream.kernels.averaging import Average, include_iterate
from eigenstream.kernels.gaps import (
    RANGE_MARGIN,
    Gaps,
    expect_scores,
    fill_gaps,
    follow,
    mark_gaps,
    meet_channels,
    widen_ranges,
)
from eigenstream.kernels.language import (
    EPSILON,
    MAX_ENERGY,
    MIN_ENERGY,
    Counter,
    Matrix,
    Real,
    RealVector,
    Vector,
    abs2,
    across,
    any_lane,
    hot_kernel,
    is_finite,
    is_nan,
    kernel,
    lanes,
    sqrt,
    where,
)
from eigenstream.kernels.moments import Moments, normalise, squared_scale
from eigenstream.kernels.passes import clear, copy_and_measure, split
from eigenstream.kernels.reorthogonalisation import Reorthogonalisation, orthogonalise
from eigenstream.kernels.robust import Screen, learn_scales, tame, warm_up
from eigenstream.kernels.state import State, scratch, setting, stored
from eigenstream.kernels.variances import Variances, covariance_row, discount_variances, observe

ACCEPTED = 0
NOT_FINITE = -1
KEPT_SAMPLES = 20  # for each component: the weight left to the past when a channel begins late
REAL_RESIDUAL = 0.9  # a residual that keeps less of its energy when projected again was rounding


class Subspace(State):
    """What every rule has: n channels, and k rows of a basis."""

    one_minus_beta: Real = setting()  # 1 − β, which float32 can hold for long memories
    normalises: bool = setting()
    fills_gaps: bool = setting()
    tracks_variances: bool = setting()
    knows_scores: bool = setting()  # the covariance kept is that of the scores on ``basis``
    signal_size: Real = setting()  # the two subspaces' dimensions, or 1 for an empty one
    noise_size: Real = setting()
    n_components: int = setting()  # the rows reported, which ISVD's spare ones follow
    robust: bool = setting()
    averages: bool = setting()
    audits: bool = setting()
    most_samples: int = setting()  # that this precision should learn, or 0 for any number
    is_factored: bool = setting()  # U = BW, where only W turns inside the subspace
    basis: Matrix = stored("k", "n")  # U, or B
    rotation: Matrix = stored("k", "k", when="is_factored")  # W
    seen: Counter = stored()
    reorth: Reorthogonalisation = stored()
    moments: Moments = stored()
    variances: Variances = stored()
    gaps: Gaps = stored()
    screen: Screen = stored(when="robust")
    average: Average = stored(when="averages")
    audit: Audit = stored(when="audits")
    sample: Vector = scratch("n")
    residual: Vector = scratch("n")
    scores: Vector = scratch("k")
    residual_energy: Real = scratch()  # the last sample's, before it was learnt

    def update(self, energy: Real) -> Real:
        """The rule: learn ``sample``, whose energy may be zero, and return its residual energy.

        It may overwrite ``sample``, and leaves in ``scores`` the sample's coordinates in a frame
        that turns no more than the subspace does.
        """
        raise NotImplementedError

    def discount(self, keep: Real) -> None:
        """Leave the samples so far a share ``keep`` of their weight in the rule."""
        raise NotImplementedError


@hot_kernel
def find_residual(state: Subspace) -> Real:
    """Set the scores y = Uᴴx and the residual r = x − Uy, and return ‖r‖²."""
    return split(state.basis, state.sample, state.scores, state.residual)


@kernel
def clean_residual(state: Subspace, outside: Real) -> Real:
    """Project r once more and return ‖r‖², or 0 if much of it proves to be rounding error."""
    cleaned = orthogonalise(state.reorth, state.basis, state.residual)
    state.reorth.rows_due += 1
    return cleaned if cleaned > REAL_RESIDUAL * outside else 0


@kernel
def keep_in_range(state: Subspace) -> Real:
    """Pull each fill back to near the range that its channel has read, and return the energy."""
    gaps = state.gaps
    moments = state.moments
    stretch = 1 / sqrt(max(moments.shrinkage, EPSILON))
    energy = 0.0
    for i in lanes(state.sample):
        unit = stretch
        if moments.standardize:
            unit *= sqrt(squared_scale(moments, i, 0))
        offset = unit * state.sample[i] - gaps.centre[i]
        if moments.center:
            offset += moments.mean[i]
        offset *= (1 - gaps.observed[i]) * (1 - gaps.unread[i])
        limit = (1 + 2 * RANGE_MARGIN) * gaps.radius[i]
        if any_lane(abs2(offset) > abs2(limit)):
            distance = sqrt(abs2(offset))
            state.sample[i] -= offset * where(distance > limit, (1 - limit / distance) / unit, 0)
        energy += abs2(state.sample[i])
    return across(energy)


@kernel
def fill(state: Subspace) -> Real:
    """Fill the sample's gaps by a ridge fit, whose ridge is the noise over the scores' variance."""
    gaps = state.gaps
    tracked = state.variances
    for j in range(len(state.basis)):
        if state.knows_scores and tracked.weight.value > 0:
            covariance_row(tracked, j, gaps.gram[j])
        else:
            clear(gaps.gram[j])
            gaps.gram[j][j] = tracked.energy.value / state.signal_size
    noise = max(tracked.residual.value / state.noise_size, tracked.energy.value * EPSILON)
    expect_scores(gaps, noise + MIN_ENERGY)
    energy = fill_gaps(gaps, state.basis, state.sample)
    return keep_in_range(state) if state.fills_gaps else energy


@kernel
def is_refused(energy: Real) -> bool:
    """Whether a sample of this energy is not finite, or too large to learn."""
    return not is_finite(energy) or energy > MAX_ENERGY


@kernel
def admit(state: Subspace, sample: Vector) -> Real:
    """Copy a sample in and return its energy, or a negative number if it must be refused."""
    if state.fills_gaps:
        energy = mark_gaps(state.gaps, sample, state.sample)
        if state.gaps.count >= len(state.sample):
            return -1
    else:
        energy = copy_and_measure(sample, state.sample)
    if is_refused(energy):
        return -1
    return energy


@kernel
def discount_past(state: Subspace, keep: Real) -> None:
    """Leave the samples so far at most this share of their weight. The basis stays, as a start."""
    if keep < 1:
        state.discount(keep)
        discount_variances(state.variances, keep)
        if state.averages:
            state.average.rounds *= keep
        if state.audits:
            state.audit.weight = 0
            state.audit.decay = 0


@kernel
def prepare(state: Subspace, energy: Real) -> Real:
    """Centre, scale and fill the admitted sample, and return its new energy."""
    state.moments.shrinkage = 1
    if state.robust:
        if not state.screen.is_warm:
            taken = warm_up(state.screen, state.moments, state.gaps.observed, state.sample)
            if state.fills_gaps:
                state.gaps.count += taken
            if taken >= len(state.sample) or state.gaps.count >= len(state.sample):
                state.moments.shrinkage = 0
                return 0
        energy = tame(state.screen, state.moments, state.basis, state.gaps.observed, state.sample)
        learn_scales(state.screen, state.moments, state.one_minus_beta, state.gaps.observed)
    if state.fills_gaps:
        widen_ranges(state.gaps, state.sample)
    if state.normalises:
        energy = normalise(state.moments, state.one_minus_beta, state.gaps.observed, state.sample)
    if state.fills_gaps:
        if state.gaps.n_unread > 0 and meet_channels(state.gaps):
            weight = max(state.variances.weight.value, 1)
            discount_past(state, KEPT_SAMPLES * len(state.basis) / weight)
        if state.gaps.count > 0:
            energy = fill(state)
        follow(state.gaps, state.one_minus_beta, state.sample)
    return energy


@hot_kernel
def absorb(state: Subspace, energy: Real) -> None:
    """Run the rule on the prepared sample."""
    state.seen += 1
    if state.audits:
        usual = state.variances.energy.value
        consider(state.audit, state.moments, 1 - state.one_minus_beta, state.sample, energy, usual)
    residual = min(state.update(energy), energy)  # PAST's rows can be longer than 1
    state.residual_energy = residual / max(state.moments.shrinkage, EPSILON)
    if state.robust:
        state.residual_energy += state.screen.wild_energy
    if state.averages:
        include_iterate(state.average, state.one_minus_beta, state.basis)
    # A first sample has no deviation from the mean.
    if state.tracks_variances and state.moments.shrinkage > 0:
        if state.fills_gaps:  # filled entries have no residual of their own
            residual *= len(state.sample) / (len(state.sample) - state.gaps.count)
        observe(state.variances, state.one_minus_beta, state.seen, energy, residual, state.scores)


@kernel
def learn(state: Subspace, sample: Vector) -> int:
    """Learn one sample. One that is not finite, or too large, is refused and changes nothing."""
    energy = admit(state, sample)
    if energy < 0:
        return NOT_FINITE
    absorb(state, prepare(state, energy))
    return ACCEPTED


@kernel
def learn_one(state: Subspace, sample: Vector) -> Real:
    """Learn a sample and return its residual energy, or a negative number if it is refused."""
    if 0 < state.most_samples <= state.seen:
        return -1
    if len(sample) != len(state.sample) or learn(state, sample) != ACCEPTED:
        return -1
    return state.residual_energy


@kernel
def write_scale(state: Subspace, out: RealVector) -> None:
    """Write each channel's scale."""
    for i in range(len(out)):
        out[i] = sqrt(squared_scale(state.moments, i, 0))


@kernel
def write_gaps(state: Subspace, row: Vector) -> None:
    """Replace the NaN in a row by the filled sample's entries, in the data's units."""
    moments = state.moments
    for i in range(len(row)):
        if is_nan(row[i]):
            value = state.sample[i] / sqrt(max(moments.shrinkage, EPSILON))
            if moments.standardize:
                value *= sqrt(squared_scale(moments, i, 0))
            if moments.center:
                value += moments.mean[i]
            row[i] = value


@hot_kernel
def learn_rows(state: Subspace, rows: Matrix, filled: Matrix, energies: RealVector) -> None:
    """Learn checked rows. ``filled``, a copy of them, and ``energies`` may both be empty."""
    for t in range(len(rows)):
        energy = admit(state, rows[t])
        if energy >= 0:
            energy = prepare(state, energy)
            if len(filled) > 0:
                write_gaps(state, filled[t])
            absorb(state, energy)
            if len(energies) > 0:
                energies[t] = state.residual_energy


@kernel
def tame_rows(state: Subspace, rows: Matrix) -> None:
    """Replace the wild cells of checked rows in place, without learning."""
    for t in range(len(rows)):
        if admit(state, rows[t]) >= 0:
            tame(state.screen, state.moments, state.basis, state.gaps.observed, state.sample)
            for i in range(len(state.sample)):
                rows[t][i] = state.sample[i]


@kernel
def fill_rows(state: Subspace, rows: Matrix) -> None:
    """Fill the gaps of centred and scaled rows in place, without learning."""
    state.moments.shrinkage = 1
    for t in range(len(rows)):
        mark_gaps(state.gaps, rows[t], state.sample)
        fill(state)
        for i in range(len(state.sample)):
            rows[t][i] = state.sample[i]
