"""Exported C follows Python, for every method, over whatever the sensor does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenstream import PAST, PETRELS, export
from eigenstream.datasets import make_spiked
from eigenstream.export.targets.host import HostProgram
from eigenstream.metrics import subspace_error
from eigenstream.trackers import frames
from tests.programs import needs
from tests.variants import VARIANTS, Variant

pytestmark = needs("cc", "gcc")
every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=str)

FUSSY = ["-pedantic", "-Wconversion", "-Wshadow", "-Wvla", "-Wcast-qual", "-Wmissing-prototypes"]
SANITIZERS = [
    "-O0",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]


def spiked(n_samples, n=29, k=13, seed=0):
    """With 13 rows, a pass has both whole groups and a row left over."""
    variances = np.linspace(4, 1, k)
    return make_spiked(n_samples, n, k, variances=variances, dtype=np.float32, random_state=seed)


def stored_rows(tracker):
    return tracker._state.basis if tracker._state.settings.get("complement") else tracker.basis_


def assert_same_model(c, tracker, X, tolerance=1e-3):
    assert subspace_error(stored_rows(tracker), c.call("basis")) < tolerance
    energy = np.square((X - tracker.mean_) / tracker.scale_).sum(axis=1)
    difference = c.call("residual_energy", X) - tracker.residual_energy(X)
    assert np.abs(difference / energy).max() < tolerance / 10


@every_variant
@pytest.mark.parametrize("level", ["-O2", "-Ofast"])
def test_c_follows_python_through_trouble(variant, level):
    X, signal = spiked(10_000)
    tracker = variant.seek(signal, forgetting_factor=0.99).fit(X[:100])
    # In time, rounding moves PASTd's upkeep by a sample, which shows on its overlapping rows.
    tolerance = 1e-2 if variant.method == "pastd" else 1e-3
    troubles = {
        "zeros": np.zeros_like(X),
        "stuck": np.tile(X[0], (len(X), 1)),
        "spike": 1e6 * X[:1],
        "nearly too loud": 1e14 * X[:1],
        "offset": X + np.float32(1e4),
    }
    with HostProgram(export.build(tracker), [level, *FUSSY]) as c:
        assert c.self_test() == 0
        assert not c.call("update", X).any()
        assert_same_model(c, tracker.partial_fit(X), X[:50], tolerance)
        for seed, (name, trouble) in enumerate(troubles.items(), 1):
            assert not c.call("update", trouble).any(), name
            assert np.isfinite(c.call("basis")).all(), name
            after, signal = spiked(12_000, seed=seed)
            after += trouble[-1] if name == "offset" else 0
            assert not c.call("update", after).any(), name
            assert_same_model(
                c, tracker.partial_fit(trouble).partial_fit(after), after[:50], tolerance
            )
            assert variant.error(tracker, signal) < 1, name

        before = c.state_bytes()
        bad = np.tile(X[0], (5, 1))
        bad[range(5), [0, 5, 28, 7, 9]] = np.nan, np.inf, -np.inf, 3e38, 2e15
        assert list(c.call("update", bad)) == [-1] * 5
        assert c.state_bytes() == before
        assert list(c.call("residual_energy", bad)) == [np.float32(1e30)] * 5


@every_variant
def test_every_function_under_sanitizers_with_the_papers_settings(variant):
    X, signal = spiked(400)
    X = variant.suited(X) * np.float32(0.5) + np.linspace(-5, 5, X.shape[1], dtype=np.float32)
    parameters = variant.paper | (
        {"learning_rate": 0.02} if "learning_rate" in variant.paper else {}
    )
    tracker = variant.seek(signal, standardize=True, **parameters).fit(X[:200])
    library = export.build(tracker)
    with HostProgram(library, SANITIZERS) as c:
        assert c.self_test() == 0
        c.call("update", X[200:])
        rows = stored_rows(tracker.partial_fit(X[200:]))
        assert_same_model(c, tracker, X)
        assert_allclose(c.call("basis"), rows, atol=2e-3)
        if variant.form.get("complement"):
            assert "project" not in library.unit.public
        else:
            rows, scores = c.call("basis"), c.call("project", X)
            assert_allclose(scores, (X - tracker.mean_) / tracker.scale_ @ rows.T, atol=1e-4)
            expected = scores @ rows * tracker.scale_ + tracker.mean_
            assert_allclose(c.call("reconstruct", scores), expected, atol=1e-4)
        assert not c.call("update", np.zeros((300, X.shape[1]))).any()


@every_variant
def test_a_fresh_tracker_learns(variant):
    X, signal = spiked(3000, 4, 2)
    library = export.build(variant.seek(signal, center=False), n_features=4)
    with HostProgram(library, ["-O2", *FUSSY]) as c:
        assert c.self_test() == 0
        c.call("update", np.vstack([0 * X[:5], X]))
        spans_noise = variant.is_minor and not variant.form["complement"]
        truth = frames.complement(signal) if spans_noise else signal
        assert subspace_error(truth, c.call("basis")) < 0.05


def test_residual_energy_needs_no_orthonormal_basis():
    X, _ = spiked(60)
    tracker = PETRELS(13, delta=1.0, random_state=0).fit(X)
    tracker._state.basis *= np.linspace(1, 5, 13)[:, None]
    with HostProgram(export.build(tracker)) as c:
        assert_allclose(c.call("residual_energy", X), tracker.residual_energy(X), rtol=1e-2)


def test_the_mean_still_moves_after_2_to_the_24_samples_under_ofast():
    X = np.random.default_rng(0).standard_normal((200_000, 3)).astype(np.float32) + 1000
    tracker = PAST(1, random_state=0).fit(X[:1000])
    tracker._state.moments.weight.value = 2.0**25
    start = tracker.mean_
    with HostProgram(export.build(tracker), ["-Ofast"]) as c:
        c.call("update", X + 10)
        moved = c.call("reconstruct", [[0]])[0] - start
    assert_allclose(moved, (1010 - start) * len(X) / (2**25 + len(X)), rtol=0.005)


def test_the_self_test_notices_a_build_that_does_not_learn(tracker):
    tracker._state.age = tracker._state.moments.weight.value = 1e6
    tracker._state.inverse /= 1e4
    library = export.build(tracker)
    source = library.files["src/tracker.c"]
    library.files["src/tracker.c"] = source.replace(
        "absorb(state, prepare", "if (0) absorb(state, prepare"
    )
    with HostProgram(library) as c:
        assert c.self_test() > 0


@pytest.mark.parametrize(
    ("method", "options"),
    [("past", {"robust": True, "standardize": True}), ("grouse", {"average": True})],
)
def test_c_screens_and_averages_as_python_does(method, options):
    X, _ = spiked(600, 12, 3)
    X[::7, 3] = 50
    tracker = Variant(method).make(3, **options).fit(X[:5])
    with HostProgram(export.build(tracker), ["-O2", *FUSSY]) as c:
        assert not c.call("update", X[5:]).any()
        assert_allclose(c.call("project", X), tracker.partial_fit(X[5:]).project(X), atol=1e-3)
