"""What a run keeps of each machine of a fleet."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eigenstream.runtime.history import History, strength


@dataclass
class Roster:
    """The machines that a run has met, in order, with an entry for each in every array."""

    places: dict[str, int] = field(default_factory=dict)
    #: Counts in this run: the samples, those that were scored, and those in alarm.
    samples: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    scored: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    alarms: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    #: The sum of a monitor's severities, or of a tracker's residual energies.
    total: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: Of the machines that have events: in all runs, and in this one.
    histories: dict[str, History] = field(default_factory=dict)
    this_run: dict[str, History] = field(default_factory=dict)

    def places_of(self, keys: list[str]) -> np.ndarray:
        known = self.places
        places = np.array([known.setdefault(key, len(known)) for key in keys], int)
        if len(known) > len(self.samples):
            for name, old in self._arrays():
                setattr(self, name, np.pad(old, (0, 2 * len(known) - len(old))))
        return places

    def add(self, places: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
        """Take ``counts`` values in a row for each of some machines, with NaN for no score."""
        starts, known = np.cumsum(counts) - counts, np.nan_to_num(values)
        self.samples[places] += counts
        self.scored[places] += np.add.reduceat(~np.isnan(values), starts, dtype=int)
        self.total[places] += np.add.reduceat(known, starts)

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
            if isinstance(value, np.ndarray):
                yield name, value


def leading(history: History) -> dict[str, Any]:
    """The event that most needs attention."""
    return max(history.all_events, key=strength)
