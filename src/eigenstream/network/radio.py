"""The radio model: slots, bands, power and collisions.

A transmission carries one scalar in one slot and band. It arrives if the receiver is within the
sender's radius, and outside that of every other sender in that slot and band. Its power is its
radius squared.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # its parts load on first use, and MPI ranks use none
from numpy.typing import NDArray

from eigenstream.network.layout import TOLERANCE

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Cost:
    """What the radio spent: bands and power, each summed over slots, and transmissions."""

    bandwidth: float = 0.0
    power: float = 0.0
    transmissions: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.bandwidth + other.bandwidth,
            self.power + other.power,
            self.transmissions + other.transmissions,
        )

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.bandwidth * times, self.power * times, self.transmissions * times)


@dataclass(frozen=True)
class Slot:
    """The transmissions of one time slot.

    Attributes
    ----------
    senders, radii, bands : ndarray of shape (n_transmissions,)
    audiences : list of ndarray
        For each transmission, the nodes that it must reach.
    shares : ndarray of shape (n_nodes,)
        Nodes with the same number hold the same partial sum, and ignore each other.
    replaces : bool
        Receivers take what they hear for the total, instead of adding it to their own.
    """

    senders: Indices
    radii: NDArray[np.float64]
    bands: Indices
    audiences: list[Indices]
    shares: Indices
    replaces: bool = False

    def cost(self, times: NDArray) -> Cost:
        """The cost of making each transmission so many ``times``, on a fresh band each time."""
        uses = np.zeros(self.bands.max(initial=0) + 1, int)
        np.maximum.at(uses, self.bands, times.astype(int))
        return Cost(int(uses.sum()), float(times @ self.radii**2), int(times.sum()))

    @cached_property
    def links(self) -> tuple[Indices, Indices]:
        """For every reception, the transmission's number and the receiver; sorted by receiver."""
        sizes = [len(audience) for audience in self.audiences]
        transmissions = np.repeat(np.arange(len(self.senders)), sizes)
        receivers = np.concatenate([np.empty(0, np.intp), *self.audiences])
        news = self.shares[receivers] != self.shares[self.senders[transmissions]]
        order = np.argsort(receivers[news], kind="stable")
        return transmissions[news][order], receivers[news][order]

    @cached_property
    def first_links(self) -> Indices:
        """Where each node's receptions start in ``links``, and where the last one's end."""
        return np.searchsorted(self.links[1], np.arange(len(self.shares) + 1))


def plan_slot(
    positions: NDArray[np.float64],
    senders: Indices,
    addressees: Indices,
    groups: Indices,
    shares: Indices,
    wishes: Indices | None = None,
    replaces: bool = False,
) -> Slot:
    """Give each sender just the radius to reach its audience, and a band free of collisions.

    Sender i addresses the nodes whose entry in ``groups`` is ``addressees[i]``; a node in group
    -1 is not listening. It gets band ``wishes[i]`` where that is safe, or else the lowest that is.
    """
    order = np.argsort(groups, kind="stable")
    starts, ends = np.searchsorted(groups[order], [addressees, addressees + 1])
    audiences = [order[start:end] for start, end in zip(starts, ends, strict=True)]
    points = positions @ [1, 1j]
    radii = np.array(
        [np.abs(points[to] - points[by]).max() for by, to in zip(senders, audiences, strict=True)]
    )
    listeners = np.flatnonzero(groups >= 0)
    tree, listening_groups = scipy.spatial.KDTree(positions[listeners]), groups[listeners]

    # For each group, as bit masks: the bands that reach it, and those that it listens to.
    audible = [0] * (groups.max() + 1)
    wanted = audible.copy()
    bands = np.empty(len(senders), np.intp)
    for i, (sender, addressee) in enumerate(zip(senders, addressees, strict=True)):
        in_range = tree.query_ball_point(positions[sender], radii[i] * (1 + TOLERANCE))
        reached = set(listening_groups[in_range].tolist())
        taken = audible[addressee]
        for group in reached:
            taken |= wanted[group]
        band = 0 if wishes is None else int(wishes[i])
        if taken >> band & 1:
            band = (~taken & (taken + 1)).bit_length() - 1
        for group in reached:
            audible[group] |= 1 << band
        wanted[addressee] |= 1 << band
        bands[i] = band
    return Slot(senders, radii, bands, audiences, shares, replaces)
