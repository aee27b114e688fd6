"""Who sends to whom, slot by slot, so that every node learns one sum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.network.layout import Layout
from eigenstream.network.radio import Cost, Indices, Slot, plan_slot


@dataclass(frozen=True)
class Schedule:
    """The transmissions of one sum over the network, as a tuple of ``slots``."""

    slots: tuple[Slot, ...]

    @cached_property
    def cost(self) -> Cost:
        """``bandwidth``, ``power`` and ``transmissions`` of one sum, counted from the slots."""
        return sum((slot.cost(np.ones_like(slot.senders)) for slot in self.slots), Cost())

    @property
    def reach(self) -> float:
        """The largest radius, which the radios must be able to cover."""
        return max(float(slot.radii.max(initial=0)) for slot in self.slots)

    @property
    def power_by_node(self) -> NDArray[np.float64]:
        """What each node spends on one sum, shape (n_nodes,)."""
        spent = np.zeros(len(self.slots[0].shares))
        for slot in self.slots:
            spent[slot.senders] += slot.radii**2
        return spent


def hierarchical_schedule(
    layout: Layout, *, half_duplex: bool = False, pack_bands: bool = False, dead: ArrayLike = ()
) -> Schedule:
    """Hierarchical averaging (Nokleby and Bajwa, section II-C), for any layout.

    In slot l, one node of each cell of layer l − 1 broadcasts that cell's sum to the cell above.
    The paper sends averages, which weigh nodes unequally unless all cells are equally full.

    Parameters
    ----------
    layout : Layout
    half_duplex : bool
        No node listens while it sends: in each cell one collector gathers the partial sums, and
        the last collector broadcasts the total. This takes one slot more.
    pack_bands : bool
        Give each sender the lowest free band. Otherwise bands repeat in every second cell, as
        far as that is free of collisions. Half-duplex bands are always packed.
    dead : sequence of int
        Nodes to leave out.
    """
    alive = np.setdiff1d(np.arange(layout.n_nodes), dead)
    if half_duplex:
        return Schedule(tuple(_collect_and_announce(layout, alive)))
    layers = range(1, layout.n_layers + 1)
    return Schedule(tuple(_broadcast(layout, alive, layer, pack_bands) for layer in layers))


def direct_schedule(layout: Layout) -> Schedule:
    """Every node sends straight to the one nearest the centre, as a central tracker needs."""
    nodes = np.arange(layout.n_nodes)
    slot, _ = _collect(layout, nodes, layout.n_layers)
    return Schedule((slot,))


def _broadcast(layout: Layout, alive: Indices, layer: int, pack_bands: bool) -> Slot:
    cells, coordinates = layout.cells(layer), layout.cell_coordinates(layer)
    children = layout.cells(layer - 1) if layer > 1 else np.arange(layout.n_nodes)
    centres = (coordinates + 0.5) / layout.cells_across(layer)
    senders = _nearest(layout.positions - centres, children, alive)
    senders = senders[np.bincount(cells[senders])[cells[senders]] > 1]
    groups = _listening(cells, alive)
    if pack_bands:
        senders, pattern = np.sort(senders), None
    else:
        senders = senders[np.argsort(cells[senders], kind="stable")]
        child_numbers = np.arange(len(senders)) - np.searchsorted(cells[senders], cells[senders])
        column, row = coordinates[senders].T % 2
        pattern = 4 * child_numbers + 2 * row + column
    return plan_slot(layout.positions, senders, cells[senders], groups, children, pattern)


def _collect_and_announce(layout: Layout, alive: Indices) -> list[Slot]:
    slots, holders = [], alive
    for layer in range(1, layout.n_layers + 1):
        slot, holders = _collect(layout, holders, layer)
        slots.append(slot)
    top = layout.cells(layout.n_layers)
    groups = _listening(top, np.setdiff1d(alive, holders))
    senders = holders if len(alive) > 1 else holders[:0]
    nodes = np.arange(layout.n_nodes)
    last = plan_slot(layout.positions, senders, top[senders], groups, nodes, replaces=True)
    return [*slots, last]


def _collect(layout: Layout, holders: Indices, layer: int) -> tuple[Slot, Indices]:
    """The slot in which each cell's holders send to its collector, and the collectors."""
    cells = layout.cells(layer)
    collectors = _nearest(layout.positions - 0.5, cells, holders)
    senders = np.setdiff1d(holders, collectors)
    groups, nodes = _listening(cells, collectors), np.arange(layout.n_nodes)
    return plan_slot(layout.positions, senders, cells[senders], groups, nodes), collectors


def _nearest(offsets: NDArray[np.float64], cells: Indices, candidates: Indices) -> Indices:
    """In each cell, the candidate with the shortest offset; the lowest index wins a tie."""
    distances = np.hypot(*offsets[candidates].T).round(9)
    ranked = candidates[np.lexsort((candidates, distances))]
    return ranked[np.unique(cells[ranked], return_index=True)[1]]


def _listening(cells: Indices, listeners: Indices) -> Indices:
    groups = np.full_like(cells, -1)
    groups[listeners] = cells[listeners]
    return groups
