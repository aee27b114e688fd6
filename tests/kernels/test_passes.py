"""The passes and the secular solver against NumPy, at sizes around the lanes' and groups'."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.language import Matrix, Real, RealVector, Vector, kernel
from eigenstream.kernels.passes import (
    add_outer,
    combine,
    combine_and_add,
    project,
    scale,
    split,
    sweep,
)
from eigenstream.kernels.rules.secular import Secular, eigenvector, solve_secular
from eigenstream.kernels.state import State, stored

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])


class Bench(State):
    basis: Matrix = stored("k", "n")
    sample: Vector = stored("n")
    residual: Vector = stored("n")
    scores: Vector = stored("k")
    keep: RealVector = stored("k")


@kernel
def run_passes(state: Bench, sample: Vector) -> Real:
    energy = scale(2, sample, state.sample)
    energy += project(state.basis, state.sample, state.scores)
    energy += combine(state.basis, -1, state.scores, state.sample, state.residual)
    energy += split(state.basis, state.sample, state.scores, state.residual)
    add_outer(state.basis, 0.5, 3, state.residual, state.scores)
    energy += combine_and_add(
        state.basis, -1, state.scores, state.sample, state.residual, 0.25, state.scores
    )
    sweep(state.basis, state.keep, state.scores, state.scores, state.sample, state.residual)
    return energy


def noise(random, shape, dtype):
    values = random.standard_normal((*shape, 2)) @ [1, 1j]
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


@every_dtype
@pytest.mark.parametrize("native", [True, False], ids=["compiled", "plain Python"])
@given(n=st.integers(1, 50), k=st.integers(1, 17), seed=st.integers(0, 100))
def test_passes_equal_numpy(dtype, native, n, k, seed):
    random, state = np.random.default_rng(seed), Bench(dtype, n=n, k=k)
    state.basis = rows = noise(random, (k, n), dtype) / (2 * n)
    state.keep = keep = random.random(k)
    surrounded = np.full(n + 64, np.nan, dtype)  # a read past the end would show
    surrounded[1 : n + 1] = sample = noise(random, (n,), dtype) / 4
    if native:
        energy = compiled(run_passes, Bench, state.dtype)(state.address, surrounded[1 : n + 1])
    else:
        energy = run_passes(state, sample)

    x = 2 * sample
    y = rows.conj() @ x
    r = x - y @ rows
    expected_energy = sum(np.vdot(v, v).real for v in (x, y, r, r))
    rows = 0.5 * rows + 3 * np.outer(y.conj(), r)
    r = x - y @ rows
    expected_energy += np.vdot(r, r).real
    rows += 0.25 * np.outer(y.conj(), r)
    for j in range(k):
        rows[j], x = keep[j] * rows[j] + y[j] * x, x - y[j] * rows[j]
    tolerance = 100 * float(np.finfo(dtype).eps)
    assert energy == pytest.approx(expected_energy, rel=tolerance)
    np.testing.assert_allclose(state.basis, rows, atol=tolerance * abs(rows).max(), rtol=0)


class Eigenproblem(State):
    problem: Secular = stored()
    vectors: Matrix = stored("k + 1", "k + 1")


@kernel
def diagonalise(state: Eigenproblem, energy: Real) -> None:
    solve_secular(state.problem, energy)
    for j in range(len(state.vectors)):
        vector = state.vectors[j]
        scale(eigenvector(state.problem, j, vector), vector, vector)


SIZES = st.sampled_from([0, 1e-30, 1e-12, 1e-7, 1e-3, 0.5, 1, 1 + 1e-7, 1 + 1e-15, 2])


@every_dtype
@settings(max_examples=300)
@given(st.lists(st.tuples(SIZES, SIZES), min_size=2, max_size=20), st.integers(0, 100))
def test_the_secular_equation_with_equal_poles_and_vanishing_weights(dtype, entries, seed):
    poles, sizes = np.array(entries).T
    poles = np.append(np.sort(poles[1:])[::-1], 0)
    update = sizes * noise(np.random.default_rng(seed), sizes.shape, dtype)
    total = poles[0] + np.vdot(update, update).real + 1e-60
    state = Eigenproblem(dtype, k=len(poles) - 1)
    problem = state.problem
    problem.poles, problem.update = poles / total, update / total**0.5
    matrix = np.diag(problem.poles) + np.outer(problem.update, problem.update.conj())
    energy = float(np.vdot(problem.update, problem.update).real)
    compiled(diagonalise, Eigenproblem, state.dtype)(state.address, energy)

    vectors, tolerance = state.vectors.T, 10 * len(poles) * np.finfo(dtype).eps
    values = problem.origins + problem.offsets
    np.testing.assert_allclose(vectors.conj().T @ vectors, np.eye(len(poles)), atol=tolerance)
    np.testing.assert_allclose(vectors * values @ vectors.conj().T, matrix, atol=tolerance)
