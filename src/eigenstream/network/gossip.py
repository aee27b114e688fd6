"""Randomised pairwise gossip, the baseline of Li, Scaglione and Manton."""

import numba
import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from eigenstream.network.consensus import Consensus, is_acknowledged
from eigenstream.network.layout import TOLERANCE, Layout
from eigenstream.network.node import Array, Nodes
from eigenstream.network.radio import Cost, Indices
from eigenstream.network.schedule import hierarchical_schedule

#: Exchanges drawn at a time, which bounds memory and lets Ctrl-C through.
BATCH = 1 << 18


class Gossip(Consensus):
    """For each sample, ``rounds`` times, two neighbours drawn at random average their values.

    The exchanges follow one another within one slot, so each transmission counts as a band. The
    rare rounds that rescale the basis of the step-free rule use the hierarchical schedule.
    """

    per_node = True

    def __init__(self, layout: Layout, rounds: int, random: np.random.Generator) -> None:
        super().__init__(hierarchical_schedule(layout))
        self.edges, self.powers = neighbours(layout)
        self.rounds, self.random = rounds if len(self.edges) else 0, random
        self.spent = Cost()

    @property
    def cost(self) -> Cost:
        return super().cost + self.spent

    def exchange(self, nodes: Nodes, block: Array, slot: int) -> tuple[Array, Array | None]:
        if is_acknowledged(nodes):
            return super().exchange(nodes, block, slot)[0].sum(axis=0), None
        return self.sum(nodes.message(block), nodes.scalars(1)), np.ones((len(block), 1, 1), bool)

    def sum(self, parts: Array, scalars: int) -> Array:
        """Each node's estimate of the sum of ``parts``, each of which is so many numbers on air."""
        values = len(parts) * parts
        self.spent += self.average(values.reshape(len(parts), -1).view(np.float64)) * scalars
        return values

    def average(self, values: Array) -> Cost:
        """Bring the nodes' rows near their mean in place, and return the cost for one number."""
        cost = Cost()
        for done in range(0, self.rounds, BATCH):
            count = min(BATCH, self.rounds - done)
            drawn = self.random.integers(len(self.edges), size=count, dtype=np.int32)
            power = average_pairs(values, self.edges, self.powers, drawn)
            cost += Cost(count, power, count) * 2
        return cost


def neighbours(layout: Layout) -> tuple[Indices, Array]:
    """Pairs within the least radius that connects the network, and their squared distances."""
    tree = KDTree(layout.positions)
    radius = 1 / np.sqrt(layout.n_nodes)
    while True:
        near = tree.sparse_distance_matrix(tree, radius, output_type="coo_matrix")
        near.data += 1  # or nodes at one spot would count as unlinked
        spanning = minimum_spanning_tree(near)
        if spanning.nnz == layout.n_nodes - 1:
            break
        radius *= 2
    reach = spanning.data.max(initial=1) - 1
    edges = tree.query_pairs(reach + TOLERANCE, output_type="ndarray")
    edges = edges[np.lexsort(edges.T)]
    return edges, np.square(np.diff(layout.positions[edges], axis=1)).sum(axis=(1, 2))


@numba.njit
def average_pairs(values: Array, edges: Array, powers: Array, drawn: Array) -> float:
    """Average the rows at the ends of each drawn edge in turn; return the edges' total power."""
    power = 0.0
    for edge in drawn:
        one, other = edges[edge, 0], edges[edge, 1]
        power += powers[edge]
        for i in range(values.shape[1]):
            middle = (values[one, i] + values[other, i]) / 2
            values[one, i] = middle
            values[other, i] = middle
    return power
