"""The two theorems and Figure 2 of Nokleby and Bajwa, measured on this package's simulation.

The error here is the paper's, for one component: e = ‖w‖² + 1 − 2|vᴴw|, the squared distance
from w to the nearest unit eigenvector.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eigenstream.network.consensus import Consensus
from eigenstream.network.layout import Layout
from eigenstream.network.node import Array
from eigenstream.network.schedule import hierarchical_schedule
from eigenstream.network.tracking import Tracking

N_NODES = 64


@dataclass(frozen=True)
class Resources:
    """The cost per slot of tracking one component, for each size of grid."""

    n_nodes: Array
    layers: Array
    bandwidth: Array
    packed_bandwidth: Array
    power: Array
    transmissions: Array
    #: The power if the radius were the square of the power, as the paper prints it.
    printed_law_power: Array


@dataclass(frozen=True)
class Convergence:
    """Each scheme's mean error e at ``slots``, and what theory gives for t·e in the limit."""

    slots: Array
    errors: dict[str, Array]
    limits: dict[str, float]

    def overtakes(self, scheme: str, other: str) -> int:
        """The first slot at which ``scheme`` has the smaller error."""
        return int(self.slots[self.errors[scheme] < self.errors[other]][0])


def theorem_1(sizes: Sequence[int] = (16, 64, 256, 1024, 4096)) -> Resources:
    """Bandwidth and power grow like log N: count them on grids of the given ``sizes``."""
    rows = []
    for size in sizes:
        layout = Layout.grid(size)
        schedule = hierarchical_schedule(layout)
        cost, packed = schedule.cost, hierarchical_schedule(layout, pack_bands=True).cost
        printed = sum(np.sqrt(slot.radii).sum() for slot in schedule.slots)
        counts = cost.bandwidth, packed.bandwidth, cost.power, cost.transmissions, printed
        rows.append((size, layout.n_layers, *counts))
    return Resources(*map(np.array, zip(*rows, strict=True)))


def theorem_2(
    runs: int = 200, n_slots: int = 6000, random_start: bool = False, random_state: int = 0
) -> Convergence:
    """With a decaying step, hierarchical tracking converges as fast as centralized Oja.

    64 nodes, eigenvalues 1 and 0.01, a step of 3/(t + 150) per sample, and a start at the true
    vector. "slot-indexed" is hierarchical tracking with that step per *block*, R times too small:
    it looks best from the true vector, and is far the worst from a ``random_start``.
    """
    rate, offset, period = 3.0, 150.0, Layout.grid(N_NODES).n_layers
    variances = np.r_[1.0, np.full(N_NODES - 1, 0.01)]
    random = np.random.default_rng(random_state)
    truth = np.tile(np.eye(1, N_NODES), (runs, 1, 1))
    start = _random_directions(runs, random) if random_start else truth
    schemes = {
        name: _tracking(name, start, rate, offset)
        for name in ("centralized", "hierarchical", "naive")
    }
    schemes["slot-indexed"] = _tracking("hierarchical", start, rate / period, offset)

    def limit(c: float) -> float:
        top, rest = variances[0], variances[1:]
        return float(np.sum(c**2 * top * rest / (2 * c * (top - rest) - 1)))

    limits = limit(rate), limit(rate), period * limit(rate), limit(rate / period)
    slots, errors = _race(schemes, variances, n_slots, random)
    return Convergence(slots, errors, dict(zip(schemes, limits, strict=True)))


def figure_2(
    starts: int = 100, covariances: int = 20, n_slots: int = 900, random_state: int = 0
) -> Convergence:
    """The paper's Figure 2: 64 nodes, a constant step of 0.02, and random starts.

    The paper does not say how it draws its covariance "having unit-norm columns"; see
    ``unit_column_covariance``. A constant step has no limit of t·e, so ``limits`` is empty.
    """
    random = np.random.default_rng(random_state)
    spectra = [np.linalg.eigvalsh(unit_column_covariance(random))[::-1] for _ in range(covariances)]
    variances = np.repeat(spectra, starts, axis=0)[:, None].clip(0)
    start = _random_directions(len(variances), random)
    names = "centralized", "hierarchical", "naive"
    schemes = {name: _tracking(name, start, 0.02) for name in names}
    return Convergence(*_race(schemes, variances, n_slots, random), {})


def unit_column_covariance(random: np.random.Generator) -> Array:
    """AAᵀ for a square A of uniform entries, scaled symmetrically until its columns have norm 1."""
    factor = random.random((N_NODES, N_NODES))
    covariance = factor @ factor.T
    while np.abs((norms := np.linalg.norm(covariance, axis=0)) - 1).max() > 1e-12:
        covariance /= np.sqrt(np.outer(norms, norms))
    return covariance


def _random_directions(runs: int, random: np.random.Generator) -> Array:
    directions = random.standard_normal((runs, 1, N_NODES))
    return directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def _tracking(scheme: str, start: Array, rate: float, offset: float | None = None) -> Tracking:
    consensus = Consensus(hierarchical_schedule(Layout.grid(N_NODES)))
    return Tracking(scheme, consensus, start, rate, offset)


def _race(
    schemes: dict[str, Tracking], variances: Array, n_slots: int, random: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Feed all schemes the same Gaussian samples, and average their errors over the runs.

    Oja's rule commutes with rotations, so the samples are drawn along the eigenvectors.
    """
    hierarchical = schemes["hierarchical"]
    period, runs, deviations = hierarchical.period, len(hierarchical.basis), np.sqrt(variances)
    slots = np.arange(period, n_slots + 1, period)
    errors = {name: np.empty(len(slots)) for name in schemes}
    for i in range(len(slots)):
        block = random.standard_normal((runs, period, N_NODES))
        block *= deviations
        for name, tracking in schemes.items():
            before = tracking.basis
            for row in range(0, period, tracking.period):
                tracking.advance(block[:, row : row + tracking.period])
            held = before if tracking.delay else tracking.basis
            errors[name][i] = np.vdot(held, held) / runs + 1 - 2 * np.abs(held[..., 0]).mean()
    return slots, errors
