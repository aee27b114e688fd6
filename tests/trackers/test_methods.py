"""Each method and option, on the case that it exists for."""

import copy

import numpy as np
import pytest
from scipy.signal import lfilter

import eigenstream
from eigenstream import GROUSE, HFRANS, ISVD, IVPAST, PAST, Oja, StreamingPCA, bases
from eigenstream.datasets import PLANT, make_spiked
from eigenstream.metrics import subspace_error
from eigenstream.papers.comparison import _standardised
from eigenstream.trackers import frames, per_sample
from tests.variants import PRINCIPAL, VARIANTS

every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=str)
GRADIENT = [variant for variant in VARIANTS if "average" in variant.make(1).get_params()]


def some(*names):
    """For an option that the driver handles alike for all rules, but compiles for each."""
    return pytest.mark.parametrize("variant", [v for v in VARIANTS if str(v) in names], ids=str)


def three_directions(n_samples, seed=0):
    return make_spiked(
        n_samples, 20, 3, variances=[9, 4, 1], noise_variance=0.01, random_state=seed
    )


@pytest.mark.parametrize("variant", GRADIENT, ids=str)
def test_the_automatic_step_comes_near_batch_pca(variant):
    X, signal = make_spiked(1000, random_state=0)
    assert variant.error(variant.seek(signal).fit(X), signal) < 0.05
    X, signal = make_spiked(3000, 60, 4, random_state=0)
    assert variant.error(variant.seek(signal, forgetting_factor=0.995).fit(X), signal) < 0.04


@every_variant
def test_a_record_that_wanders_is_summarised_and_not_overstated(variant):
    X = _standardised(PLANT)
    covariance = np.cov(X.T)
    tracker = variant.seek(np.eye(5, len(covariance))).fit(X)
    share = np.vdot(tracker.components_ @ covariance, tracker.components_) / len(covariance)
    if variant.is_minor:
        claimed = 1 - tracker.noise_variance_ * tracker.n_components / len(covariance)
        share = 1 - share
    else:
        claimed = tracker.explained_variance_ratio_.sum()
    assert claimed < share + 0.05
    if variant.method != "blockpower":
        assert share > 0.7 * np.linalg.eigvalsh(covariance)[-5:].sum() / len(covariance)


@some("oja", "past")
@pytest.mark.parametrize("standardize", [False, True])
def test_a_wide_record_is_neither_overstated_nor_understated(variant, standardize):
    plant = _standardised(PLANT)
    wandering = np.hstack([plant[lag : lag - 5] for lag in range(5)])
    steady, _ = make_spiked(3000, 700, 5, noise_variance=0.005, random_state=0)
    for X, margin in (wandering, 0.05), (steady, 0.02):
        tracker = variant.make(5, standardize=standardize).fit(X)
        held = np.var(tracker.transform(X), axis=0).sum() / np.var(X / tracker.scale_, axis=0).sum()
        assert tracker.explained_variance_ratio_.sum() == pytest.approx(held, abs=margin)


def test_a_large_fixed_step_reports_what_it_really_leaves():
    X, _ = make_spiked(20_000, 12, 8, variances=10.0 ** np.linspace(6, 2, 8), random_state=0)
    X = lfilter([1], [1, -0.99], lfilter([1], [1, -0.99], X, axis=0), axis=0)
    tracker = HFRANS(4, learning_rate=1, random_state=0).fit(X)
    assert 4 * tracker.noise_variance_ == pytest.approx(tracker.residual_energy(X).mean(), rel=0.3)


@every_variant
def test_a_late_channel_is_learnt_as_if_the_earlier_rows_were_skipped(variant):
    X, signal = three_directions(8000)
    X[:4000, 0] = np.nan
    tracker = variant.seek(signal, missing="fill").fit(X + 100)
    assert variant.error(tracker, signal) < 0.05
    assert tracker.mean_[0] == pytest.approx(100, abs=0.05)
    if not variant.is_minor:
        np.testing.assert_allclose(tracker.explained_variance_, [9, 4, 1], rtol=0.1)


@pytest.mark.parametrize("variant", PRINCIPAL, ids=str)
@pytest.mark.parametrize("start", [0, 20, 200])
def test_a_ring_down_is_not_discarded(variant, start):
    X = np.random.default_rng(0).normal(0, 0.01, (300, 6))
    ring = 200 * np.exp(-np.arange(30) / 6) * np.cos(np.arange(30))
    X[start : start + 30] += np.outer(ring, [0.5, -0.5, 0.5, 0.5, 0, 0])
    tracker = variant.make(1).fit(X)
    np.testing.assert_allclose(tracker.mean_, X.mean(axis=0), atol=1e-9)
    assert tracker.explained_variance_ == pytest.approx(tracker.transform(X).var(), rel=0.15)
    total = tracker.explained_variance_[0] + 5 * tracker.noise_variance_
    assert total == pytest.approx(X.var(axis=0).sum(), rel=0.15)


