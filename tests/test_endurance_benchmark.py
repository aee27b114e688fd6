import numpy as np
import pytest

from benchmarks import endurance
from eigenstream import PAST
from tests.programs import needs


@needs("cc", "gcc")
@pytest.mark.parametrize("engine", [endurance.in_python, endurance.in_c])
def test_a_short_run_ends_at_exact_pca(engine):
    cycle = endurance.make_cycle(spike=1e6, stretch=4000)
    tracker = PAST(endurance.K, forgetting_factor=0.99, dtype=np.float32, random_state=0)
    history = endurance.endure(engine, tracker, cycle, cycles=2)
    assert len(history) == 2
    assert max(*history[-1]) < 0.005


def test_health_sees_a_wrong_a_worn_and_a_ruined_basis():
    signal, noise = np.split(np.eye(endurance.N), [endurance.K])
    assert endurance.health(noise, signal) == pytest.approx((0, 0))
    assert endurance.health(noise[:3], signal) == pytest.approx((3**0.5, 0))
    assert endurance.health(2 * signal, signal) == pytest.approx((0, 3 * 3**0.5))
    assert endurance.health(np.nan * signal, signal) == (np.inf, np.inf)
