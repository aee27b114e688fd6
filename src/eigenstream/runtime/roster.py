"""What a run keeps of each machine of a fleet."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eigenstream.runtime.history import History, strength

STRIP_CELLS = 128


@dataclass
class Roster:
    """The machines that a run has met, in order, with an entry for each in every array."""

    has_strips: bool = False
    places: dict[str, int] = field(default_factory=dict)
    #: Counts in this run: the samples, those that were scored, and those in alarm.
    samples: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    scored: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    alarms: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    #: The sum of a monitor's severities, or of a tracker's residual energies.
    total: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: The highest of those in each span of ``2**doublings`` samples, or else 0.
    strips: np.ndarray = field(default_factory=lambda: np.zeros((0, STRIP_CELLS), np.float32))
    doublings: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    #: Of the machines that have events: in all runs, and in this one.
    histories: dict[str, History] = field(default_factory=dict)
    this_run: dict[str, History] = field(default_factory=dict)

    def places_of(self, keys: list[str]) -> np.ndarray:
        known = self.places
        places = np.array([known.setdefault(key, len(known)) for key in keys], int)
        if len(known) > len(self.samples):
            for name, old in self._arrays():
                new = np.zeros((2 * len(known), *old.shape[1:]), old.dtype)
                new[: len(old)] = old
                setattr(self, name, new)
        return places

    def add(self, places: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
        """Take ``counts`` values in a row for each of some machines, with NaN for no score."""
        starts, known = np.cumsum(counts) - counts, np.nan_to_num(values)
        before = self.samples[places]
        self.samples[places] += counts
        self.scored[places] += np.add.reduceat(~np.isnan(values), starts, dtype=int)
        self.total[places] += np.add.reduceat(known, starts)
        if self.has_strips:
            while len(full := places[self.samples[places] > STRIP_CELLS << self.doublings[places]]):
                halved = self.strips[full].reshape(len(full), -1, 2).max(axis=2)
                self.strips[full] = np.hstack([halved, np.zeros_like(halved)])
                self.doublings[full] += 1
            samples = np.arange(len(values)) + np.repeat(before - starts, counts)
            owners = np.repeat(places, counts)
            cells = owners * STRIP_CELLS + (samples >> self.doublings[owners])
            np.maximum.at(self.strips.reshape(-1), cells, known.astype(np.float32))

    def enter(self, key: str, machine: Any) -> bool:
        """List a `Machine` if it has events, and tell whether it has."""
        if machine.history.n_events:
            self.histories[key], self.this_run[key] = machine.history, machine.this_run
        return key in self.histories

    def merge(self, other: "Roster") -> None:
        """Take in the roster of a run that followed other machines."""
        places = self.places_of(list(other.places))
        for name, array in other._arrays():
            getattr(self, name)[places] += array[: len(places)]
        self.histories |= other.histories
        self.this_run |= other.this_run

    def mean(self, key: str) -> float:
        place = self.places[key]
        return float(self.total[place] / self.scored[place]) if self.scored[place] else np.nan

    def ranked(self) -> list[str]:
        """By their strongest events, open ones first, and then by their mean values."""
        means = (self.total / np.maximum(self.scored, 1)).tolist()
        keys = sorted(self.places, key=lambda key: -means[self.places[key]])
        eventful = [key for key in keys if key in self.histories]
        eventful.sort(key=lambda key: strength(leading(self.histories[key])), reverse=True)
        return eventful + [key for key in keys if key not in self.histories]

    def _arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray) and (self.has_strips or name != "strips"):
                yield name, value


def leading(history: History) -> dict[str, Any]:
    """The event that most needs attention."""
    return max(history.all_events, key=strength)