def test_standardized_variances_add_up_though_the_scales_have_grown():
    X = np.random.default_rng(0).normal(size=(5000, 8)) * np.geomspace(1, 1000, 5000)[:, None]
    tracker = PAST(2, standardize=True, random_state=0).fit(X)
    total = tracker.explained_variance_.sum() + 6 * tracker.noise_variance_
    assert total == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize("n", [20, 600])
def test_a_ring_down_leaves_the_other_variances_alone(n):
    X, _ = make_spiked(5000, n, 2, variances=[9, 4], noise_variance=1e-3, random_state=0)
    direction = np.random.default_rng(1).normal(size=n) / n**0.5
    X[3000:3030] += np.outer(800 * np.exp(-np.arange(30) / 6) * np.cos(np.arange(30)), direction)
    tracker = PAST(3, random_state=0).fit(X)
    ratios = tracker.explained_variance_ / tracker.transform(X).var(axis=0)
    assert ratios[0] == pytest.approx(1, abs=0.2)
    assert ratios[1:] == pytest.approx([1, 1], abs=0.5)  # they take a little as the basis turns


@some("oja", "past", "isvd")
@pytest.mark.parametrize("row", [0, 10, 900])
def test_a_huge_early_reading_is_kept_unless_the_tracker_is_robust(variant, row):
    X, signal = three_directions(20_000, seed=row)
    X[row, 1] = -9999
    tracker = variant.seek(signal).fit(X)
    np.testing.assert_allclose(tracker.mean_, X.mean(axis=0), atol=1e-9)
    assert variant.error(variant.seek(signal, robust=True).fit(X), signal) < 0.03


@some("oja", "past")
def test_float32_fills_gaps_beside_a_large_offset(variant):
    random = np.random.default_rng(0)
    clean = random.uniform(5e3, 1e4, 24) + random.normal(size=(6000, 24))
    X = np.where(random.random(clean.shape) < 0.05, np.nan, clean).astype(np.float32)
    X[0] = clean[0]
    tracker = variant.make(22, center=False, missing="fill").fit(X)
    assert np.isfinite(tracker.basis_).all()
    assert abs(tracker.impute(X) - clean).max() < 20


@some("oja", "past")
@pytest.mark.parametrize("warm", [0, 500])
def test_pulses_that_recur_are_no_outliers(variant, warm):
    pulses, signal = three_directions(20, seed=0)
    X = np.random.default_rng(0).normal(0, 0.001, (1000, pulses.shape[1]))
    X[10::50] += pulses
    tracker = variant.seek(signal)
    if warm:
        tracker.start_from(StreamingPCA(3).fit(X[:warm]))
    tracker.partial_fit(X[warm:])
    np.testing.assert_allclose(tracker.mean_, X.mean(axis=0), atol=1e-6)
    assert tracker.explained_variance_.sum() > 0.5 * X.var(axis=0).sum()


@pytest.mark.parametrize("variant", GRADIENT, ids=str)
@pytest.mark.parametrize(
    ("variances", "n_samples", "lost", "limit"),
    [([1000, 100, 10, 1], 10_000, 0, 0.03), ([8, 4, 2, 1], 2000, 0.8, 0.25)],
)
def test_the_automatic_step_on_hard_streams(variant, variances, n_samples, lost, limit):
    errors = []
    for seed in range(5):
        X, signal = make_spiked(
            n_samples, 30, 4, variances=variances, noise_variance=0.01, random_state=seed
        )
        X[np.random.default_rng(seed).random(X.shape) < lost] = np.nan
        errors.append(variant.error(variant.seek(signal, missing="fill").fit(X), signal))
    assert np.median(errors) < limit


@some("oja", "oja-minor", "krasulina", "grouse", "hfrans", "hfrans-complement")
def test_a_record_that_wanders_is_summarised_from_any_start(variant):
    X = _standardised(PLANT)
    covariance = np.cov(X.T)
    for seed in range(10):
        rows = variant.seek(np.eye(5, X.shape[1]), random_state=seed).fit(X).components_
        rows = frames.complement(rows) if variant.is_minor else rows
        assert np.vdot(rows @ covariance, rows) > 0.72 * np.linalg.eigvalsh(covariance)[-5:].sum()


