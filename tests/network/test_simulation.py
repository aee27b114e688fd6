import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from eigenstream.network import SCHEMES, Faults, Layout, hierarchical_schedule, simulate
from eigenstream.network.node import Centring
from tests.network import node_by_node

SCATTERED = Layout(np.random.default_rng(3).random((23, 2)) * [3, 2])
GRID = Layout.grid(16)


def stream(layout, k=2, dtype=float, n_samples=41, seed=0):
    X, truth = make_spiked(
        n_samples, layout.n_nodes, k, noise_variance=0.02, dtype=dtype, random_state=seed
    )
    _, init = make_spiked(0, layout.n_nodes, k, dtype=dtype, random_state=seed + 100)
    return X, truth, init


def assert_same_costs(result, air, n_slots):
    for cost in ("bandwidth", "power", "transmissions"):
        assert getattr(result, cost) == pytest.approx(getattr(air, cost) / n_slots)


@pytest.mark.parametrize("layout", [GRID, SCATTERED], ids=["grid", "scattered"])
@pytest.mark.parametrize("half_duplex", [False, True])
@pytest.mark.parametrize("rate", [None, 0.05])
@pytest.mark.parametrize(
    ("scheme", "k", "dtype", "center"),
    [
        ("hierarchical", 1, float, False),
        ("hierarchical", 3, complex, True),
        ("naive", 2, float, True),
    ],
)
def test_it_equals_nodes_that_know_only_what_they_received(
    layout, half_duplex, rate, scheme, k, dtype, center
):
    X, truth, init = stream(layout, k, dtype)
    X += 5 * center
    shared = {"center": center, "half_duplex": half_duplex, "init": init}
    fast = simulate(X, layout, scheme, n_components=k, learning_rate=rate, truth=truth, **shared)
    schedule = hierarchical_schedule(layout, half_duplex=half_duplex)
    step = rate and (lambda j: rate)
    history, air = node_by_node.run(
        X, layout, schedule, step=step, last_only=scheme == "naive", **shared
    )
    assert_allclose(fast.basis_, history[-1], atol=1e-9 if rate is None else 1e-14)
    assert_same_costs(fast, air, len(X))
    # The last block is short, and the slow simulation waits out its missing slots.
    held = [subspace_error(truth, history[slot - 1]) for slot in fast.slots[:-1]]
    assert_allclose(fast.errors[:-1], held, atol=1e-9)


@pytest.mark.parametrize("half_duplex", [False, True])
@pytest.mark.parametrize("rate", [None, 0.05])
def test_with_rounding_and_a_dead_relay_each_node_still_uses_only_what_arrived(half_duplex, rate):
    schedule = hierarchical_schedule(SCATTERED, half_duplex=half_duplex)
    period, relay = len(schedule.slots), int(schedule.slots[2].senders[0])
    X, _, init = stream(SCATTERED, dtype=complex, n_samples=24 * period)
    shared = {"center": False, "half_duplex": half_duplex, "init": init}
    faults = Faults(bits=7, dead={relay: 18 * period})
    fast = simulate(X, SCATTERED, n_components=2, learning_rate=rate, faults=faults, **shared)
    step, death = rate and (lambda j: rate), (relay, 18 * period)
    history, air = node_by_node.run(
        X, SCATTERED, schedule, step=step, bits=7, death=death, **shared
    )
    history[-1][:, relay] = 0
    assert_allclose(fast.basis_, history[-1], atol=1e-9)
    assert_same_costs(fast, air, len(X))


def test_centralized_is_ojas_rule_with_a_decaying_step():
    X, _, (w,) = stream(GRID, 1, complex)
    settings = {"learning_rate": 3, "step_offset": 50, "center": False, "init": w}
    result = simulate(X, GRID, "centralized", **settings)
    for t, s in enumerate(X, 1):
        y = w.conj() @ s
        w = w + 3 / (t + 50) * (s * y.conj() - abs(y) ** 2 * w)
    assert_allclose(result.basis_[0], w, atol=1e-14)
    assert (result.bandwidth, result.transmissions) == (15, 15)


def test_one_component_costs_one_sum_a_slot():
    X, *_ = stream(Layout.grid(64), 1, n_samples=100)
    result = simulate(X, Layout.grid(64), learning_rate=0.02)
    assert (result.bandwidth, result.power, result.transmissions) == pytest.approx((36, 6, 84))


@pytest.mark.parametrize(
    ("variances", "noise", "expected"),
    [([8, 4, 2, 1], 0.01, 1.8), ([100, 10, 3, 1], 0.01, 1.8), ([8, 4, 2, 1], 0.5, 1.3)],
)
def test_the_step_free_rule_comes_close_to_batch_pca(variances, noise, expected):
    ours = batch = 0
    for seed in range(4):
        X, truth = make_spiked(
            6000, 64, 4, variances=variances, noise_variance=noise, random_state=seed
        )
        result = simulate(X, Layout.grid(64), n_components=4, center=False, random_state=seed)
        ours += subspace_error(truth, result.basis_) ** 2
        batch += subspace_error(truth, np.linalg.eigh(X.T @ X)[1][:, -4:].T) ** 2
    assert ours / batch == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("scale", [1e-100, 1e-6, 1e6, 1e100])
