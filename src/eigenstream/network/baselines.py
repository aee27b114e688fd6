"""Two further baselines: averaging with node memory, and decentralised orthogonal iteration."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from eigenstream.kernels.language import MIN_ENERGY
from eigenstream.network.gossip import Gossip
from eigenstream.network.layout import Layout
from eigenstream.network.node import RIDGE, Array, Nodes, adjoint
from eigenstream.network.radio import Cost

#: What averaging with memory leaves of the nodes' disagreement, roughly.
DISAGREEMENT = 1e-4
#: Each block of orthogonal iteration over the one before.
GROWTH = 1.4
#: Of the old basis, added to its product so that data of low rank keeps k directions.
SHIFT = 1e-4


class MemoryAveraging(Gossip):
    """In each round, all nodes set x ← (1 + a)·Wx − a·x_previous (Oreshkin, Coates and Rabbat).

    W has Metropolis weights on gossip's links. Each node broadcasts once a round, as far as its
    farthest neighbour, and each transmission counts as a band.
    """

    def __init__(self, layout: Layout, random: np.random.Generator) -> None:
        super().__init__(layout, 0, random)
        n, (one, other) = layout.n_nodes, self.edges.T
        degrees = np.bincount(self.edges.ravel(), minlength=n)
        links = 1 / (1 + np.maximum(degrees[one], degrees[other]))
        weights = sparse.coo_array((links, (one, other)), shape=(n, n))
        weights = weights + weights.T
        self.weights = (weights + sparse.diags_array(1 - weights.sum(axis=1))).tocsr()
        second = 0.0
        if n > 2:
            start = random.standard_normal(n)
            second = np.abs(eigsh(self.weights, 2, v0=start, return_eigenvectors=False)).min()
        root = math.sqrt(1 - second**2)
        self.momentum = (1 - root) / (1 + root)  # a, which shrinks disagreement by √a a round
        rate = max(math.sqrt(self.momentum), DISAGREEMENT)
        self.rounds = math.ceil(math.log(DISAGREEMENT) / math.log(rate)) if n > 1 else 0
        reaches = np.zeros(n)
        np.maximum.at(reaches, self.edges, self.powers[:, None])
        self.round_cost = Cost(n, float(reaches.sum()), n)

    def average(self, values: Array) -> Cost:
        now = previous = values
        for _ in range(self.rounds):
            now, previous = (
                (1 + self.momentum) * (self.weights @ now) - self.momentum * previous,
                now,
            )
        values[:] = now
        return self.round_cost * self.rounds


class OrthogonalIteration(Nodes):
    """Kempe and McSherry's iteration, on the covariance of blocks of samples that grow.

    Gossip gives each sample's scores, and each node sums its row of CU. At the end of a block,
    gossip sums the Gram matrix of CU, and each node applies the inverse of its Cholesky factor.
    """

    def __init__(self, basis: Array, gossip: Gossip) -> None:
        super().__init__(basis, sends_gram=False)
        self.gossip = gossip
        self.product = np.zeros_like(basis)
        self.energy = np.zeros((len(basis), 1, 1))  # of the block's scores, as each node heard them
        self.length, self.count = 2.0 * self.k + 4, 0

    def learn(
        self, block: Array, total: Array, retention: float = 1.0, heard: Array | None = None
    ) -> None:
        self.product += adjoint(total) @ block
        self.energy += (total @ adjoint(total)).real
        self.count += 1
        if self.count < self.length:
            return
        # The nodes' energies differ a little, so they agree on one before they divide by it.
        energy = self.gossip.sum(self.energy, 1) / len(block)
        product = self.product / (energy + MIN_ENERGY) + SHIFT * self.basis
        gram = self.gossip.sum(product @ adjoint(product), self.k * (self.k + 1) // 2)
        self.basis = np.linalg.solve(np.linalg.cholesky(self._with_ridge(gram, RIDGE)), product)
        self.product[:], self.energy[:], self.count = 0, 0, 0
        self.length = min(self.length * GROWTH, max(1 / (1 - retention + 1e-18), 2.0 * self.k + 4))
