import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.network import Layout, hierarchical_schedule
from eigenstream.network.schedule import direct_schedule


def heard_counts(layout, schedule, half_duplex):
    """How often each node's total includes each node, delivering by geometry alone."""
    distances = np.linalg.norm(layout.positions[:, None] - layout.positions, axis=2)
    totals = np.eye(layout.n_nodes)
    for slot in schedule.slots:
        covers = distances[slot.senders] <= slot.radii[:, None] * (1 + 1e-9)
        before = totals.copy()
        for transmission, receiver in zip(*slot.links, strict=True):
            rivals = covers[slot.bands == slot.bands[transmission], receiver]
            assert covers[transmission, receiver]
            assert rivals.sum() == 1, "a collision"
            assert not (half_duplex and receiver in slot.senders)
            kept = 0 if slot.replaces else totals[receiver]
            totals[receiver] = kept + before[slot.senders[transmission]]
    return totals


# Few distinct coordinates put nodes on boundaries, on lines and on top of each other.
coordinates = st.integers(0, 8) | st.floats(-100, 100)


@given(st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=90), st.data())
@pytest.mark.parametrize("radio", [{}, {"pack_bands": True}, {"half_duplex": True}])
def test_every_living_node_gets_every_value_once_without_collisions(radio, points, data):
    layout = Layout(points)
    dead = [n for n in data.draw(st.sets(st.integers(1, 90))) if n < layout.n_nodes]
    alive = ~np.isin(np.arange(layout.n_nodes), dead)
    schedule = hierarchical_schedule(layout, dead=dead, **radio)
    assert (heard_counts(layout, schedule, "half_duplex" in radio)[alive] == alive).all()


@pytest.mark.parametrize(
    "layout", [Layout.grid(256), Layout(np.random.default_rng(0).random((300, 2)))]
)
@pytest.mark.parametrize("radio", [{}, {"pack_bands": True}, {"half_duplex": True}])
def test_larger_networks_have_no_collisions(layout, radio):
    schedule = hierarchical_schedule(layout, **radio)
    assert (heard_counts(layout, schedule, "half_duplex" in radio) == 1).all()
    assert schedule.power_by_node.sum() == pytest.approx(schedule.cost.power)


@pytest.mark.parametrize(("n", "slots", "power"), [(16, 3, 1.75), (64, 4, 2.56), (256, 5, 3.52)])
def test_half_duplex_takes_a_slot_more_and_one_transmission_a_node(n, slots, power):
    schedule = hierarchical_schedule(Layout.grid(n), half_duplex=True)
    assert len(schedule.slots) == slots
    assert schedule.cost.transmissions == n
    assert schedule.cost.power == pytest.approx(power, abs=0.005)
    assert schedule.reach == pytest.approx(0.5**0.5)


def test_collecting_readings_takes_a_band_for_each():
    cost = direct_schedule(Layout.grid(9)).cost
    assert (cost.bandwidth, cost.transmissions) == (8, 8)
    assert cost.power == pytest.approx((4 * 1 + 4 * 2) / 9)
