"""StreamingPCA's weights, likelihoods and choice of rank, and its widest tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.decomposition import PCA

from eigenstream import StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.trackers import streaming_pca
from tests.trackers.test_streaming_pca import assert_same_model, kind, spiked  # noqa: F401


def of_rank(rank, n_samples=1000, n=30, seed=0):
    return make_spiked(n_samples, n, rank, noise_variance=0.1, random_state=seed)[0]


@pytest.mark.parametrize("seed", range(20))
def test_the_rank_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    n = random.integers(3, 25)
    X = random.normal(size=(random.integers(n + 2, 200), n)) * (1 + random.exponential(size=n) ** 2)
    assert StreamingPCA("mle").fit(X * 1e-9).n_components_ == PCA("mle").fit(X).n_components_


def test_the_rank_follows_the_stream():
    model = StreamingPCA("mle", forgetting_factor=0.995)
    ranks = [model.partial_fit(of_rank(k, 2000, seed=k)).n_components_ for k in (3, 8, 3)]
    assert ranks == [3, 8, 3]


def test_the_rank_of_awkward_tables():
    X = of_rank(3)
    dead, short = np.pad(X, [(0, 0), (0, 2)]), 10 * make_spiked(40, 500, 3, random_state=0)[0]
    for table in dead, short, X[:, :3] @ X[:3]:
        assert StreamingPCA("mle").fit(table).n_components_ == 3
    for table in X[:1], X[:2], X[:, :1], 0 * X:
        assert StreamingPCA("mle").fit(table).n_components_ == 1


@pytest.mark.parametrize("forgetting_factor", [1, 0.999])
@pytest.mark.parametrize("most", [3, 30])
def test_a_weight_of_two_is_the_row_twice(kind, forgetting_factor, most):  # noqa: F811
    X = spiked(400)[0] + 2
    weights = np.random.default_rng(0).integers(0, most, len(X))
    model = StreamingPCA(3, forgetting_factor=forgetting_factor)
    expected = clone(model).fit(X.repeat(weights, axis=0))
    model.fit(X[:90], sample_weight=weights[:90]).partial_fit(X[90:], sample_weight=weights[90:])
    if most <= streaming_pca._MOST_COPIES:
        assert_same_model(expected, model)
    assert model.n_samples_seen_ == weights.sum()
    assert_allclose(model.mean_, expected.mean_)
    assert_allclose(model.explained_variance_, expected.explained_variance_, 1e-5)


def test_weights_below_one_are_shares_of_the_whole():
    X, weights = of_rank(3), np.random.default_rng(0).random(1000)
    for unit in 1, 1e-9:
        model = StreamingPCA().fit(iter(np.split(X, 4)), sample_weight=weights * unit)
        assert_allclose(model.get_covariance(), np.cov(X.T, aweights=weights), atol=1e-12)


def test_weights_beside_gaps():
    X, weights = of_rank(3, 200), np.tile([1, 2], 100)
    X[7, 3] = np.nan
    for missing in "skip", "fill":
        model = StreamingPCA(3, missing=missing)
        expected = clone(model).fit(X.repeat(weights, axis=0))
        assert_same_model(expected, model.fit(X, sample_weight=weights))
    with pytest.raises(ValueError, match="whole weights"):
        model.fit(X, sample_weight=weights / 3)


@pytest.mark.parametrize("weights", [[1, 1], [1] * 4, [1, -1, 1], [1, np.nan, 1], 2, [[1] * 3]])
def test_bad_weights_are_refused(weights):
    model = StreamingPCA(2).fit(np.eye(3))
    with pytest.raises(ValueError, match="sample_weight"):
        model.partial_fit(np.eye(3), sample_weight=weights)
    assert model.n_samples_seen_ == 3


@pytest.mark.parametrize("k", [3, 30])
def test_likelihoods_are_scikit_learns(k):
    X = of_rank(3) + 5
    ours, theirs = StreamingPCA(k, whiten=True).fit(X), PCA(k).fit(X)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("subspace", ["principal", "minor"])
def test_likelihoods_are_densities_in_the_datas_units(subspace):
    X = of_rank(3, n=6) * np.arange(1, 7)
    model = StreamingPCA(2, standardize=True, subspace=subspace).fit(X)
    covariance = model.get_covariance() * np.outer(model.scale_, model.scale_)
    expected = stats.multivariate_normal(model.mean_, covariance).logpdf(X)
    assert_allclose(model.score_samples(X), expected)


def test_complex_likelihoods_are_circular():
    X = make_spiked(300, 5, 2, dtype=complex, random_state=0)[0]
    model = StreamingPCA(2, center=False).fit(X)
    distances = np.vecdot(X, X @ model.get_precision()).real
    volume = np.linalg.slogdet(np.pi * model.get_covariance()).logabsdet
    assert_allclose(model.score_samples(X), -distances - volume)


@pytest.mark.parametrize("k", [None, 0.9])
def test_a_few_very_wide_rows_need_no_number_of_components(k):
    X = np.random.default_rng(0).normal(size=(30, 27_000)) * np.linspace(1, 9, 30)[:, None]
    model = StreamingPCA(k, missing="fill").fit(X[:10]).merge(StreamingPCA(k).fit(X[10:20]))
    model = StreamingPCA.from_saved(model.to_saved()).partial_fit(X[20:])
    assert_allclose(model.explained_variance_, PCA(k).fit(X).explained_variance_, atol=1e-8)
    fills = model.impute(np.where(np.eye(*X.shape), np.nan, X)).diagonal()
    assert np.corrcoef(fills, X.diagonal())[0, 1] > 0.8
    with pytest.raises(ValueError, match="limit is 9,259 samples"):
        model.partial_fit(sparse.csr_array((10_000, 27_000)))
    assert model.n_samples_seen_ == 30
    assert not model.set_params(n_components=3).state.is_exact  # which lifts the limit
    leading = PCA().fit(X).explained_variance_[:3]
    assert_allclose(model.explained_variance_, leading, rtol=1e-3)  # as a sketch, it is only close


def test_a_flat_wide_spectrum_is_exact_in_one_pass_and_in_shards():
    X = np.random.default_rng(0).normal(size=(1200, 800)) * np.linspace(1, 2, 800)
    merged = StreamingPCA(20)
    for shard in np.split(X, 4):
        merged.merge(StreamingPCA(20).fit(shard))
    for model in merged, StreamingPCA(20).fit(X):
        assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-21:-1])


@pytest.mark.parametrize(
    "keywords", [{}, {"forgetting_factor": 0.999, "standardize": True}], ids=str
)
def test_wide_sparse_rows_join_the_exact_covariance_by_their_non_zeros(keywords, monkeypatch):
    X = sparse.random_array((2200, 800), density=0.02, random_state=0, format="csr")
    dense = StreamingPCA(3, whiten=True, **keywords).fit(X.toarray())
    model = clone(dense).partial_fit(X[:50].toarray())
    monkeypatch.setattr(streaming_pca.CovarianceStream, "learn", None)
    assert_allclose(model.partial_fit(X[50:]).explained_variance_, dense.explained_variance_)
    assert_allclose(abs(model.transform(X)), abs(dense.transform(X.toarray())), atol=1e-8)
