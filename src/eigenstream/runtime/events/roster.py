"""What a run keeps of each machine of a fleet."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.events.history import History, strength


class Round(NamedTuple):
    """Some of a batch's rows, key by key."""

    #: Where they lie in the batch.
    where: np.ndarray
    rows: Batch
    keys: list[str]
    #: Each key's place in the roster, and its number of rows.
    places: np.ndarray
    counts: np.ndarray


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

    def rounds(
        self, batch: Batch, share: tuple[int, int], most: int | None = None
    ) -> Iterator[Round]:
        """The rows of a `Run.share` of the machines, with at most so many of each in a round."""
        keys, order, counts = batch.by_machine()
        places, starts = self.places_of(keys), np.cumsum(counts) - counts
        busy, most = np.flatnonzero(places % share[1] == share[0]), most or max(len(batch), 1)
        for done in range(0, counts[busy].max(initial=0), most):
            busy = busy[counts[busy] > done]
            sizes = np.minimum(counts[busy] - done, most)
            firsts = starts[busy] + done - (np.cumsum(sizes) - sizes)
            where = order[np.arange(sizes.sum()) + np.repeat(firsts, sizes)]
            yield Round(
                where, batch.take(where), [keys[i] for i in busy.tolist()], places[busy], sizes
            )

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