@some("isvd", "past")
def test_a_robust_trackers_shares_are_of_the_data_as_given(variant):
    X, signal = three_directions(5000)
    X += with_wild_cells(X, 0.05, size=4)
    tracker = variant.seek(signal, robust=True).fit(X)
    held = np.var(tracker.transform(X), axis=0).sum() / X.var(axis=0).sum()
    assert held - 0.1 < tracker.explained_variance_ratio_.sum() < held + 0.02


@pytest.mark.parametrize("pimc", [False, True])
def test_the_spare_rows_of_isvd_may_change_in_mid_stream(pimc):
    X, signal = three_directions(3000)
    tracker = ISVD(3, pimc=pimc, random_state=0).fit(X[:2000])
    before = copy.deepcopy(tracker)
    for n_spare in (0, 3):
        assert len(tracker.set_params(n_spare=n_spare).state.basis) == 3 + n_spare
        np.testing.assert_allclose(tracker.explained_variance_, before.explained_variance_, 1e-3)
        assert tracker.noise_variance_ == pytest.approx(before.noise_variance_)
    assert subspace_error(signal, tracker.partial_fit(X[2000:]).components_) < 0.02


def test_single_precision_goes_on_in_double_before_it_stalls(monkeypatch, tmp_path):
    monkeypatch.setattr(per_sample, "SINGLE_PRECISION_SAMPLES", 100)
    X = three_directions(400)[0].astype(np.float32)
    blocks, rows = PAST(3, random_state=0), PAST(3, random_state=0)
    blocks.partial_fit(X[:200]).partial_fit(X[200:300]).save(tmp_path / "model.npz")
    blocks = (
        eigenstream.load(tmp_path / "model.npz").set_params(missing="fill").partial_fit(X[300:])
    )
    for x in X:
        rows.update(x)
    for tracker in blocks, rows:
        assert (tracker.state.dtype, tracker.transform(X).dtype) == (np.float64, np.float32)
    np.testing.assert_allclose(blocks.components_, rows.components_, atol=1e-4)


