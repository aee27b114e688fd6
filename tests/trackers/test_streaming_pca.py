"""StreamingPCA against batch PCA, with the exact covariance and with the sketch."""

import copy
import doctest
import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import eigenstream
from eigenstream import StreamingPCA, modelfile
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from eigenstream.trackers import streaming_pca
from eigenstream.trackers.covariance import choice, leading, stream
from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.gram import tiled_gram
from eigenstream.trackers.covariance.storage import stand_ins

N = 130


@pytest.fixture(params=["exact", "sketch"])
def kind(request, monkeypatch):
    """Let the sketch take over at a width that is quick to test."""
    if request.param == "sketch":
        monkeypatch.setattr(choice, "ALWAYS_EXACT", 0)
    assert StreamingPCA(3).fit(np.eye(N))._state.is_exact == (request.param == "exact")
    return request.param


def spiked(n_samples, seed=0, n=N, **keywords):
    keywords = {"variances": [9, 4, 1], "noise_variance": 1e-4, **keywords}
    return make_spiked(n_samples, n, 3, random_state=seed, **keywords)


def weighted_pca(X, forgetting_factor=1.0, center=True, standardize=False):
    weights = forgetting_factor ** np.arange(len(X))[::-1]
    mean = np.average(X, axis=0, weights=weights) * center
    scale = np.sqrt(np.average(abs(X - mean) ** 2, axis=0, weights=weights)) ** standardize
    _, values, rows = np.linalg.svd((X - mean) / scale * np.sqrt(weights)[:, None], False)
    return (
        mean,
        scale,
        values**2 / (weights.sum() - center * weights @ weights / weights.sum()),
        rows,
    )


def assert_same_model(first, second, tolerance=1e-9):
    assert first.n_samples_seen_ == second.n_samples_seen_
    for name in ("components_", "explained_variance_", "mean_", "scale_", "noise_variance_"):
        expected = getattr(first, name)
        assert_allclose(getattr(second, name), expected, tolerance, tolerance, err_msg=name)


def assert_sound(model, tolerance=1e-10):
    rows = model.components_.astype(complex)
    assert_allclose(rows @ rows.conj().T, np.eye(len(rows)), atol=tolerance)
    assert (np.diff(model.explained_variance_) <= 0).all()
    assert 0 <= model.explained_variance_ratio_.sum() <= 1
    assert 0 <= model.noise_variance_ < np.inf


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [StreamingPCA(), StreamingPCA(2, whiten=True, standardize=True, missing="fill")],
    ids=["default", "filling"],
)
def test_scikit_learn_checks(model):
    expected = {"check_complex_data": "it is accepted"}
    for data in "dense", "sparse":
        expected[f"check_sample_weight_equivalence_on_{data}_data"] = "its shuffle changes signs"
    check_estimator(model, expected_failed_checks=expected)


def test_the_docstring_shows_real_output():
    assert doctest.testmod(streaming_pca) == (0, 2)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "keywords",
    [{}, {"forgetting_factor": 0.998}, {"center": False}, {"standardize": True}],
    ids=str,
)
def test_it_equals_weighted_batch_pca(kind, dtype, keywords):
    X = spiked(2300, dtype=dtype)[0] + 0.1
    model = StreamingPCA(3, **keywords).fit(X)
    mean, scale, variances, rows = weighted_pca(X, **keywords)
    tolerance = 1e-9 if kind == "exact" else 1e-4
    assert_allclose(model.mean_, mean, atol=1e-12)
    assert_allclose(model.scale_, scale)
    assert_allclose(model.explained_variance_, variances[:3], tolerance)
    assert_allclose(model.explained_variance_ratio_, variances[:3] / variances.sum(), tolerance)
    assert model.noise_variance_ == pytest.approx(variances[3:].mean(), tolerance)
    assert_allclose(abs(np.vecdot(model.components_, rows[:3])), 1, tolerance)
    assert_allclose(model.transform(X), (X - mean) / scale @ model.components_.conj().T, atol=1e-9)
    assert_sound(model)


@pytest.mark.parametrize("whiten", [False, True])
def test_it_has_the_attributes_and_methods_of_incremental_pca(whiten):
    X = spiked(300, n=8)[0] + 5
    ours, theirs = StreamingPCA(3, whiten=whiten).fit(X), IncrementalPCA(3, whiten=whiten).fit(X)
    assert all(hasattr(ours, name) for name in vars(theirs) if name.endswith("_"))
    theirs = IncrementalPCA(3, whiten=whiten, batch_size=300).fit(X)
    for name in set(vars(theirs)) - {"components_", "batch_size_"}:
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)
    assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-9)
    rebuilt = [model.inverse_transform(model.transform(X)) for model in (ours, theirs)]
    assert_allclose(*rebuilt)
    assert_allclose(ours.get_covariance(), PCA(3).fit(X).get_covariance())
    assert_allclose(ours.get_precision(), PCA(3).fit(X).get_precision())


