from functools import cache, partial

import numpy as np
import pytest

from eigenstream.datasets import make_spiked
from eigenstream.network import Faults, Layout, hierarchical_schedule, simulate
from eigenstream.network.faults import FaultyConsensus, quantise
from eigenstream.network.node import Nodes


def squared_error(faults, n=64, k=4, runs=3, **settings):
    """The mean over the last third of 3,000 slots, and over the runs."""
    errors = []
    for seed in range(runs):
        variances = [8, 4, 2, 1][:k]
        X, truth = make_spiked(
            3000, n, k, variances=variances, noise_variance=0.01, random_state=seed
        )
        settings |= {"n_components": k, "truth": truth, "random_state": seed}
        result = simulate(X, Layout.grid(n), faults=faults, **settings)
        errors.append(np.mean(result.errors[result.slots > 2000] ** 2))
    return np.mean(errors)


fault_free = cache(partial(squared_error, None))


@pytest.mark.parametrize(
    "settings",
    [{}, {"half_duplex": True}, {"n": 1024, "k": 1, "runs": 1}, {"k": 1, "learning_rate": 0.01}],
    ids=["64 nodes", "half-duplex", "1024 nodes", "Oja"],
)
def test_a_fifth_of_the_packets_may_be_lost_for_good(settings):
    assert squared_error(Faults(loss=0.2, attempts=1), **settings) < 1.5 * fault_free(**settings)


@pytest.mark.parametrize("half_duplex", [False, True])
def test_repeats_protect_local_components_in_strong_noise(half_duplex):
    layout, random = Layout.grid(64), np.random.default_rng(0)
    bumps = np.exp(-np.square(layout.positions - [[[0.2, 0.2]], [[0.7, 0.6]]]).sum(-1) / 0.02)
    X = 2 * random.standard_normal((3000, 2)) @ bumps + random.standard_normal((3000, 64))
    settings = {"n_components": 2, "half_duplex": half_duplex, "truth": bumps, "random_state": 0}
    clean, lossy = (simulate(X, layout, faults=f, **settings) for f in (None, Faults(loss=0.2)))
    assert lossy.errors[-1] ** 2 < 1.5 * clean.errors[-1] ** 2
    assert 1.2 < lossy.power / clean.power < 4


@pytest.mark.parametrize(
    "faults", [Faults(loss=0.05, attempts=1), Faults(bits=6), Faults(dead={0: 900})]
)
def test_mild_faults_cost_nothing(faults):
    assert squared_error(faults) == pytest.approx(fault_free(), rel=0.1)


@pytest.mark.parametrize("settings", [{}, {"half_duplex": True}])
def test_the_death_of_the_top_relay_does_not_stop_the_rest(settings):
    relay = int(hierarchical_schedule(Layout.grid(64), **settings).slots[-1].senders[0])
    error = squared_error(Faults(dead={relay: 300}), **settings)
    assert error == pytest.approx(fault_free(**settings), rel=0.1)


@pytest.mark.parametrize("louder", [1e2, 1e8])
def test_a_sudden_change_does_not_stall_a_lossy_network(louder):
    before, _ = make_spiked(620, 64, 4, random_state=0)
    variances = louder * np.array([100, 10, 3, 1])
    after, truth = make_spiked(100, 64, 4, variances=variances, random_state=1)
    settings = {"n_components": 4, "forgetting_factor": 0.97, "truth": truth, "random_state": 0}
    result = simulate(np.r_[before, after], Layout.grid(64), faults=Faults(loss=0.2), **settings)
    assert result.errors[-1] < 0.05


def test_a_few_survivors_carry_on():
    X, truth = make_spiked(1000, 64, 2, random_state=0)
    faults = Faults(dead={node: 10 * node for node in range(58)})
    result = simulate(
        X, Layout.grid(64), n_components=2, faults=faults, truth=truth, random_state=0
    )
    assert not result.basis_[:, :58].any()
    assert result.errors[-1] < 0.05


@pytest.mark.parametrize("attempts", [1, 2])
def test_packets_are_lost_at_the_stated_rate_and_repeats_are_counted(attempts):
    plan = partial(hierarchical_schedule, Layout.grid(4))
    consensus = FaultyConsensus(plan, Faults(loss=0.2, attempts=attempts), np.random.default_rng(0))
    nodes, ones = Nodes(np.ones((4, 1, 1))), np.ones((4, 1, 1))
    for _ in range(1000):
        consensus.exchange(nodes, ones, 0)
    # The first block is acknowledged: a broadcast repeats until all three receivers have it.
    repeated = [1 - (1 - 0.2**tries) ** 3 for tries in range(30)]
    assert consensus.cost.transmissions / 1000 == pytest.approx(4 * 3 * sum(repeated), rel=0.03)
    nodes.blocks, before = 2, consensus.cost.transmissions
    totals = [consensus.exchange(nodes, ones, 0)[0] for _ in range(1000)]
    assert np.mean(totals) == pytest.approx(1 + 3 * (1 - 0.2**attempts), rel=0.01)
    sent = (consensus.cost.transmissions - before) / 1000
    assert sent == pytest.approx(4 * 3 * sum(repeated[:attempts]), rel=0.03)


def test_quantised_numbers_fit_their_bits():
    values = np.random.default_rng(0).standard_normal((1, 100, 100))
    rounded = quantise(values, 6)
    assert 50 < len(np.unique(rounded)) < 2**6
    assert np.abs(rounded - values).max() <= np.abs(values).max() / 62
    assert not quantise(np.zeros((1, 2, 2)), 6).any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loss": 20}, "0.2"),
        ({"bits": 4}, "6 to 32"),
        ({"dead": [3]}, "map"),
        ({"dead": {-1: 0}}, "map"),
    ],
)
def test_impossible_faults_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Faults(**given)
