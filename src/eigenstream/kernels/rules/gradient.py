"""What the gradient rules share: the step, a rotation, and a sweep in place of QR.

With y = Uᴴx, a sample splits into p = Uy inside the subspace and r = x − p outside it. Steps are
held as γ‖x‖², which has no units and cannot overflow.
"""

from eigenstream.kernels.driver import Subspace, clean_residual, find_residual
from eigenstream.kernels.language import (
    EPSILON,
    MIN_ENERGY,
    ByPrecision,
    Real,
    RealVector,
    Vector,
    abs2,
    conj,
    hot_kernel,
    kernel,
    lanes,
    power,
    real,
    sqrt,
)
from eigenstream.kernels.passes import (
    add_outer,
    blend,
    combine,
    combine_and_add,
    dot,
    prefers_split,
    project,
    scale,
    scale_rows,
)
from eigenstream.kernels.reorthogonalisation import (
    ROUTINE_ROWS,
    is_mild,
    reorthogonalise,
    rows_needed,
)
from eigenstream.kernels.rules.steps import (
    Probe,
    ScoreScatter,
    bounded_by_probe,
    count_sample,
    follow_residual,
    follow_scores,
    follow_wandering,
)
from eigenstream.kernels.state import scratch, setting, stored

CANCELS = ByPrecision(2e-3, 1e-5)  # the share of ‖x‖² under which ‖x‖² − ‖y‖² has few digits left
SINGULAR = ByPrecision(1e-4, 1e-9)  # a Gram determinant that rounding would swamp
SOUND_REFLECTION = 32  # the most that a reflection may magnify rounding in the span
REFLECTION_RATE = 8  # the chance of a reflection, over the share by which the error may grow
PRIME = 32749  # squares modulo this are a pseudo-random sequence, and fit 31 bits
LARGEST_AUTOMATIC_STEP = 100  # turns the basis 99% of the way to the sample
SOUND_ROTATION = 4  # the most that a rotation may magnify rounding in p = x − r
AVERAGED_BOOST = 2  # on the automatic step, since averaging removes the noise of a large one
COUPLING_GAIN = 1.5  # a minor basis steps by these over its two sums, until its probe knows better
NOISE_GAIN = 16
GAP_MEMORY = 50  # samples; its own count would give the emptiest sample the largest step
DOUBT_GAIN = 1.3  # below 1, streams that lose 70% of their readings can stick
LARGEST_STEP = 1e12  # by here the basis turns all the way to the sample


class Gradient(Subspace):
    """A rule that takes a step for each sample."""

    minor: bool = setting()
    complement: bool = setting()  # the basis holds the directions that the subspace lacks
    automatic: bool = setting()
    rate: Real = setting()  # the rule's own parameter, unless automatic
    follows_scores: bool = setting()  # automatic, and the basis is of the principal side
    has_probe: bool = setting()  # automatic, and the basis is of the minor side
    freedom: Real = setting()  # √(k(n − k))
    score_scatter: ScoreScatter = stored(when="follows_scores")
    probe: Probe = stored(when="has_probe")
    coupling: Real = stored(when="has_probe")  # the sum of ‖p‖‖r‖
    noise: Real = stored(when="has_probe")  # the sum of residual energies
    usual_gaps: Real = stored(when="fills_gaps")  # in a sample, of late
    has_residual: bool = scratch()  # r has been formed for this sample
    inside: Real = scratch()  # ‖p‖²/‖x‖²
    outside: Real = scratch()  # ‖r‖²/‖x‖²

    @kernel
    def discount(self, keep: Real) -> None:
        if self.follows_scores:
            scale_rows(keep, self.score_scatter.scatter, self.score_scatter.scatter)
            self.score_scatter.least *= keep
            self.score_scatter.lagged *= keep
        if self.has_probe:
            self.probe.weight *= keep
            self.coupling *= keep
            self.noise *= keep


class Sweeping(Gradient):
    """A rule that adds γ·v·yᴴ to the basis and orthonormalises it."""

    decay: Real = setting()
    least_rows: Real = setting()
    keep: RealVector = scratch("k")
    push: Vector = scratch("k")
    pull: Vector = scratch("k")