def test_a_share_of_the_variance_or_all_of_it():
    X = load_digits().data
    for share in (0.5, 0.95, None):
        assert StreamingPCA(share).fit(X).n_components_ == PCA(share).fit(X).n_components_
    assert StreamingPCA().fit(X[:5]).transform(X).shape == (len(X), 5)
    assert_sound(StreamingPCA().fit(X))


def test_without_a_gap_it_captures_as_much_as_incremental_pca(kind):
    digits = load_digits().data
    X = np.hstack([digits, np.roll(digits, 10, axis=0), np.sqrt(digits)])
    ours, theirs = StreamingPCA(8).fit(X), IncrementalPCA(8).fit(X)
    assert ours.transform(X).var(axis=0).sum() >= theirs.transform(X).var(axis=0).sum()


def test_a_short_wide_stream_gives_batch_pca_even_without_a_gap():
    X = np.random.default_rng(0).normal(size=(200, 900))
    assert_allclose(StreamingPCA(5).fit(X).explained_variance_, weighted_pca(X)[2][:5])


@pytest.mark.parametrize("n", [30, 800])
def test_variances_spanning_ten_orders_of_magnitude(n):
    variances = 10.0 ** -np.arange(11)
    X, basis = make_spiked(2500, n, 11, variances=variances, noise_variance=1e-15, random_state=0)
    expected = np.linalg.svd((X - X.mean(axis=0)) @ basis.T, compute_uv=False) ** 2 / 2499
    model = StreamingPCA(11).fit(X + 3)
    assert_allclose(model.explained_variance_, expected, 1e-4)
    assert_sound(model)


@pytest.mark.parametrize("missing", ["raise", "fill"])
@pytest.mark.parametrize("forgetting_factor", [1, 0.997])
def test_cutting_reading_and_saving_change_nothing(kind, missing, forgetting_factor, tmp_path):
    X = spiked(2200 if missing == "raise" else 600)[0] + 2
    if missing == "fill":
        X[:40, 3] = X[200:300:7, :9] = X[500:520:3, 5] = np.nan
    whole = StreamingPCA(3, forgetting_factor=forgetting_factor, missing=missing).fit(X)

    @settings(max_examples=3)
    @given(st.lists(st.integers(0, len(X)), min_size=2, max_size=5))
    def check(cuts):
        model = clone(whole)
        for block in np.split(X, sorted(cuts)):
            assert_sound(model.partial_fit(block))
            model.save(tmp_path / "model.npz")
            model = pickle.loads(pickle.dumps(eigenstream.load(tmp_path / "model.npz")))
        assert_same_model(whole, model)

    check()
    by_row = clone(whole)
    for row in X:
        by_row.partial_fit(row[None])
    assert_same_model(whole, by_row)
    assert_same_model(whole, by_row.fit(X))


def test_a_wide_covariance_is_solved_less_often_while_it_is_young():
    X = np.random.default_rng(0).normal(size=(100, 769))
    energies = StreamingPCA(3).fill_and_learn(X).residual_energy
    for index, known in (47, 32), (48, 48), (95, 64):
        expected = StreamingPCA(3).fit(X[:known]).residual_energy(X[index, None])[0]
        assert energies[index] == pytest.approx(expected)


def test_update_returns_the_residual_from_before(kind):
    X = spiked(40)[0] + 2
    model = StreamingPCA(3)
    energies = [model.update(x) for x in X]
    assert energies[0] == 0
    for index, known in (5, 5), (15, 15), (17, 16), (39, 36):  # it lags by an eighth at most
        expected = StreamingPCA(3).fit(X[:known]).residual_energy(X[index, None])[0]
        assert energies[index] == pytest.approx(expected)
    assert energies[1:] == pytest.approx(StreamingPCA(3).fill_and_learn(X).residual_energy[1:])
    assert_same_model(StreamingPCA(3).fit(X), model)


@pytest.mark.parametrize("forgetting_factor", [1, 0.99])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_balanced_direction_keeps_its_sign(kind, forgetting_factor, dtype):
    random = np.random.default_rng(0)
    direction = np.zeros(N if kind == "sketch" else 4)
    direction[:2] = 1, -1
    model, overlaps = StreamingPCA(2, forgetting_factor=forgetting_factor, dtype=dtype), []
    for _ in range(60):
        block = random.normal(size=(20, 1)) * direction
        model.partial_fit(block + random.normal(0, 0.05, block.shape))
        overlaps.append(model.components_[0] @ direction)
    assert_allclose(overlaps, overlaps[0], atol=0.2)


