"""Sorting a batch's rows by machine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.roster import Roster
from eigenstream.runtime.run import Run


class Round(NamedTuple):
    """Some of a batch's rows, key by key."""

    #: Where they lie in the batch.
    where: np.ndarray
    rows: Batch
    keys: list[str]
    #: Each key's place in the roster, and its number of rows.
    places: np.ndarray
    counts: np.ndarray


def rounds(run: Run, roster: Roster, batch: Batch, most: int | None = None) -> Iterator[Round]:
    """The rows of the run's share of the machines, with at most so many of a key in each round."""
    keys, order, counts = batch.by_machine()
    places, starts = roster.places_of(keys), np.cumsum(counts) - counts
    busy, most = np.flatnonzero(places % run.share[1] == run.share[0]), most or max(len(batch), 1)
    for done in range(0, counts[busy].max(initial=0), most):
        busy = busy[counts[busy] > done]
        sizes = np.minimum(counts[busy] - done, most)
        firsts = starts[busy] + done - (np.cumsum(sizes) - sizes)
        where = order[np.arange(sizes.sum()) + np.repeat(firsts, sizes)]
        yield Round(where, batch.take(where), [keys[i] for i in busy.tolist()], places[busy], sizes)
