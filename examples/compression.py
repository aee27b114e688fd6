"""A sensor sends k numbers in place of n, and a gateway rebuilds the signal from the bytes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eigenstream import StreamingPCA
from eigenstream.windows import Windower, overlap_add

RAW, BASIS, SCORES = b"R", b"B", b"S"  # a message's first byte
NUMBER = np.dtype("<f4")


class Gateway:
    """Rebuilds windows from messages, which must all arrive, in order."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.mean, self.basis = np.zeros(window), np.zeros((0, window))

    def receive(self, message: bytes) -> np.ndarray | None:
        """The window that a message stands for, or None if it brings a new basis."""
        kind, numbers = message[:1], np.frombuffer(message[1:], NUMBER)
        if kind == BASIS:
            rows = numbers.reshape(-1, self.window)
            self.mean, self.basis = rows[0], rows[1:]
            return None
        return numbers if kind == RAW else self.mean + numbers @ self.basis


class Sensor:
    """Learns from every window, and sends a new basis only when the old one has cost enough.

    ``patience`` is that cost: the error that the old basis added, in windows' worth of error.
    """

    REVIEW = 32  # windows from one look at the basis to the next; the first go out whole

    def __init__(self, window: int, k: int, patience: float = 30, memory: float = 2000) -> None:
        self.patience = patience
        self.windower = Windower(window)
        self.tracker = StreamingPCA(k, forgetting_factor=1 - 1 / memory)
        self.twin = Gateway(window)  # knows exactly what the gateway does
        self.recent: list[np.ndarray] = []
        self.error = self.regret = 0.0

    def send(self, readings: np.ndarray) -> Iterator[bytes]:
        """The messages for any number of further readings."""
        for window in self.windower.push(readings):
            scores = self.twin.basis @ (window - self.twin.mean)
            message = _message(SCORES, scores) if scores.size else _message(RAW, window)
            self.error += np.sum((window - self.twin.receive(message)) ** 2)
            self.recent.append(window)
            yield message
            if len(self.recent) == self.REVIEW and self._review():
                message = _message(BASIS, np.vstack([self.tracker.mean_, self.tracker.components_]))
                self.twin.receive(message)
                self.regret = 0.0
                yield message

    def _review(self) -> bool:
        """Learn the recent windows, and tell whether the basis is worth sending."""
        recent, error = np.array(self.recent), self.error
        self.recent, self.error = [], 0.0
        is_due = True
        if len(self.twin.basis):
            best = self.tracker.residual_energy(recent).sum()
            self.regret = max(self.regret + error - best, 0)
            # Error below a ten-thousandth of the signal is not worth any bytes.
            is_due = self.regret > self.patience * (best + 1e-8 * np.sum(recent**2)) / len(recent)
        self.tracker.partial_fit(recent)
        return is_due


def _message(kind: bytes, numbers: np.ndarray) -> bytes:
    return kind + numbers.astype(NUMBER).tobytes()


class Outcome(NamedTuple):
    """What crossed the link, and what the gateway made of it."""

    rebuilt: np.ndarray
    error: float  # RMS, relative to the signal's
    ratio: float  # the bytes of the signal as float32, over all the bytes sent
    sent: dict[bytes, int]  # bytes, by kind of message
    updates: int


def transmit(signal: np.ndarray, window: int = 64, k: int = 16, patience: float = 30) -> Outcome:
    """Pass a signal's whole windows from a sensor to a gateway."""
    gateway, windows = Gateway(window), []
    sent, updates = dict.fromkeys((RAW, BASIS, SCORES), 0), 0
    for message in Sensor(window, k, patience).send(signal):
        sent[message[:1]] += len(message)
        if (rebuilt := gateway.receive(message)) is None:
            updates += 1
        else:
            windows.append(rebuilt)
    rebuilt = overlap_add(windows, window)[:, 0]
    original = signal[: len(rebuilt)]
    error = float(np.linalg.norm(rebuilt - original) / np.linalg.norm(original))
    return Outcome(
        rebuilt, error, NUMBER.itemsize * len(rebuilt) / sum(sent.values()), sent, updates
    )


def vibration(length: int = 200_000, speed: float = 1.0) -> np.ndarray:
    """A made-up machine: six tones and a little noise."""
    tones = speed * np.array([0.013, 0.045, 0.087, 0.131, 0.176, 0.29])
    hum = np.sin(2 * np.pi * np.outer(np.arange(length), tones)).sum(axis=1)
    return hum + 0.1 * np.random.default_rng(0).standard_normal(length)


if __name__ == "__main__":
    outcome = transmit(vibration())
    print(f"{outcome.error:.1%} error in {outcome.ratio:.2f} times fewer bytes")
    print(f"Bases sent: {outcome.updates}, in {outcome.sent[BASIS]:,} bytes")