def test_the_sign_follows_a_turning_direction():
    random, angles = np.random.default_rng(0), np.linspace(0, 7, 4000)
    X = random.normal(size=(4000, 1)) * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    model = StreamingPCA(1, forgetting_factor=0.98)
    path = np.array([model.partial_fit(block).components_[0] for block in np.split(X, 200)])
    assert np.vecdot(path[1:], path[:-1]).min() > 0.9


@pytest.mark.parametrize("unit", [1e-9, 1e9, 1e-120, 1e140])
def test_units_do_not_matter(kind, unit):
    X = spiked(1200)[0]
    assert_allclose(
        StreamingPCA(3).fit(X * unit).components_, StreamingPCA(3).fit(X).components_, atol=1e-9
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("abuse", ["zeros", "stuck", "low rank", "spike"])
def test_it_survives_and_recovers(kind, abuse, standardize):
    X = spiked(1000, dtype=np.float32)[0]
    bad = {
        "zeros": np.broadcast_to(np.float32(0), (100_000, N)),
        "stuck": np.broadcast_to(X[0], (100_000, N)),
        "low rank": np.outer(X[:, 0], X[1]),
        "spike": X[:1] * 1e6,
    }[abuse]
    model = StreamingPCA(3, forgetting_factor=0.99, standardize=standardize, whiten=True)
    assert_sound(model.fit(bad[:600]), 1e-6)
    assert_sound(model.fit(X).partial_fit(bad), 1e-6)
    assert np.isfinite(model.transform(bad[:5])).all()
    later, basis = spiked(4000, seed=1, dtype=np.float32)
    assert subspace_error(basis, model.partial_fit(later).components_ * model.scale_) < 0.05


@pytest.mark.parametrize("constant", [0.1, 1e5 + 0.1, -1.7e9])
def test_a_constant_channel_has_scale_one_and_no_loading(kind, constant):
    X = spiked(3000)[0]
    X[:, 2] = constant
    model = StreamingPCA(3, standardize=True, forgetting_factor=0.999).fit(X)
    assert (model.scale_[2], model.var_[2], model.mean_[2]) == (1, 0, constant)
    assert_allclose(model.components_[:, 2], 0, atol=1e-12)


def test_a_spike_in_a_silent_channel_becomes_the_first_component(kind):
    X = spiked(3000)[0]
    X[:, 7] = 0
    X[1500] = 0
    X[1500, 7] = 300
    model = StreamingPCA(3, center=False).fit(X)
    assert_allclose(model.explained_variance_, weighted_pca(X, center=False)[2][:3], 1e-5)


def test_an_offset_does_not_disturb_single_precision(kind):
    X, basis = spiked(3000)
    shifted = (X + 1e5).astype(np.float32)
    model = StreamingPCA(3).fit(shifted)
    assert (model.components_.dtype, model.mean_.dtype) == (np.float32, np.float64)
    assert subspace_error(basis, model.components_) < 0.01
    assert_allclose(model.transform(shifted), (X - X.mean(axis=0)) @ model.components_.T, atol=0.02)


def test_the_mean_still_moves_after_2_to_the_24_samples():
    model = StreamingPCA(1).fit(np.broadcast_to(np.float32(1), (2**24, 1)))
    assert model.partial_fit([[2.0]]).mean_[0] == pytest.approx(1 + 1 / (2**24 + 1), abs=1e-15)
    for _ in range(10):
        model.merge(model)
    assert pickle.loads(pickle.dumps(model)).n_samples_seen_ == (2**24 + 1) * 1024


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_input_equals_dense(kind, layout):
    X = sparse.random_array((700, N), density=0.05, random_state=0).toarray()
    model = StreamingPCA(3).fit(layout(X))
    assert_same_model(StreamingPCA(3).fit(X), model)
    assert_allclose(model.transform(layout(X)), model.transform(X))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "keywords", [{}, {"forgetting_factor": 0.998, "standardize": True}, {"center": False}], ids=str
)
def test_merging_equals_one_stream(kind, dtype, keywords):
    X = spiked(1500, dtype=dtype)[0] + np.linspace(0, 0.3, 1500)[:, None]
    whole, merged = StreamingPCA(3, **keywords).fit(X), StreamingPCA(3, **keywords)
    for block in np.split(X[:1400], [1, 1, 700]):
        part = clone(whole).partial_fit(block)
        untouched = copy.deepcopy(part)
        merged.merge(part)
        assert_same_model(untouched, part, 0)
    merged.merge(clone(whole)).partial_fit(X[1400:])
    tolerance = 1e-9 if kind == "exact" else 1e-4
    assert_allclose(merged.mean_, whole.mean_, atol=1e-12)
    assert_allclose(merged.explained_variance_, whole.explained_variance_, tolerance)
    assert subspace_error(whole.components_, merged.components_) < tolerance


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (StreamingPCA(2).fit(np.eye(5)), "5 features"),
        (StreamingPCA(2, center=False).fit(np.eye(4)), "center=False"),
        (StreamingPCA(2).fit(np.eye(4) * 1j), "complex"),
        (PCA(), "another StreamingPCA"),
    ],
)
def test_unlike_models_do_not_merge(other, message):
    model = StreamingPCA(2).fit(np.eye(4))
    with pytest.raises(ValueError, match=message):
        model.merge(other)
    assert model.n_samples_seen_ == 4


