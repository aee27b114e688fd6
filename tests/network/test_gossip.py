import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from eigenstream.network import Layout, simulate
from eigenstream.network.baselines import MemoryAveraging
from eigenstream.network.gossip import neighbours


@pytest.mark.parametrize(("n", "runs"), [(16, 16), (64, 6)])
def test_gossip_needs_about_n_squared_exchanges(n, runs):
    layout, errors = Layout.grid(n), np.zeros(3)
    for seed in range(runs):
        X, v = make_spiked(1500, n, 1, noise_variance=0.5 / n, random_state=seed)
        common = {"learning_rate": 0.02, "center": False, "init": v, "truth": v}
        results = [
            simulate(X, layout, scheme, gossip_rounds=rounds, random_state=seed, **common)
            for scheme, rounds in (("centralized", None), ("gossip", None), ("gossip", n * n // 4))
        ]
        errors += [np.mean(result.errors[result.slots >= 500] ** 2) for result in results]
    assert errors[1] / errors[0] < 1.15
    assert errors[2] / errors[0] > 1.4
    assert results[1].transmissions == 2 * n * n
    assert results[1].power == pytest.approx(2 * n)


def test_endless_gossip_is_centralized_tracking():
    X, init = make_spiked(30, 9, 2, noise_variance=0.1, dtype=complex, random_state=0)
    for rate in (None, 0.05):
        common = {"n_components": 2, "init": init, "learning_rate": rate, "gossip_rounds": 2000}
        gossip, central = (
            simulate(X, Layout.grid(9), s, **common) for s in ("gossip", "centralized")
        )
        assert subspace_error(central.basis_, gossip.basis_) < 1e-9


def test_neighbours_on_a_grid_are_its_edges():
    edges, powers = neighbours(Layout.grid(100))
    assert len(edges) == 2 * 10 * 9
    assert_allclose(powers, 1 / 100)


def test_neighbours_connect_clusters_and_nodes_at_one_spot():
    edges, _ = neighbours(Layout([(0, 0), (0, 0), (0, 1), (50, 50), (51, 50), (100, 0)]))
    assert connected_components(coo_array((np.ones(len(edges)), edges.T), shape=(6, 6)))[0] == 1


def test_node_memory_averages_in_far_fewer_rounds_and_counts_them():
    averaging = MemoryAveraging(Layout.grid(64), np.random.default_rng(0))
    start = np.random.default_rng(1).normal(size=(64, 1))
    values = start.copy()
    cost = averaging.average(values)
    plain = np.linalg.matrix_power(averaging.weights.toarray(), 3 * averaging.rounds) @ start
    assert np.std(values) < 1e-3 < np.std(plain)
    assert values.mean() == pytest.approx(start.mean())
    assert (cost.transmissions, cost.power) == pytest.approx(
        (64 * averaging.rounds, averaging.rounds)
    )


def test_orthogonal_iteration_sends_the_scores_and_a_gram_matrix_for_each_block():
    X = np.random.default_rng(0).normal(size=(10, 9))
    result = simulate(X, Layout.grid(9), "kempe", n_components=2, gossip_rounds=50)
    # One block of 8 samples ends: its energy and three entries of the Gram matrix are summed.
    assert result.transmissions * 10 == 2 * 50 * (10 * 2 + 1 + 3)