@hot_kernel
def measure(state: Gradient, energy: Real, needs_residual: bool) -> Real:
    """Find y and the energy in and out of the subspace, and return the residual energy.

    r is formed only if it is needed, since a step can mostly do without that pass.
    """
    state.has_residual = needs_residual
    if state.has_probe:
        count_sample(state.probe, state.seen, state.one_minus_beta)
        state.has_residual = needs_residual or state.probe.stride > 0
    if state.has_residual:
        rest = find_residual(state)
        spanned = real(dot(state.scores, state.scores))
    else:
        spanned = project(state.basis, state.sample, state.scores)
        rest = energy - spanned
        if rest <= CANCELS * energy + MIN_ENERGY:
            rest = form_residual(state)
    unit = 1 / max(energy, MIN_ENERGY)
    state.inside = unit * (rest if state.complement else spanned)
    state.outside = unit * (spanned if state.complement else rest)
    residual = spanned if state.minor and not state.complement else rest
    if state.follows_scores:
        follow_scores(state.score_scatter, state.one_minus_beta, state.seen, state.scores)
    if state.has_probe:
        # A few minor rows lie among directions so weak that any slower step would miss them.
        if state.signal_size < state.noise_size:
            follow_wandering(state.probe, state.sample, energy)
        if state.probe.stride > 0:
            follow_residual(state.probe, state.reorth, state.basis, state.residual, rest)
        coupling = energy * sqrt(state.inside * state.outside)
        state.coupling += coupling - state.one_minus_beta * state.coupling
        state.noise += residual - state.one_minus_beta * state.noise
    return residual


@kernel
def form_residual(state: Gradient) -> Real:
    """Set r = x − Uy, and return ‖r‖²."""
    state.has_residual = True
    return combine(state.basis, -1, state.scores, state.sample, state.residual)


@kernel
def turns_from_residual(state: Gradient) -> bool:
    """Whether a rotation had better begin from r: in a large basis, or one that turns away."""
    return prefers_split(state.basis) or (state.minor and not state.complement)


@kernel
def residual_step(state: Gradient, energy: Real, coupling: Real, noise: Real) -> Real:
    """A large step that needs no λ, from the sums of ‖p‖‖r‖ and of the residual energy."""
    least = energy * EPSILON
    step = COUPLING_GAIN * state.freedom * (energy / (coupling + least))
    return step + NOISE_GAIN * (energy / (noise + least))


@kernel
def allow_for_gaps(state: Gradient, energy: Real, step: Real) -> Real:
    """Enlarge a step, since filled entries have no residual, which weakens the gradient.

    With few readings for each score, a wrong direction earns large scores and so inflates λ.
    The step that needs no λ then takes over.
    """
    state.usual_gaps += (state.gaps.count - state.usual_gaps) / min(state.seen, GAP_MEMORY)
    lost = state.usual_gaps / len(state.sample)
    doubt = lost * min(state.signal_size / (len(state.sample) - state.usual_gaps), 1)
    tracked = state.variances
    noise = tracked.residual.value * (1 - lost)
    coupling = sqrt(tracked.energy.value) * sqrt(noise)
    weight = tracked.weight.value
    floor = residual_step(state, energy, weight * coupling, weight * noise)
    return max(step / (1 - lost), DOUBT_GAIN * doubt * doubt * floor)


@kernel
def automatic_step(state: Gradient, energy: Real) -> Real:
    """g‖x‖², for the g of ``steps``."""
    if state.follows_scores:
        step = state.score_scatter.gain * (energy / (state.score_scatter.least + energy * EPSILON))
    else:
        step = residual_step(state, energy, state.coupling, state.noise)
        step = bounded_by_probe(state.probe, state.seen, state.signal_size, energy, step)
    if state.fills_gaps:
        step = allow_for_gaps(state, energy, step)
    if state.averages:
        step *= AVERAGED_BOOST
    return min(step, LARGEST_AUTOMATIC_STEP)


@kernel
def scheduled_step(state: Sweeping, energy: Real) -> Real:
    """The step for γ = rate/t^decay."""
    rate = state.rate
    if state.decay > 0:
        rate /= power(state.seen, state.decay)
    return min(rate * energy, LARGEST_STEP)


@kernel
def cancel_error(state: Gradient, spanned: Real, keep: Real, mix: Real, unit: Real) -> None:
    """Set the overlaps, which hold Uᴴr, to keep·y + mix·Uᴴr + d.

    Here d is as small as rounding, and (d·yᴴ + y·dᴴ)/(unit·‖y‖²) is the part of the error
    E = UᴴU − I along y: the only part that a step can magnify. It follows from Ey = −Uᴴr.
    """
    overlaps = state.reorth.overlaps
    along = real(dot(state.scores, overlaps)) / spanned
    blend(keep + 0.5 * unit * along, state.scores, mix - unit, overlaps, overlaps)


