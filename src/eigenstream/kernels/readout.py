"""What exported C offers: learning a sample, and applying the model as it stands.

In Python, NumPy applies a model to many rows at once, and only ``project_one`` is compiled. The
others may ask ``isinstance`` of a state, which the translator settles.
"""

from eigenstream.kernels.driver import (
    ACCEPTED,
    NOT_FINITE,
    Subspace,
    absorb,
    is_refused,
    learn,
    prepare,
)
from eigenstream.kernels.language import (
    EPSILON,
    MAX_ENERGY,
    MIN_ENERGY,
    Matrix,
    Real,
    Vector,
    abs2,
    across,
    first_rows,
    kernel,
    lanes,
    sqrt,
)
from eigenstream.kernels.moments import apply_moments, squared_scale
from eigenstream.kernels.passes import blend, clear, combine, copy, dot, multiply, project, scale
from eigenstream.kernels.rules.isvd import Isvd

SETTLED_FIT = 1e-6  # the share of a residual's energy that may still lie in the subspace


@kernel
def energy_of(vector: Vector) -> Real:
    """Return ‖vector‖²."""
    energy = 0.0
    for i in lanes(vector):
        energy += abs2(vector[i])
    return across(energy)


@kernel
def update(state: Subspace, sample: Vector) -> int:
    """Learn one sample. One that is not finite, or whose energy (the sum of its squares) is above
    1e30, is refused and changes nothing. A model that fills gaps takes NaN as one, unless all are.
    """
    if state.fills_gaps:
        return learn(state, sample)
    energy = energy_of(sample)
    if is_refused(energy):
        return NOT_FINITE
    copy(sample, state.sample)
    absorb(state, prepare(state, energy))
    return ACCEPTED


@kernel
def load_normalised(state: Subspace, sample: Vector) -> None:
    """Copy a sample in, centred and scaled, without learning from it."""
    apply_moments(state.moments, sample, state.sample)


@kernel
def write_basis(state: Subspace, rows: Matrix) -> None:
    """Write the basis, row after row."""
    for j in range(len(rows)):
        if state.is_factored and not state.averages:
            multiply(state.basis, state.rotation[j], rows[j])
        else:
            copy(state.average.basis[j] if state.averages else state.basis[j], rows[j])


@kernel
def write_scores(state: Subspace, sample: Vector, scores: Vector) -> None:
    """Centre and scale a sample, and write its product with each row of the basis. Nothing is
    learnt: only working space changes.
    """
    load_normalised(state, sample)
    if state.is_factored and not state.averages:
        project(state.basis, state.sample, state.scores)
        project(first_rows(state.rotation, len(scores)), state.scores, scores)
    else:
        project(state.average.basis if state.averages else state.basis, state.sample, scores)


@kernel
def project_one(state: Subspace, sample: Vector, scores: Vector) -> int:
    """``write_scores`` for a sample that has not been checked."""
    if len(sample) != len(state.sample):
        return NOT_FINITE
    copy(sample, state.sample)
    if is_refused(energy_of(state.sample)):
        return NOT_FINITE
    write_scores(state, state.sample, scores)
    return ACCEPTED


@kernel
def write_sample(state: Subspace, scores: Vector, sample: Vector) -> None:
    """Write the sample that scores stand for, in the data's units. Nothing is learnt."""
    if state.is_factored and not state.averages:
        multiply(first_rows(state.rotation, len(scores)), scores, state.scores)
        multiply(state.basis, state.scores, sample)
    else:
        multiply(state.average.basis if state.averages else state.basis, scores, sample)
    for i in lanes(sample):
        if state.moments.standardize:
            sample[i] *= sqrt(squared_scale(state.moments, i, 0))
        if state.moments.center:
            sample[i] += state.moments.mean[i]


@kernel
def residual_energy(state: Subspace, sample: Vector) -> Real:
    """Return a centred and scaled sample's energy outside a principal subspace, or inside a minor
    one. A sample that the update would refuse gives 1e30. Only working space changes.
    """
    outside = energy_of(sample)
    if is_refused(outside):
        return MAX_ENERGY
    load_normalised(state, sample)
    outside = energy_of(state.sample)
    if is_refused(outside):
        return MAX_ENERGY
    basis = state.average.basis if state.averages else state.basis
    inside = project(basis, state.sample, state.scores)
    if state.gaps.spans_noise:
        return inside
    spare = 0.0
    if isinstance(state, Isvd):
        for j in range(len(basis) - state.n_spare, len(basis)):
            spare += abs2(dot(state.rotation[j], state.scores))
    # Not every basis is orthonormal, so fit by conjugate gradients. Most need one step.
    negligible = outside * EPSILON * EPSILON + MIN_ENERGY
    clear(state.residual)
    keep = 0.0
    for _ in range(2 * len(basis)):
        if inside <= outside * SETTLED_FIT + negligible:
            break
        scale(keep, state.residual, state.residual)
        step = inside / combine(basis, 1, state.scores, state.residual, state.residual)
        blend(1, state.sample, -step, state.residual, state.sample)
        outside = energy_of(state.sample)
        before = inside
        inside = project(basis, state.sample, state.scores)
        keep = inside / before
    return outside + spare
