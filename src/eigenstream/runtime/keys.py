"""Sorting a batch's rows by machine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from eigenstream.fleet import MAX_KEY_LENGTH, encoded, grouped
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


def named(run: Run, batch: Batch) -> Batch:
    """The rows that name a machine. No stray message may stop a live run."""
    if batch.keys is None:
        return batch
    lengths = pc.utf8_length(batch.keys).fill_null(0).to_numpy()
    if (is_named := (lengths > 0) & (lengths <= MAX_KEY_LENGTH)).all():
        return batch
    fault = f"`by` {run.options.reading.by} is empty, or over {MAX_KEY_LENGTH:,} characters"
    if not run.live:
        row = run.rows_before + int(is_named.argmin()) + 1
        raise ValueError(
            f"{run.source.name}, data row {row:,}: {fault}. Name its machine, or remove it."
        )
    run.notify_once(f"{run.source.name}: skipping the rows in which {fault}.")
    for _ in range(np.count_nonzero(~is_named)):
        run.source.account.add_malformed("a row with no machine")
    return batch.take(np.flatnonzero(is_named))


def rounds(run: Run, roster: Roster, batch: Batch, most: int | None = None) -> Iterator[Round]:
    """The rows of the run's share of the machines, with at most so many of a key in each round."""
    keys, codes = encoded(batch.keys)
    places, counts = roster.places_of(keys), np.bincount(codes)
    order, starts = grouped(codes, len(keys)), np.cumsum(counts) - counts
    busy, most = np.flatnonzero(places % run.share[1] == run.share[0]), most or max(len(batch), 1)
    for done in range(0, counts[busy].max(initial=0), most):
        busy = busy[counts[busy] > done]
        sizes = np.minimum(counts[busy] - done, most)
        firsts = starts[busy] + done - (np.cumsum(sizes) - sizes)
        where = order[np.arange(sizes.sum()) + np.repeat(firsts, sizes)]
        yield Round(where, batch.take(where), [keys[i] for i in busy.tolist()], places[busy], sizes)