@pytest.mark.parametrize("n", [8, N])
def test_an_adopted_summary_carries_on_and_merges(n):
    X = spiked(900, n=n)[0] + 1
    first = StreamingPCA(3, standardize=True).fit(X[:600])
    adopted = clone(first).adopt(
        first.components_, first.singular_values_**2, first.mean_, first.var_ * 600, 600, 600
    )
    assert_same_model(first, adopted)
    merged = clone(first).fit(X[600:]).merge(adopted)
    expected = clone(first).fit(X).explained_variance_
    assert_allclose(merged.explained_variance_, expected, 1e-3)
    assert_allclose(adopted.partial_fit(X[600:]).explained_variance_, expected, 1e-3)


def test_new_parameters_take_effect_in_mid_stream(kind):
    X = spiked(700)[0]
    model = StreamingPCA(3).fit(X[:600])
    model.set_params(forgetting_factor=0.99, n_components=2).partial_fit(X[600:])
    weights = 0.99 ** np.minimum(np.arange(700)[::-1], 100)
    assert_allclose(model.mean_, np.average(X, axis=0, weights=weights))
    assert model.components_.shape == (2, N)
    model.n_components = 16
    if kind == "sketch":
        with pytest.raises(ValueError, match="only 15 components"):
            model.transform(X)
    else:
        assert model.transform(X).shape == (700, 16)


