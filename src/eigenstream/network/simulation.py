"""Run a scheme on a stream, and report what it learnt and what the radio spent."""

from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.checks import check_count
from eigenstream.metrics import subspace_error
from eigenstream.network import checks
from eigenstream.network.consensus import Collection, Consensus
from eigenstream.network.faults import Faults, FaultyConsensus
from eigenstream.network.layout import Layout
from eigenstream.network.node import Array
from eigenstream.network.schedule import direct_schedule, hierarchical_schedule
from eigenstream.network.tracking import Tracking
from eigenstream.trackers.frames import orthonormal
from eigenstream.trackers.parameters import check_flags, check_forgetting

SCHEMES = ("hierarchical", "gossip", "naive", "centralized", "memory", "kempe")
#: Gossip exchanges in one run, which at the limit take many minutes.
MAX_EXCHANGES = 10**11


@dataclass(frozen=True)
class Simulation:
    """What ``simulate`` found.

    Attributes
    ----------
    basis_ : ndarray of shape (k, n_nodes)
        What the nodes hold once the last block is learnt. Dead nodes' columns are zero.
    bandwidth, power, transmissions : float
        Bands in use, total power and transmissions, per slot, counted from what was sent. One
        sample arrives in each slot. A unit of power reaches across the layout's square.
    period : int
        Slots from one update to the next.
    slots, errors : ndarray
        With ``truth``: about 200 slots, and the ``metrics.subspace_error`` of what the living
        nodes held at each. Otherwise empty.
    """

    basis_: Array
    bandwidth: float
    power: float
    transmissions: float
    period: int
    slots: Array
    errors: Array

    @property
    def components_(self) -> Array:
        """Orthonormal rows with the span of ``basis_``."""
        return orthonormal(self.basis_)


def simulate(
    X: ArrayLike,
    layout: Layout,
    scheme: str = "hierarchical",
    *,
    n_components: int = 1,
    learning_rate: float | None = None,
    step_offset: float | None = None,
    forgetting_factor: float = 1.0,
    center: bool = True,
    init: ArrayLike | None = None,
    half_duplex: bool = False,
    pack_bands: bool = False,
    faults: Faults | None = None,
    gossip_rounds: int | None = None,
    truth: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = None,
) -> Simulation:
    """Track the principal subspace of ``X`` across a wireless network.

    After Nokleby and Bajwa, "Resource Tradeoffs in Distributed Subspace Tracking over the Wireless
    Medium", with the corrections listed in the manual. A slot takes O(N·k²) to simulate, or
    O(N·k³) with faults; gossip takes O(rounds·k²).

    Parameters
    ----------
    X : array of shape (n_slots, n_nodes)
        Real or complex readings. Node n sees column n only.
    layout : Layout
    scheme : {"hierarchical", "gossip", "naive", "centralized", "memory", "kempe"}
        Hierarchical tracking learns a block of samples while it sums the previous one. The naive
        scheme learns only the last sample of each block. Gossip averages between neighbours, for
        every sample. Centralized tracking sends every reading straight to the middle node.
        "memory" is gossip's scheme with faster, synchronous averaging. "kempe" is Kempe and
        McSherry's orthogonal iteration over gossip, which has no step.
    n_components : int
    learning_rate : float or None
        The step of Oja's rule, as in the paper; it depends on the data's units. None selects
        orthonormalised PAST, which has nothing to tune.
    step_offset : float or None
        Makes Oja's step decay like ``learning_rate / (t + step_offset)`` per sample.
    forgetting_factor : float
        The weight left to the past at each slot, in the mean and in the step-free rule.
    center : bool
        Each node takes away its running mean. The paper assumes a mean of zero.
    init : array of shape (n_components, n_nodes) or None
        The starting basis; random if None.
    half_duplex, pack_bands : bool
        See ``hierarchical_schedule``.
    faults : Faults or None
        For the hierarchical and naive schemes.
    gossip_rounds : int or None
        Exchanges per sample; N² if None.
    truth : array of shape (n_components, n_nodes) or None
        The subspace against which to record errors.
    random_state : int, Generator or None
        Seeds the start, the lost packets and the gossip.
    """
    if not isinstance(layout, Layout):
        raise ValueError("layout must be a Layout: use Layout(positions) or Layout.grid(n_nodes).")
    n, k, faults = layout.n_nodes, n_components, faults or Faults()
    samples = checks.as_rows(X, "X", n)
    if not len(samples):
        raise ValueError("X has no rows. Give at least one sample.")
    checks.check_readings(samples, "X")
    check_count("n_components", k, 1, n, ", the number of nodes")
    check_forgetting(forgetting_factor)
    check_flags(center=center, half_duplex=half_duplex, pack_bands=pack_bands)
    _check_step(learning_rate, step_offset)
    _check_scheme(scheme, faults, n, k)
    known = None if truth is None else checks.as_basis(truth, "truth", k, n)

    # A stream of its own, so that data made from the same seed has nothing in common with it.
    random = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
    start = _start(init, k, n, random)
    plan = partial(hierarchical_schedule, layout, half_duplex=half_duplex, pack_bands=pack_bands)
    if scheme in ("gossip", "memory", "kempe"):
        consensus = _gossip(scheme, layout, gossip_rounds, len(samples), random)
    elif scheme == "centralized":
        consensus = Collection(direct_schedule(layout))
    elif faults:
        consensus = FaultyConsensus(plan, faults, random)
    else:
        consensus = Consensus(plan())
    tracking = Tracking(
        scheme,
        consensus,
        start.astype(checks.working_type(samples, start)),
        learning_rate,
        step_offset,
        forgetting_factor,
        center,
        lossy=bool(faults),
    )
    if scheme == "kempe":
        from eigenstream.network.baselines import OrthogonalIteration

        tracking.nodes = OrthogonalIteration(tracking.nodes.basis, consensus)
    try:
        with np.errstate(over="raise", invalid="raise"):
            slots, errors = _run(tracking, samples, known, faults)
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        if learning_rate is None:
            raise
        raise ValueError(
            f"The {scheme} scheme overflowed at slot {tracking.slot}: learning_rate="
            f"{learning_rate:g} is too large for this data. Keep the step well below 1 over the "
            "total variance, or leave it out to use the rule that needs none."
        ) from error

    basis = tracking.basis.copy()
    basis[:, faults.dead_at(tracking.slot)] = 0
    bandwidth, power, transmissions = (total / len(samples) for total in astuple(consensus.cost))
    return Simulation(basis, bandwidth, power, transmissions, tracking.period, slots, errors)


