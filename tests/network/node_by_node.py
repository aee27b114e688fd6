"""A slow simulation in which a node knows only its place, its readings and what it received.

From the product it takes only the timetable: who sends in each slot, how far and on which band.
The air decides from the geometry who hears what, and counts the cost.
"""

from collections import defaultdict

import numpy as np


class Air:
    def __init__(self, positions, half_duplex):
        self.distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        self.half_duplex = half_duplex
        self.bandwidth = self.power = self.transmissions = 0

    def carry(self, sent):
        """From (sender, radius, band, packet), the packets that each node gets in one slot."""
        by_band = defaultdict(list)
        for sender, radius, band, packet in sent:
            by_band[band].append((sender, radius, packet))
        deaf = {sender for sender, *_ in sent} if self.half_duplex else set()
        inboxes = defaultdict(list)
        for sharing in by_band.values():
            scalars = len(sharing[0][2]["numbers"])  # each on a copy of the band
            self.bandwidth += scalars
            self.transmissions += scalars * len(sharing)
            self.power += scalars * sum(radius**2 for _, radius, _ in sharing)
            for node, distances in enumerate(self.distances):
                audible = [p for by, radius, p in sharing if distances[by] <= radius * (1 + 1e-9)]
                if len(audible) == 1 and node not in deaf:
                    inboxes[node] += audible
        return inboxes


class Node:
    def __init__(self, number, position, n_layers, row, step, center, robust):
        self.number, self.position, self.n_layers = number, position, n_layers
        self.u, self.step, self.center, self.robust = row, step, center, robust
        self.k = len(row)
        self.has_gram = step is None or robust
        self.Z, self.j, self.blocks = None, 0, 0
        self.readings, self.seen, self.mean = [], 0, 0

    def cell(self, layer):
        if layer == 0:
            return self.number
        return tuple(np.floor((self.position + 1e-9) * 2.0 ** (self.n_layers - layer)))

    def begin_sum(self, last_only):
        x, self.readings = np.array(self.readings), []
        if self.center:
            jump, past = x.mean() - self.mean, self.seen
            self.seen += len(x)
            self.mean += jump * len(x) / self.seen
            x = x - x.mean() + np.sqrt(past / self.seen) * jump
        self.x = x[-1:] if last_only else x
        triangle = np.outer(self.u.conj(), self.u)[np.triu_indices(self.k)]
        parts = [np.outer(self.u.conj(), self.x).ravel(), triangle if self.has_gram else []]
        self.partial = np.concatenate([*parts, [1] if self.robust else []])

    def packet(self, layer, bits):
        numbers = self.partial.copy()
        if bits:
            for part in np.split(numbers[:-1], [self.k * len(self.x)]):
                unit = np.abs(part).max() / (2 ** (bits - 1) - 1)
                part[:] = np.round(part / unit) * unit
        return {"cell": self.cell(layer), "child": self.cell(layer - 1), "numbers": numbers}

    def receive(self, layer, packets):
        for packet in packets:
            if layer > self.n_layers:
                self.partial = packet["numbers"]
            elif packet["cell"] == self.cell(layer) and packet["child"] != self.cell(layer - 1):
                self.partial = self.partial + packet["numbers"]

    def update(self, agreed, quorum):
        k, rows = self.k, len(self.x)
        self.blocks += 1
        Y = self.partial[: k * rows].reshape(k, rows)
        if self.has_gram:
            gram = np.zeros((k, k), self.partial.dtype)
            gram[np.triu_indices(k)] = self.partial[k * rows :][: k * (k + 1) // 2]
            gram += np.triu(gram, 1).conj().T
            if agreed:
                L = np.linalg.cholesky(gram)
                Y, self.u = np.linalg.solve(L, Y), self.u @ np.linalg.inv(L).conj().T
                self.Z = None if self.Z is None else L.conj().T @ self.Z @ L
            elif self.partial[-1].real < quorum:
                return
            else:
                Y = np.linalg.solve(gram, Y)
        correction = (self.x - self.u @ Y) @ Y.conj().T
        if self.step:
            self.u = self.u + self.step(self.blocks) / rows * correction
        elif self.Z is not None or Y.any():
            self.j += 1
            Z = np.linalg.norm(Y) ** 2 / k * np.eye(k) if self.Z is None else self.Z
            self.Z = (self.j / (self.j + 1)) ** 2 * Z + Y @ Y.conj().T
            self.u = self.u + correction @ np.linalg.inv(self.Z)


def run(
    X,
    layout,
    schedule,
    init,
    step=None,
    center=False,
    half_duplex=False,
    last_only=False,
    bits=None,
    death=None,
):
    """Return the basis at the end of each slot, and the air with its counts.

    ``death`` is (node, slot), too late in the stream for the node to be replaced.
    """
    air, period, robust = (
        Air(layout.positions, half_duplex),
        len(schedule.slots),
        bool(bits or death),
    )
    nodes = [
        Node(n, position, layout.n_layers, init[:, n], step, center, robust)
        for n, position in enumerate(layout.positions)
    ]
    quorum = min(len(nodes) / 2, 4 * len(init))
    history, summing, blocks, agreed, dead = [], False, 0, True, None
    for t in range(period * (-(-len(X) // period) + 1)):
        if t < len(X):
            for node, reading in zip(nodes, X[t], strict=True):
                node.readings.append(reading)
        if summing:
            slot, layer = schedule.slots[t % period], t % period + 1
            sent = [
                (n, radius, band, nodes[n].packet(layer, None if agreed else bits))
                for n, radius, band in zip(slot.senders, slot.radii, slot.bands, strict=True)
                if n != dead
            ]
            for n, packets in air.carry(sent).items():
                nodes[n].receive(layer, packets)
        if (t + 1) % period == 0:
            for node in nodes if summing else []:
                node.update(agreed, quorum)
            summing = bool(nodes[0].readings)
            for node in nodes if summing else []:
                node.begin_sum(last_only)
            blocks += 1
            agreed = not robust or blocks in (1, 2, 4, 8, 16, 32, 64)
            dead = death[0] if death and death[1] <= t + 1 else None
        history.append(np.array([node.u for node in nodes]).T)
    return history, air