def test_units_and_offsets_change_nothing(scale):
    X, _, init = stream(GRID, n_samples=300)
    plain, scaled = (simulate(x, GRID, n_components=2, init=init) for x in (X, (X + 100) * scale))
    assert_allclose(scaled.basis_, plain.basis_, atol=1e-10)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_every_scheme_finds_the_subspace_and_repeats_with_its_seed(scheme, dtype):
    X, truth, _ = stream(SCATTERED, dtype=dtype, n_samples=600)
    kept = X.copy()
    first, again = (
        simulate(X, SCATTERED, scheme, n_components=2, random_state=1, gossip_rounds=2000)
        for _ in range(2)
    )
    learns_few = scheme in ("naive", "kempe")  # one sample of each block, or only the last block
    assert subspace_error(truth, first.basis_) < (0.15 if learns_few else 0.08)
    assert_allclose(first.components_ @ first.components_.conj().T, np.eye(2), atol=1e-14)
    assert (first.basis_ == again.basis_).all()
    assert (kept == X).all()


@pytest.mark.parametrize("faults", [None, Faults(loss=0.2, bits=8)])
@pytest.mark.parametrize("before", ["other subspace", "silence", "stuck", "rank one", "spike"])
def test_forgetting_finds_a_new_subspace_whatever_came_before(before, faults):
    X, truth, _ = stream(GRID, n_samples=1000)
    old, *_ = stream(GRID, n_samples=100, seed=1)
    past = {
        "other subspace": np.tile(old, (10, 1)),
        "silence": np.zeros((16_000, 16)) if not faults else np.zeros((1000, 16)),
        "stuck": np.tile(old[0], (1000, 1)),
        "rank one": np.outer(X[:, 0], old[0]),
        "spike": 1e6 * old[:1],
    }[before]
    settings = {"forgetting_factor": 0.95, "faults": faults, "random_state": 0}
    result = simulate(np.vstack([old, past, X]), GRID, n_components=2, **settings)
    assert subspace_error(truth, result.basis_) < 0.3


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("n_nodes", "n_samples"), [(1, 5), (2, 1), (3, 30)])
def test_tiny_networks_and_streams(scheme, n_nodes, n_samples):
    X = np.arange(n_samples * n_nodes).reshape(n_samples, n_nodes) % 7
    result = simulate(X, Layout.grid(n_nodes), scheme, n_components=n_nodes, random_state=0)
    assert subspace_error(np.eye(n_nodes), result.basis_) < 1e-9


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.sampled_from([1.0, 0.8]))
def test_centring_by_blocks_gives_the_exact_weighted_scatter(sizes, retention):
    X = np.random.default_rng(0).standard_normal((sum(sizes), 3)) + 1000
    weights = np.repeat(retention ** np.arange(len(sizes))[::-1], sizes)
    centring, shifted = Centring(3, X.dtype), X.copy()
    for block in np.split(shifted, np.cumsum(sizes)[:-1]):
        centring.remove(block, retention)
    mean = np.average(X, axis=0, weights=weights)
    assert_allclose(centring.mean, mean)
    assert_allclose(weights * shifted.T @ shifted, weights * (X - mean).T @ (X - mean), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((16, 40))}, "40 columns and needs 16"),
        ({"X": np.ones(16)}, "rows and columns"),
        ({"X": np.ones((0, 16))}, "no rows"),
        ({"X": np.where(np.eye(4, 16, 2)[::-1], np.nan, 1)}, "nan at row 0, column 5"),
        ({"X": np.full((4, 16), 1e200j)}, "below 1e"),
        ({"layout": GRID.positions}, "Layout"),
        ({"scheme": "flood"}, "Choose from"),
        ({"n_components": 17}, "from 1 to 16"),
        ({"learning_rate": 0}, "positive"),
        ({"learning_rate": 50}, "overflowed at slot"),
        ({"learning_rate": 50, "scheme": "gossip"}, "overflowed at slot"),
        ({"step_offset": 10}, "needs a learning_rate"),
        ({"forgetting_factor": 1.5}, r"in \(0, 1\]"),
        ({"forgetting_factor": None}, r"in \(0, 1\]"),
        ({"center": "no"}, "center='no'"),
        ({"faults": 0.2}, "must be a Faults"),
        ({"X": np.ma.masked_equal(np.eye(4, 16, 2), 1)}, "nan at row 0, column 2"),
        ({"X": pd.DataFrame(np.ones((4, 15))).assign(site="north")}, r"not numbers: \['site'\]"),
        ({"init": np.zeros(16)}, "does not span"),
        ({"init": np.eye(2, 16)}, "2 rows and needs 1"),
        ({"scheme": "gossip", "gossip_rounds": 10**12}, "too long"),
        ({"scheme": "gossip", "faults": Faults(loss=0.1)}, "Faults apply"),
        ({"faults": Faults(dead={16: 0})}, "0 to 15"),
        ({"faults": Faults(dead=dict.fromkeys(range(16), 5))}, "leave 0"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        simulate(**{"X": stream(GRID)[0], "layout": GRID, "random_state": 0, **change})