@kernel
def reflect(state: Gradient, spanned: Real, along: Real, toward: Real) -> None:
    """Rotate by the equal reflection in v = along·x + toward·r, which does not magnify rounding.

    That takes one more pass, which is less than reorthogonalising after the rotation would.
    """
    project(state.basis, state.residual, state.reorth.overlaps)
    blend(along, state.sample, toward, state.residual, state.residual)
    factor = -2 / real(dot(state.residual, state.residual))
    energy = spanned * spanned
    cancel_error(state, energy, factor * along, factor * toward, 1 / (along * energy))
    add_outer(state.basis, 1, 1, state.residual, state.reorth.overlaps)
    reorthogonalise(state.reorth, state.basis, 2 * ROUTINE_ROWS)


@hot_kernel
def rotate(state: Gradient, energy: Real, cosine: Real, slope: Real) -> None:
    """Turn the subspace from p toward r, by the angle of the pair (cosine, slope·‖p‖‖r‖/‖x‖²)."""
    held = state.outside if state.complement else state.inside  # by the stored rows
    left = state.inside if state.complement else state.outside
    lesser = min(held, left)
    if lesser / EPSILON <= EPSILON or lesser * energy <= MIN_ENERGY:  # there is no plane to turn in
        return
    slope = -slope if state.complement else slope
    length = sqrt(cosine * cosine + (slope * held) * (slope * left))
    if not state.has_residual:
        if cosine > 0 and abs(cosine - slope * held) <= length:  # rounding is not magnified
            factor = -1 - slope * left / (length + cosine)
            gain = slope / length / energy
            combine_and_add(
                state.basis, factor, state.scores, state.sample, state.residual, gain, state.scores
            )
            reorthogonalise(state.reorth, state.basis, ROUTINE_ROWS)
            return
        left = form_residual(state) / energy
        length = sqrt(cosine * cosine + (slope * held) * (slope * left))
    sine = slope * sqrt(held * left) / length
    turn_by_residual(state, sqrt(energy * held), sqrt(energy * left), cosine / length, sine)


@kernel
def turn_by_residual(state: Gradient, spanned: Real, rest: Real, cosine: Real, sine: Real) -> None:
    """Turn the stored rows toward r, where ‖y‖ is ``spanned`` and ‖r‖ is ``rest``."""
    along = (cosine - 1) / spanned
    toward = sine / rest
    growth = abs(cosine - toward * spanned)
    can_reflect = max(growth, -along * rest) < SOUND_REFLECTION * abs(sine)
    if can_reflect and len(state.basis) > 2 * REFLECTION_RATE:
        # Reflecting now and then, at random, cancels the error faster than it grows.
        draw = int(state.seen % PRIME)
        if (draw * draw) % PRIME < PRIME * REFLECTION_RATE * (growth - 1):
            reflect(state, spanned, along, toward - along)
            return
        growth = min(growth, 1)
    elif can_reflect and rows_needed(growth, len(state.basis)) > 1:
        reflect(state, spanned, along, toward - along)
        return
    if is_mild(growth, len(state.basis)) and -along * rest < SOUND_ROTATION:
        blend(along, state.sample, toward - along, state.residual, state.residual)
    else:  # the step would magnify the rounding error in r, or in p = x − r
        growth = 1
        cleaned = clean_residual(state, rest * rest)
        if cleaned <= 0:
            reorthogonalise(state.reorth, state.basis, 0)
            return
        scale(sine / sqrt(cleaned), state.residual, state.residual)
        combine(state.basis, along, state.scores, state.residual, state.residual)
    add_outer(state.basis, 1, 1 / spanned, state.residual, state.scores)
    reorthogonalise(state.reorth, state.basis, rows_needed(growth, len(state.basis)))


@kernel
def reorthogonalise_swept(state: Sweeping, growth: Real) -> None:
    """Reorthogonalise after a sweep, whose rescaling adds rounding errors to every row."""
    reorthogonalise(
        state.reorth, state.basis, max(rows_needed(growth, len(state.basis)), state.least_rows)
    )


@kernel
def plan_sweep(state: Sweeping, scores: Vector, rate: Real, stretch: Real) -> Real:
    """Find the sweep that is Gram–Schmidt on U + rate·v·yᴴ, and return its Gram determinant.

    The Gram matrix is I + rate·stretch·yyᴴ, so its leading determinants are running sums.
    """
    gain = rate * stretch
    determinant = 1.0
    for j in range(len(scores)):
        state.keep[j] = determinant  # until the next loop
        determinant += gain * abs2(scores[j])
    for j in lanes(scores):
        score = scores[j]
        before = max(state.keep[j], EPSILON)
        keep = sqrt(before / (before + gain * abs2(score)))
        state.keep[j] = keep
        state.push[j] = rate * conj(score) * (keep / before)
        state.pull[j] = stretch * score
    return determinant