@pytest.mark.parametrize("kind", [StreamingPCA, PAST, ISVD, HFRANS])
def test_project_and_reconstruct_use_the_raw_basis(kind):
    X = three_directions(300)[0] + 5
    tracker = kind(3, standardize=True).fit(X)
    scores = (X - tracker.mean_) / tracker.scale_ @ tracker.basis_.T
    np.testing.assert_allclose(tracker.project(X), scores, atol=1e-12)
    np.testing.assert_allclose(tracker.project(X[0]), scores[0], atol=1e-12, strict=True)
    expected = scores @ tracker.basis_ * tracker.scale_ + tracker.mean_
    np.testing.assert_allclose(tracker.reconstruct(scores), expected)
    np.testing.assert_allclose(tracker.reconstruct(scores[0]), expected[0], strict=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lag", [1, 3])
def test_ivpast_sees_through_interference_that_is_white_in_time(seed, lag):
    random = np.random.default_rng(seed)
    signal, interference = (frames.random((k, 20), np.dtype(float), random) for k in (3, 2))
    sources = lfilter([(1 - 0.95**2) ** 0.5], [1, -0.95], random.normal(size=(10_000, 3)), axis=0)
    X = sources @ signal + random.normal(0, 1.5, (10_000, 2)) @ interference
    X += random.normal(0, 0.1, X.shape)
    assert subspace_error(signal, IVPAST(3, lag=lag, random_state=0).fit(X).components_) < 0.1
    assert subspace_error(signal, PAST(3, random_state=0).fit(X).components_) > 1


@some("oja", "grouse", "hfrans", "hfrans-complement")
def test_averaging_removes_the_noise_of_a_large_step(variant):
    X, signal = make_spiked(10_000, 30, 4, random_state=0)
    plain, averaged = (
        variant.seek(signal, average=a, **variant.paper).fit(X) for a in (False, True)
    )
    assert variant.error(averaged, signal) < 0.2 * variant.error(plain, signal)


def with_wild_cells(X, share, size=10, seed=0):
    random = np.random.default_rng(seed)
    return np.where(random.random(X.shape) < share, random.normal(0, size, X.shape), 0)


@some("grouse", "isvd", "past", "petrels", "blockpower")
@pytest.mark.parametrize(("share", "size"), [(0.05, 10), (0.2, 10), (0.05, 1), (0.05, 1e6)])
def test_wild_cells_reach_neither_the_mean_nor_the_basis(variant, share, size):
    X, signal = make_spiked(5000, 60, 4, random_state=0)
    wild = with_wild_cells(X, share, size)
    tracker = variant.seek(signal, robust=True).fit(X + 7 + wild)
    assert variant.error(tracker, signal) < 3 * variant.error(variant.seek(signal).fit(X), signal)
    assert np.abs(tracker.mean_ - 7).max() < 0.03
    assert np.std(tracker.wild_part(X + 7 + wild) - wild) < 0.04


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(
    "keywords", [{"standardize": True}, {"center": False}, {"missing": "fill"}], ids=str
)
def test_robustness_goes_with_the_other_options(dtype, keywords, tmp_path):
    X, signal = make_spiked(4000, 30, 3, dtype=dtype, random_state=0)
    X = (X + with_wild_cells(X, 0.05)).astype(dtype) * 1000
    if "missing" in keywords:
        X[np.random.default_rng(1).random(X.shape) < 0.2] = X[:1000, 0] = np.nan
    PAST(3, robust=True, random_state=0, **keywords).fit(X[:7]).save(tmp_path / "model.npz")
    tracker = eigenstream.load(tmp_path / "model.npz").partial_fit(X[7:])
    assert subspace_error(signal, tracker.components_ * tracker.scale_) < 0.05
    assert not tracker.state.screen.first.any()


def test_a_lasting_change_stops_being_wild():
    before, _ = make_spiked(2000, 30, 3, random_state=0)
    after, signal = make_spiked(3000, 30, 3, random_state=1)
    tracker = GROUSE(3, robust=True, forgetting_factor=0.99, random_state=0).fit(before)
    assert subspace_error(signal, tracker.partial_fit(100 * after + 50).components_) < 0.1


def test_the_wild_part_of_a_video_is_its_foreground():
    random, size = np.random.default_rng(0), 16
    scene = random.uniform(50, 150, (2, size, size))
    video = np.einsum("tk,kij->tij", 1 + 0.2 * random.normal(size=(600, 2)), scene)
    is_moving = np.zeros(video.shape, bool)
    for t, frame in enumerate(is_moving):
        frame[t // 3 % 13 :, t % 13 :][:4, :4] = True
    video = np.where(is_moving, 20, video + random.normal(size=video.shape)).reshape(600, -1)
    foreground = ISVD(2, robust=True, random_state=0).fit(video).wild_part(video[-100:])
    assert np.mean((abs(foreground) > 10) == is_moving[-100:].reshape(100, -1)) > 0.999


def test_a_minor_tracker_cannot_be_robust():
    with pytest.raises(ValueError, match="needs a principal subspace"):
        HFRANS(robust=True).fit(np.eye(4))


@pytest.mark.parametrize("start", [bases.power_start, bases.staged_start])
def test_a_warm_start_lets_a_small_step_succeed(start):
    X, signal = make_spiked(1500, 200, 5, random_state=0)
    init = start(X[:500], 5, random_state=0)
    cold = Oja(5, learning_rate=0.002, random_state=0).fit(X)
    warm = Oja(5, learning_rate=0.002, init=init).fit(X[500:])
    assert subspace_error(signal, warm.components_) < 0.1 < 1 < subspace_error(signal, cold.basis_)


@pytest.mark.parametrize("seed", range(5))
def test_the_sparse_rotation_separates_groups_of_channels(seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(5), [3, 10, 6, 14, 7]) == np.arange(5)[:, None]
    loadings = frames.orthonormal(groups * random.normal(size=groups.shape))
    X = random.normal(size=(3000, 5)) @ loadings + random.normal(0, 0.05, (3000, 40))
    components = StreamingPCA(5).fit(X).components_
    rows = bases.sparse_rotation(components)
    assert subspace_error(components, rows) < 1e-12
    np.testing.assert_allclose(abs(rows @ loadings.T), np.eye(5), atol=0.02)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", [StreamingPCA, PAST])
@pytest.mark.parametrize("phase", [1, 1j], ids=["real", "complex"])
def test_fills_stay_near_the_range_that_was_read(kind, standardize, phase):
    """Two temperatures follow a setting, and then go unread while it takes new values."""
    setting = np.r_[[3.0] * 20, [4.0] * 28, 5:13]
    X = np.c_[setting, 20 * setting - 90, 20 * setting - 85]
    X[:, 1:] += np.random.default_rng(0).normal(size=(56, 2))
    X[48:, 1:] = np.nan
    low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    model = kind(1, missing="fill", standardize=standardize)
    learnt = model.fill_and_learn(X * phase).filled
    for filled in learnt, type(model).from_saved(model.to_saved()).impute(X * phase):
        assert (abs(filled / phase - (low + high) / 2) <= 0.6001 * (high - low)).all()
    assert (learnt[-1, 1:] / phase).real == pytest.approx((high + 0.1 * (high - low))[1:])
    assert model.mean_ == pytest.approx(np.nanmean(X, axis=0) * phase)