def test_writing_into_an_attribute_is_an_error():
    model = StreamingPCA(2, standardize=True).fit(spiked(50, n=5)[0])
    for name in ("components_", "mean_", "scale_", "var_", "explained_variance_"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(model, name)[:] = 0


@pytest.mark.parametrize("shape", [(129, 40), (256, 64), (1025, 100)])
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_the_tiled_product(shape, dtype):
    rows = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    assert_array_equal(tiled_gram(rows), rows.T @ rows)


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("dtype", [float, complex])
def test_half_of_the_entries_may_be_missing(kind, dtype):
    X, basis = spiked(1500, dtype=dtype)
    model = StreamingPCA(3, missing="fill").fit(with_gaps(X + 50, 0.5))
    assert subspace_error(basis, model.components_) < 0.1
    assert_allclose(model.explained_variance_, weighted_pca(X)[2][:3], 0.1)
    filled = model.impute(with_gaps(X[:100] + 50, 0.5, seed=1))
    assert np.sqrt(np.mean(abs(filled - 50 - X[:100]) ** 2)) < 0.015


def test_fills_do_not_depend_on_each_channels_unit():
    X, units = with_gaps(spiked(400, n=8)[0], 0.1), 10.0 ** np.arange(-4, 4)
    fills = [StreamingPCA(3, missing="fill").fill_and_learn(X * u).filled / u for u in (1, units)]
    assert_allclose(*fills, atol=1e-8)


def test_a_channel_that_starts_late_is_not_taken_for_a_step():
    X = spiked(500, n=8)[0] + 1e5
    X[:100, 0] = np.nan
    model = StreamingPCA(3, missing="fill")
    merged = clone(model).fit(X[:50]).merge(clone(model).fit(X[50:]))
    assert model.fit(X).var_[0] < 2 * np.nanvar(X[:, 0])
    assert merged.var_[0] < 2 * np.nanvar(X[:, 0])


def test_a_spike_does_not_spread_into_gaps():
    X = spiked(500, n=8)[0]
    row = X[:1].copy()
    row[0, :2] = 1e6, np.nan
    assert abs(StreamingPCA(3).fit(X).impute(row)[0, 1]) < 50


@pytest.mark.parametrize("is_smooth", [True, False])
def test_an_empty_row_follows_the_last_only_in_a_smooth_stream(is_smooth):
    X = spiked(2000, n=4)[0]
    if is_smooth:
        X = X.cumsum(axis=0)
    model, blank = StreamingPCA(2, missing="fill").fit(X), np.full((1, 4), np.nan)
    filled = model.fill_and_learn(blank).filled[0]
    expected = X[-1] if is_smooth else X.mean(axis=0)
    assert np.linalg.norm(filled - expected) < 0.1 * np.linalg.norm(X[-1] - X.mean(axis=0))
    assert_allclose(model.impute(blank)[0], filled)
    assert model.n_samples_seen_ == 2000


def test_fill_and_learn_is_causal_and_ignores_the_cutting(kind):
    X = with_gaps(spiked(330)[0] + 2, 0.02)
    X[100] = np.nan
    model = StreamingPCA(3, missing="fill", whiten=True)
    steps = model.fill_and_learn(X)
    assert_same_model(clone(model).fit(X), model)
    assert_array_equal(steps.filled[~np.isnan(X)], X[~np.isnan(X)])
    assert np.isfinite(steps.filled).all()
    assert np.isnan(steps.residual_energy).nonzero()[0].tolist() == [100]

    cut, parts = clone(model), []
    for block in np.split(X, [1, 77, 100, 257, 258, 300]):
        if len(parts) == 4:  # 256 rows have been learnt, so the model does not lag
            assert_allclose(cut.transform(block)[0], steps.scores[257])
            assert_allclose(cut.residual_energy(block)[0], steps.residual_energy[257])
        parts.append(cut.fill_and_learn(block))
        assert_sound(cut)
    for whole, pieces in zip(steps, zip(*parts, strict=True), strict=True):
        # The first rows have fewer directions than components, and the rest are arbitrary.
        assert_allclose(np.concatenate(pieces)[5:], whole[5:], atol=1e-8)


@pytest.mark.parametrize("unit", [1e6, 1e8, 1e10])
@pytest.mark.parametrize("n_samples", [200, 1500])
@pytest.mark.parametrize("phase", [1, np.exp(1j * np.arange(N))], ids=["real", "complex"])
def test_a_channel_in_far_larger_units_does_not_drown_the_others(kind, unit, n_samples, phase):
    X = spiked(n_samples)[0]
    X[:, 77] = unit * np.random.default_rng(1).standard_normal(n_samples)
    X[:, 5] = 3
    X = X * phase
    variances, rows = weighted_pca(np.roll(X, -77, axis=1))[2:]
    pca = StreamingPCA(4, whiten=True).fit(X)
    assert_allclose(pca.explained_variance_, variances[:4], rtol=1e-4)
    assert subspace_error(np.roll(rows[:4], 77, axis=1), pca.components_) < 1e-3
    assert pca.noise_variance_ == pytest.approx(variances[4:].mean(), rel=1e-2)
    assert_allclose(pca.transform(X).std(axis=0, ddof=1), 1, rtol=1e-4)


def test_copied_channels_in_mixed_units_leave_no_variance_to_whiten():
    X = np.tile(spiked(500, n=4)[0] * [1, 1e8, 1e-2, 0], 2)
    pca = StreamingPCA(whiten=True).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(8), atol=1e-12)
    assert_array_equal(pca.explained_variance_[3:], 0)
    assert_allclose(pca.transform(X).std(axis=0, ddof=1), [1] * 3 + [0] * 5, atol=1e-4)


@pytest.mark.parametrize("phase", [1, np.exp(1j * np.arange(N))], ids=["real", "complex"])
@pytest.mark.parametrize("keywords", [{}, {"center": False}, {"standardize": True}])
def test_all_the_components_of_a_few_wide_rows_need_no_full_eigenproblem(
    phase, keywords, monkeypatch
):
    monkeypatch.delattr(ExactScatter, "eigen")
    X = spiked(40)[0] * phase
    variances, rows = weighted_pca(X, **keywords)[2:]
    pca = StreamingPCA(**keywords).fit(X)
    assert_allclose(pca.explained_variance_, variances, rtol=1e-8, atol=1e-20)
    assert_allclose(abs(np.vecdot(pca.components_, rows))[:39], 1)
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-10)