def _run(
    tracking: Tracking, samples: Array, truth: Array | None, faults: Faults
) -> tuple[Array, Array]:
    starts = range(0, len(samples), tracking.period)
    # Spread for both a linear and a logarithmic axis.
    spread = np.r_[np.linspace(1, len(starts), 100), np.geomspace(1, len(starts), 100)]
    recorded = set(spread.round().tolist())
    slots, errors = [], []
    for number, start in enumerate(starts, 1):
        tracking.advance(samples[start : start + tracking.period])
        if truth is not None and number in recorded:
            dead = faults.dead_at(tracking.slot)
            living = (np.delete(rows, dead, axis=1) for rows in (truth, tracking.basis))
            slots.append(tracking.slot + tracking.delay)
            errors.append(subspace_error(*living))
    return np.array(slots, int), np.array(errors)


def _start(init: ArrayLike | None, k: int, n: int, random: np.random.Generator) -> Array:
    if init is None:
        return orthonormal(random.standard_normal((k, n)))
    start = checks.as_basis(init, "init", k, n)
    if np.linalg.matrix_rank(start) < k:
        raise ValueError(f"init does not span {k} dimensions. Give rows that are independent.")
    return start


def _gossip(
    scheme: str, layout: Layout, rounds: int | None, n_slots: int, random: np.random.Generator
) -> Any:
    # Only these schemes have to load Numba.
    from eigenstream.network.baselines import MemoryAveraging
    from eigenstream.network.gossip import Gossip

    if scheme == "memory":
        return MemoryAveraging(layout, random)
    rounds = layout.n_nodes**2 if rounds is None else rounds
    reason = f": more would take too long to simulate for {n_slots} samples"
    check_count("gossip_rounds", rounds, 1, MAX_EXCHANGES // n_slots, reason)
    return Gossip(layout, rounds, random)


def _check_step(learning_rate: float | None, step_offset: float | None) -> None:
    if learning_rate is not None and (
        isinstance(learning_rate, str) or not 0 < learning_rate < np.inf
    ):
        raise ValueError(
            f"learning_rate={learning_rate!r} must be a positive number. "
            "Leave it out to use the rule that needs none."
        )
    if step_offset is not None and (learning_rate is None or not 0 <= step_offset < np.inf):
        raise ValueError(
            f"step_offset={step_offset} needs a learning_rate, and must be at least 0."
        )


def _check_scheme(scheme: str, faults: Faults, n: int, k: int) -> None:
    if scheme not in SCHEMES:
        raise ValueError(f"scheme={scheme!r} is unknown. Choose from {', '.join(SCHEMES)}.")
    if not isinstance(faults, Faults):
        raise ValueError(f"faults={faults!r} must be a Faults, such as Faults(loss=0.2).")
    if faults and scheme not in ("hierarchical", "naive"):
        raise ValueError(f"Faults apply to the hierarchical and naive schemes, not to {scheme}.")
    if max(faults.dead, default=0) >= n:
        raise ValueError(f"Dead node {max(faults.dead)} does not exist: nodes are 0 to {n - 1}.")
    if n - len(faults.dead) < k:
        raise ValueError(
            f"{len(faults.dead)} deaths leave {n - len(faults.dead)} of {n} nodes, "
            f"and n_components={k} needs at least {k}."
        )
