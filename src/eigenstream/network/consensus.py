"""Ways for the nodes to sum their messages, each keeping count of what the radio spends."""

from eigenstream.network.node import Array, Nodes
from eigenstream.network.radio import Cost
from eigenstream.network.schedule import Schedule

ACKNOWLEDGE_EVERY = 100


class Consensus:
    """Sums over a faultless radio.

    A schedule has no collisions, so every node gets the exact total, and one matrix product stands
    for all the transmissions. Subclasses give each node a total of its own.
    """

    #: Whether messages and totals have a leading axis with one entry per node.
    per_node = False

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.sums = 0

    @property
    def cost(self) -> Cost:
        """All that the radio has spent."""
        return self.schedule.cost * self.sums

    def exchange(self, nodes: Nodes, block: Array, slot: int) -> tuple[Array, Array | None]:
        """Sum the nodes' messages about ``block``, starting at ``slot``.

        Returns the ``total`` and ``heard`` that ``Nodes.learn`` takes.
        """
        self.sums += nodes.scalars(block.shape[-2])
        return nodes.message(block), None


class Collection(Consensus):
    """The readings themselves go to one node, which forms the sums."""

    def exchange(self, nodes: Nodes, block: Array, slot: int) -> tuple[Array, Array | None]:
        self.sums += block.shape[-2]
        return nodes.message(block), None


def is_acknowledged(nodes: Nodes) -> bool:
    """Whether the next sum must reach everyone whole, so that all can rescale the basis alike.

    The basis moves most at the start, so these rounds begin close together.
    Nodes also call for one when the basis has grown too uneven to work with.
    """
    number = nodes.blocks + 1
    early = number < ACKNOWLEDGE_EVERY and number.bit_count() == 1
    return nodes.sends_gram and (early or nodes.lopsided or number % ACKNOWLEDGE_EVERY == 0)