@pytest.mark.parametrize("missing", ["raise", "fill"])
@pytest.mark.parametrize(("forgetting_factor", "n_samples"), [(1, 40), (1, 1500), (0.995, 300)])
def test_a_file_holds_no_rows(kind, missing, forgetting_factor, n_samples, tmp_path):
    X = spiked(n_samples + 600, noise_variance=0.1)[0] + 2
    model = StreamingPCA(3, missing=missing, forgetting_factor=forgetting_factor).fit(X[:n_samples])
    model.save(tmp_path / "model.npz")
    arrays = modelfile.read(tmp_path / "model.npz").arrays
    rows = np.vstack([array for array in arrays.values() if array.shape[-1:] == (N,)])
    distances = cdist(X[:n_samples], np.vstack([rows, rows + arrays["mean"]])).min(axis=1)
    assert (distances[:-2] > 1e-6).all()  # the forecast and the causal model can give these away
    loaded = eigenstream.load(tmp_path / "model.npz")
    later = X[n_samples:]
    for ours, theirs in zip(loaded.fill_and_learn(later), model.fill_and_learn(later), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("is_independent", [False, True])
@pytest.mark.parametrize(
    ("dtype", "starts"),
    [(float, [500, 2000, 2003]), (float, [2000, 3990]), (complex, [500, 2000, 2003])],
    ids=str,
)
def test_a_late_channels_past_is_not_invented(kind, dtype, is_independent, starts):
    n = N if kind == "sketch" else 40  # a narrower stream is never sketched
    X = spiked(4000, n=n, dtype=dtype, noise_variance=0.01)[0] + 100
    if is_independent:
        X[:, 0] = 2.5 * np.random.default_rng(0).standard_normal(len(X))
    gappy = X.copy()
    for channel, start in enumerate(starts):
        gappy[:start, channel] = np.nan
    model, whole = StreamingPCA(3, missing="fill"), StreamingPCA(3).fit(X)
    merged = clone(model)
    for part in np.split(gappy, [700, 1990, 3000]):
        merged.merge(clone(model).fit(part))
    for found in model.fit(gappy), merged:
        assert found.n_samples_seen_ == len(X)
        assert_allclose(found.explained_variance_, whole.explained_variance_, rtol=0.05)
        assert subspace_error(whole.components_, found.components_) < 0.12
        assert abs(found.mean_ - whole.mean_).max() < 0.15


@pytest.mark.parametrize("n", [12, 800])
def test_a_minor_subspace_equals_batch_pcas(n):
    X = spiked(1000, n=n, noise_variance=0.1)[0]
    X[:, :2] = X[:, 2:4] + X[:, 4:6] + [1e-3, 2e-3] * X[::-1, :2]
    variances, rows = weighted_pca(X)[2:]
    model = StreamingPCA(2, subspace="minor").fit(X)
    assert_allclose(model.explained_variance_, variances[:-3:-1], rtol=1e-5)
    assert subspace_error(rows[-2:], model.components_) < 1e-6
    assert model.residual_energy(X).sum() / 999 == pytest.approx(2 * model.noise_variance_, 1e-5)
    assert subspace_error(rows[:-2], model.principal().components_) < 1e-6


def test_signs_start_as_scikit_learns():
    X = spiked(7, n=5, noise_variance=0.1)[0]
    assert_allclose(StreamingPCA(4).fit(X).components_, PCA(4).fit(X).components_, atol=1e-9)


@pytest.mark.parametrize("forgetting_factor", [1, 0.99, 0.3])
@pytest.mark.parametrize("shape", [(2, 5), (9, 30), (2000, 6)])
def test_stand_ins_have_the_rows_mean_and_scatter(forgetting_factor, shape):
    rows = np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0] + 100
    weights = forgetting_factor ** np.arange(len(rows))[::-1]
    found = stand_ins(rows, forgetting_factor)
    assert_allclose(weights @ found, weights @ rows)
    assert_allclose(np.cov(found.T, aweights=weights), np.cov(rows.T, aweights=weights), atol=1e-9)


@pytest.mark.parametrize("keywords", [{}, {"standardize": True}, {"center": False}], ids=str)
@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize(("n", "n_calls"), [(20, 1), (20, 100), (70, 1), (70, 7)])
def test_long_streams_of_float32_keep_their_accuracy(keywords, offset, n, n_calls):
    X = (spiked(30_000, n=n, noise_variance=0.01)[0] + offset).astype(np.float32)
    X[:, 5] = 0.3
    single, double = StreamingPCA(3, **keywords), StreamingPCA(3, **keywords).fit(X.astype(float))
    for block in np.array_split(X, n_calls):
        single.partial_fit(block)
    assert_same_model(double, single, 1e-5)
    assert_allclose(single.var_, double.var_, rtol=1e-5)
    assert_allclose(single.mean_, double.mean_, rtol=0, atol=1e-6)


@pytest.mark.parametrize("trouble", ["no noise", "spike", "tiny", "huge"])
def test_float32_is_multiplied_in_double_where_single_would_blur(trouble):
    X = spiked(30_000, n=20, noise_variance=1e-9 if trouble == "no noise" else 0.01)[0]
    X[5000] *= 1e5 if trouble == "spike" else 1
    X = (X * {"tiny": 1e-24, "huge": 1e13}.get(trouble, 1)).astype(np.float32)
    single, double = (StreamingPCA(3).fit(rows) for rows in (X, X.astype(float)))
    assert_allclose(single.explained_variance_, double.explained_variance_, rtol=1e-5)
    assert_allclose(single.noise_variance_, double.noise_variance_, rtol=1e-4)


