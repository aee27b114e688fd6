"""Hierarchical sums over a radio that loses packets, rounds numbers and outlives its nodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
import scipy

from eigenstream.checks import check_count
from eigenstream.network.consensus import Consensus, is_acknowledged
from eigenstream.network.node import Array, Nodes
from eigenstream.network.radio import Cost, Slot
from eigenstream.network.schedule import Schedule

#: Blocks that a node must miss before its cells elect other senders.
PATIENCE = 8
#: A node needs to hear half the network, or this many nodes for each component.
QUORUM_PER_COMPONENT = 4


@dataclass(frozen=True)
class Faults:
    """What goes wrong on the air.

    Parameters
    ----------
    loss : float
        The chance that a receiver misses a packet, independently of all others; at most 0.9.
    dead : mapping of int to int
        Nodes that die, each with the slot at which it does, counted from 0.
    bits : int or None
        Round each real number in a packet to this many bits, from 6 to 32, after scaling Q and Γ
        each by its largest magnitude.
    attempts : int
        How often a packet is sent at most, while a receiver lacks it. Repeats add to the cost.
        Once is enough where each component is spread over all the nodes and the noise is weak.
    """

    loss: float = 0.0
    dead: Mapping[int, int] = field(default_factory=dict)
    bits: int | None = None
    attempts: int = 3

    def __post_init__(self) -> None:
        if not 0 <= self.loss <= 0.9:
            raise ValueError(f"loss={self.loss} must be from 0 to 0.9: write 20% as 0.2.")
        check_count("attempts", self.attempts, 1, 100)
        if self.bits is not None and self.bits not in range(6, 33):
            raise ValueError(
                f"bits={self.bits} must be a whole number from 6 to 32: "
                "with fewer, the basis's Gram matrix can round to a singular one."
            )
        if not isinstance(self.dead, Mapping) or not all(
            isinstance(number, Integral) and number >= 0
            for death in self.dead.items()
            for number in death
        ):
            raise ValueError(
                f"dead={self.dead!r} must map each node to the slot of its death, "
                "both counted from 0, as in {5: 900}."
            )

    def __bool__(self) -> bool:
        return bool(self.loss or self.dead or self.bits)

    def dead_at(self, slot: int) -> list[int]:
        """The nodes that have died by ``slot``."""
        return [node for node, death in self.dead.items() if death <= slot]


class FaultyConsensus(Consensus):
    """Every packet of the schedule is sent, and each node sums what reached it.

    A packet holds Q, Γ and the number of nodes that they cover. ``plan(dead=...)`` makes the
    schedule, and makes it again once deaths have been noticed.
    """

    per_node = True

    def __init__(
        self, plan: Callable[..., Schedule], faults: Faults, random: np.random.Generator
    ) -> None:
        self.plan, self.faults, self.random = plan, faults, random
        self.mourned = faults.dead_at(0)
        super().__init__(plan(dead=self.mourned))
        self.silent_blocks = 0
        self.spent = Cost()

    @property
    def cost(self) -> Cost:
        return self.spent

    def exchange(self, nodes: Nodes, block: Array, slot: int) -> tuple[Array, Array | None]:
        dead = self.faults.dead_at(slot)
        acknowledged = is_acknowledged(nodes)
        if dead != self.mourned:
            self.silent_blocks += 1
            if acknowledged or self.silent_blocks > PATIENCE:
                self.schedule, self.mourned, self.silent_blocks = self.plan(dead=dead), dead, 0
        alive = np.ones(len(block), bool)
        alive[dead] = False
        messages, rows = nodes.message(block), block.shape[-2]
        scalars = nodes.scalars(rows) + 1

        if acknowledged:
            for radio_slot in self.schedule.slots:
                self._send(radio_slot, alive, scalars, attempts=np.inf)
            return messages[alive].sum(axis=0), None

        counts = np.ones(len(block))
        for radio_slot in self.schedule.slots:
            arrives = self._send(radio_slot, alive, scalars, self.faults.attempts)
            messages, counts = self._receive(radio_slot, arrives, messages, counts, rows)
        quorum = min((len(block) - len(self.mourned)) / 2, QUORUM_PER_COMPONENT * nodes.k)
        return messages, (alive & (counts >= quorum))[:, None, None]

    def _receive(
        self, slot: Slot, arrives: Array, messages: Array, counts: Array, rows: int
    ) -> tuple[Array, Array]:
        packets = messages[slot.senders]
        if self.faults.bits:
            parts = np.split(packets, [rows], axis=1)
            packets = np.concatenate([quantise(part, self.faults.bits) for part in parts], axis=1)
        air = scipy.sparse.csr_array(
            (arrives * 1.0, slot.links[0], slot.first_links), shape=(len(counts), len(packets))
        )
        heard = (air @ packets.reshape(-1, messages[0].size)).reshape(messages.shape)
        heard_counts = air @ counts[slot.senders]
        if slot.replaces:
            told = heard_counts > 0
            return np.where(told[:, None, None], heard, messages), np.where(
                told, heard_counts, counts
            )
        heard += messages
        return heard, heard_counts + counts

    def _send(self, slot: Slot, alive: Array, scalars: int, attempts: float) -> Array:
        """Repeat each packet while a receiver lacks it; say which of the slot's links got it."""
        transmissions, receivers = slot.links
        sending = alive[slot.senders]
        times, arrives = sending.astype(int), sending[transmissions]
        lacking, attempt = np.flatnonzero(arrives & alive[receivers]), 1
        while (lacking := lacking[self.random.random(len(lacking)) < self.faults.loss]).size:
            if attempt == attempts:
                break
            attempt += 1
            times[transmissions[lacking]] = attempt
        arrives[lacking] = False
        self.spent += slot.cost(times) * scalars
        return arrives


def quantise(matrices: Array, bits: int) -> Array:
    """Round each matrix to ``bits`` per real number, in units of its largest magnitude."""
    unit = np.abs(matrices).max(axis=(-2, -1), keepdims=True) / (2 ** (bits - 1) - 1)
    unit[unit == 0] = 1
    return np.round(matrices / unit) * unit