@pytest.mark.parametrize("n", [4, 8])
def test_float32_keeps_the_faint_noise_of_a_few_channels_on_an_offset(n):
    X = (make_spiked(50_000, n, 3, noise_variance=5e-5, random_state=0)[0] + 1e3).astype(np.float32)
    single, double = (StreamingPCA(3).fit(rows) for rows in (X, X.astype(float)))
    assert_allclose(single.noise_variance_, double.noise_variance_, rtol=1e-4)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("data", ["gap", "no gap", "low rank", "mixed units", "zeros"])
@pytest.mark.parametrize("n", [64, 128])
def test_a_few_components_of_a_wide_covariance_are_exact(dtype, data, n, monkeypatch):
    monkeypatch.setattr(leading, "_WIDE", 64)
    X = spiked(400, n=n, dtype=dtype, noise_variance={"no gap": 1, "low rank": 0}.get(data, 1e-4))
    X = X[0] * (data != "zeros")
    X[:, 0] *= 1e5 if data == "mixed units" else 1
    count = 5 if data == "low rank" else 3
    model, (_, _, variances, rows) = StreamingPCA(count).fit(X), weighted_pca(X)
    with threadpool_limits(1):
        assert_sound(model)
    assert_allclose(model.explained_variance_, variances[:count], 1e-8, 1e-20)
    if data != "zeros":
        assert subspace_error(rows[:3], model.components_[:3]) < 1e-7


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_long_table_is_refused_whole_or_learnt_around_its_gaps(kind, order):
    X = np.array(spiked(9000)[0], order=order)
    bad = X.copy(order)
    bad[8500, 7] = np.nan
    model, fresh = StreamingPCA(3).fit(X[:700]), StreamingPCA(3)
    for call in model.partial_fit, model.fit, fresh.partial_fit:
        with pytest.raises(ValueError, match="NaN at row 8500, column 7"):
            call(bad)
    assert not fresh.is_started
    assert_same_model(fresh.fit(X), model.partial_fit(X[700:]))
    skipping = StreamingPCA(3, missing="skip").fit(bad)
    assert_same_model(fresh.fit(np.delete(X, 8500, axis=0)), skipping)


def test_a_refused_table_leaves_waiting_sparse_rows_alone(monkeypatch):
    monkeypatch.setattr(choice, "ALWAYS_EXACT", 0)
    X, rows = spiked(9000)[0], sparse.random_array((100, N), density=0.05, random_state=0)
    X[-1, 0] = np.inf
    model, untouched = StreamingPCA(3).fit(rows), StreamingPCA(3).fit(rows)
    assert_sound(model)
    with pytest.raises(ValueError, match="row 8999"):
        model.partial_fit(X)
    assert_same_model(untouched.partial_fit(X[:9]), model.partial_fit(X[:9]))


def test_learning_carries_on_after_ctrl_c(kind, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    X = spiked(9000)[0]
    model = StreamingPCA(3).fit(X[:10])
    with monkeypatch.context() as patch:
        patch.setattr(stream.CovarianceStream, "_fold_rows", interrupt)
        with pytest.raises(KeyboardInterrupt):
            list(map(model.partial_fit, np.split(X[10:], 899)))
    model.fill_and_learn(X[model.n_samples_seen_ :])
    assert_same_model(StreamingPCA(3).fit(X), model)


@pytest.mark.parametrize("forgetting_factor", [1, 0.999])
def test_the_lagging_model_ignores_cuts_reads_and_saves(kind, forgetting_factor):
    X = spiked(9000, noise_variance=0.1)[0] + 2
    model = StreamingPCA(3, forgetting_factor=forgetting_factor)
    expected = model.fill_and_learn(X).residual_energy
    model = clone(model)
    for start, stop in pairwise([0, 30, 127, 700, 2500, 8990]):
        model.partial_fit(X[start : stop - 3]).transform(X[:1])
        model = StreamingPCA.from_saved(model.to_saved())
        assert_allclose([model.update(x) for x in X[stop - 3 : stop]], expected[stop - 3 : stop])


@pytest.mark.parametrize("dtype", [float, complex])
def test_wide_exact_components_keep_their_signs(dtype):
    X = spiked(1500, n=260, dtype=dtype)[0]
    model = StreamingPCA(3).fit(X[:60])
    for block in np.split(X[60:], 8):
        before = model.components_
        assert np.vecdot(before, model.partial_fit(block).components_).real.min() > 0.9


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("keywords", [{}, {"center": False}, {"forgetting_factor": 0.9}], ids=str)
def test_all_components_of_a_short_stream(dtype, keywords):
    X = spiked(20, noise_variance=0.1, dtype=dtype)[0] + 3
    model = StreamingPCA(**keywords).fit(X)
    _, _, variances, rows = weighted_pca(X, **keywords)
    assert_sound(model)
    assert_allclose(model.explained_variance_, variances, atol=1e-10)
    assert_allclose(abs(np.vecdot(model.components_, rows))[:19], 1)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"standardize": True}, {"center": False}, {"forgetting_factor": 0.999}],
    ids=str,
)
def test_long_sparse_tables_are_learnt_by_their_non_zeros(keywords, monkeypatch):
    monkeypatch.setattr(choice, "ALWAYS_EXACT", 0)
    monkeypatch.setattr(stream.sparse, "_BLOCK_SIZE", 30_000)
    random = np.random.default_rng(0)
    X = random.poisson(random.lognormal(-4, 1, (6, N))[random.integers(6, size=5000)])
    X[:, 0] += 50
    model = StreamingPCA(3, **keywords).partial_fit(X[:100])
    monkeypatch.setattr(stream.CovarianceStream, "learn", None)
    model.partial_fit(sparse.csr_array(X[100:]))
    mean, scale, variances, _ = weighted_pca(X, **keywords)
    assert_sound(model)
    assert model.n_samples_seen_ == len(X)
    assert_allclose([model.mean_, model.scale_], [mean, scale])
    assert (model.explained_variance_ <= variances[:3] * (1 + 1e-9)).all()
    assert_allclose(model.explained_variance_, variances[:3], rtol=0.05)


@pytest.mark.parametrize("forgetting_factor", [1, 0.999])
@pytest.mark.parametrize("density", [0.03, 0.3])
def test_cutting_and_reading_a_sparse_stream_change_nothing(
    forgetting_factor, density, monkeypatch
):
    monkeypatch.setattr(choice, "ALWAYS_EXACT", 0)
    monkeypatch.setattr(stream.sparse, "_BLOCK_SIZE", 30_000)
    X = sparse.random_array((8000, N), density=density, random_state=0, format="csr")
    X.data[5000] = np.nan
    whole = StreamingPCA(3, forgetting_factor=forgetting_factor, missing="skip").fit(X)
    assert whole.n_samples_seen_ == 7999
    model = clone(whole)
    for start, stop in pairwise([0, 1, 2, 2, *range(3, 9), 900, 2700, 2701, 7000, 8000]):
        block = X[start:stop]
        model.partial_fit(block)
        block.data[:] = 9  # the model must not have kept it
        for saved in StreamingPCA.from_saved(model.to_saved()), pickle.loads(pickle.dumps(model)):
            assert_allclose(saved.explained_variance_, model.explained_variance_, atol=1e-12)
    assert_same_model(whole, model)
    assert_same_model(whole, clone(whole).merge(model))
    rows = X[-2:].toarray()
    assert_allclose([model.update(x) for x in rows], whole.fill_and_learn(rows).residual_energy)
    assert_same_model(whole, model)


@pytest.mark.parametrize("table", ["empty", "one column", "giant"])
def test_degenerate_sparse_tables(table, monkeypatch):
    monkeypatch.setattr(choice, "ALWAYS_EXACT", 0)
    X = np.random.default_rng(0).poisson(0.02, (2100, N)) * float(table == "giant")
    X[::2, 0] = {"empty": 0, "one column": 1, "giant": 1e9}[table]
    model = StreamingPCA(3).fit(sparse.csr_array(X))
    assert_sound(model)
    assert_allclose(model.explained_variance_, StreamingPCA(3).fit(X).explained_variance_, 1e-6)
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 3"):
        model.partial_fit(sparse.csr_array(X))


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_weights_merges_blocks_and_saves_equals_batch_pca(seed):
    random = np.random.default_rng(seed)
    m, n = random.choice([5, 30, 400]), random.choice([3, 12, 70])
    X = random.normal(size=(m, n)) * np.linspace(3, 1, n) + random.choice([0, 50])
    weights = random.choice([*random.integers(0, [[4], [30]], (2, m)), 3 * random.random(m)])
    weights[:4] = 1
    forgetting = float(random.choice([1, 0.99]))
    model = StreamingPCA(2, forgetting_factor=forgetting)
    for part in np.split(np.arange(m), np.sort(random.integers(1, m, 3))):
        blocks = iter(np.array_split(X[part], 2))
        if random.random() < 0.5:
            model.partial_fit(blocks, sample_weight=weights[part])
        else:
            other = StreamingPCA(2, forgetting_factor=forgetting)
            model.merge(other.partial_fit(blocks, sample_weight=weights[part]))
        model = StreamingPCA.from_saved(model.to_saved())
    copies = np.ceil(weights).astype(int)
    shares = (weights / copies.clip(1)).repeat(copies) * forgetting ** np.arange(copies.sum())[::-1]
    covariance = np.cov(X.repeat(copies, axis=0).T, aweights=shares)
    assert model.explained_variance_ == pytest.approx(np.linalg.eigvalsh(covariance)[:-3:-1], 1e-9)
