"""Passing over the rows of a file that the model has learnt already, and no others."""

import os
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path

import numpy as np

from eigenstream.io import Source
from eigenstream.io.read_report import counted
from eigenstream.runtime.batch import Batch, Cursor
from eigenstream.runtime.options import Hooks
from eigenstream.runtime.resume import bookmark as bookmarks
from eigenstream.runtime.resume.bookmark import Bookmark, opening
from eigenstream.runtime.resume.overlaps import RECENT, Search
from eigenstream.runtime.resume.searched import Overlap

#: Files before the latest keep the hashes of so many rows in all, and marks of so many cells.
_EARLIER_ROWS, _EARLIER_CELLS = 2**20, 2**21
_HASH_CELLS = 8  # what a mark costs besides its readings
#: A file is searched in parts of so many cells, until one shows an overlap.
_PART_CELLS = 2**20

#: Consecutive rows of a file, and those of them that are new.
Sifted = Iterator[tuple[Batch, Batch]]


def all_new(batches: Iterable[Batch]) -> Sifted:
    return ((batch, batch) for batch in batches)


class Learnt:
    """The files that a model has learnt, as ``known``, which it keeps up to date.

    ``resumed`` is the model's path if it had learnt any before, and ``machines`` a fleet's keys.
    """

    def __init__(
        self,
        known: list[Bookmark],
        hooks: Hooks,
        overlap: str | None,
        resumed: Path | None = None,
        machines: Iterable[str] = (),
    ) -> None:
        self._known, self._hooks, self._overlap = known, hooks, overlap
        self._resumed, self._machines = resumed, machines
        self._known[:] = [bookmark for bookmark in known if bookmark.rows]
        self.has_passed_over = False

    def new_rows(self, source: Source) -> tuple[Bookmark, Sifted]:
        """A file's bookmark, and its further rows. The caller advances the one by the other."""
        cursor = Cursor(source)
        bookmark = self._continued(source, cursor)
        self.thin()
        # What a file has gained is not doubted on the word of another's last row.
        others = [known for known in self._known if known.record or not bookmark.rows]
        self._known.append(bookmark)
        if self._hooks.stop.is_set() or (first := cursor.peek()) is None:
            return bookmark, iter(())
        if not others:
            return bookmark, all_new(cursor.rest())
        return bookmark, self._sifted(source, cursor, Search(others, self._machines), first)

    def thin(self) -> None:
        """Keep less of the earlier files, so that any number of them fit."""
        share, rows = _EARLIER_CELLS // max(len(self._known), 1), 0
        for age, known in enumerate(reversed(self._known)):
            if (record := known.record) is None:
                continue
            rows += known.rows * record.is_complete
            if rows > (bookmarks.MOST_HASHED if age < RECENT else _EARLIER_ROWS):
                record = record.thinned()
            most = max(share // (record.cells.shape[1] + _HASH_CELLS), 1)
            is_dense = age >= RECENT and len(record.marks) > 2 * most
            known.keep(record.with_marks(most) if is_dense else record)

    def _continued(self, source: Source, cursor: Cursor) -> Bookmark:
        """Pass over the longest learnt file with which this one begins, and take its place."""
        bookmark = Bookmark(os.path.basename(source.name))
        start = None if (first := cursor.peek()) is None else opening(first)
        similar = [known for known in self._known if known.opening == start]
        earlier, seen = None, copy(bookmark)
        for known in sorted(similar, key=lambda known: known.rows):
            for batch in cursor.take(known.rows - seen.rows):
                seen.advance(batch)
            if seen.agrees_with(known, is_fleet=bool(source.options.by)):
                earlier, bookmark = known, copy(seen)
        cursor.go_to(bookmark.rows)
        if earlier is not None:
            self._known.remove(earlier)
            self.has_passed_over = True
            name, rows = source.name, bookmark.rows
            self._hooks.notify(f"{name}: passing over the {rows:,} rows already learnt.")
            if bookmark.last != earlier.last:
                self._hooks.notify(f"{name}: row {rows:,} has changed, and stays as it was learnt.")
        return bookmark

    def _sifted(self, source: Source, cursor: Cursor, search: Search, first: Batch) -> Sifted:
        """Give each part once the next shows no overlap. At one, search all the rest first."""
        origin, held, overlaps = cursor.row, list[Batch](), list[Overlap]()
        start, is_clear = origin, search.shows_in_parts(first)
        while is_clear and (part := list(cursor.take(_PART_CELLS // first.values.shape[1] + 1))):
            if is_clear := not search.find(part.copy):
                yield from all_new(held)
                start, held = start + sum(map(len, held)), part
        if not (is_clear or self._hooks.stop.is_set()):
            overlaps = self._settled(source, search.find(lambda: cursor.read_from(start)), start)
        if not (overlaps or origin) and self._resumed is not None:
            self._hooks.notify(f"{source.name} is new to {self._resumed}: learning all of it.")
        if is_clear or self._hooks.stop.is_set():
            yield from all_new(held * is_clear)
            return
        is_new = np.ones(cursor.row - start, bool)
        for known, rows, *_ in overlaps:
            if count := int(is_new[rows].sum()):
                self.has_passed_over, is_new[rows] = True, False
                self._hooks.notify(
                    f"{source.name}: passing over {counted(count, 'row')} already learnt from "
                    f"{known.name}."
                )
        for batch in cursor.read_from(start):
            own = is_new[cursor.row - len(batch) - start : cursor.row - start]
            yield batch, batch if own.all() else batch.take(np.flatnonzero(own))
        # This file now stands for those of other channels that it holds whole.
        held_whole = [own.known for own in overlaps if len(own.rows) == own.known.rows]
        self._known[:] = [own for own in self._known if not (own.is_outdated and own in held_whole)]

    def _settled(self, source: Source, overlaps: list[Overlap], start: int) -> list[Overlap]:
        """The overlaps to pass over. Only the user can settle one that is in doubt."""
        sure = [overlap for overlap in overlaps if not overlap.doubt]
        if not (doubts := _unexplained(overlaps, sure)) or self._overlap == "learn":
            return sure
        skipped = sure + [overlap for overlap in doubts if overlap.is_paired]
        unpaired = _unexplained(doubts, skipped)
        if self._overlap == "skip" and not unpaired:
            return skipped
        known, rows, _, doubt, _ = (unpaired or doubts)[0]
        remedy = "Add `overlap='skip'` if none of them is new, or `overlap='learn'` if all are."
        if unpaired:
            remedy = (
                "New rows may lie among them, so they cannot be passed over. Export only the rows "
                f"that came after {known.name}, or add `overlap='learn'` to learn all of them."
            )
        raise ValueError(
            f"{source.name}: {counted(len(rows), 'row')}, from row {start + rows[0] + 1:,} to "
            f"{start + rows[-1] + 1:,}, seem to have been learnt from {known.name}, {doubt}. "
            f"{remedy}"
        )


def _unexplained(overlaps: list[Overlap], chosen: list[Overlap]) -> list[Overlap]:
    """Those in doubt whose agreeing rows are not all among the rows of the chosen ones."""
    doubts = [overlap for overlap in overlaps if overlap.doubt]
    if not (doubts and chosen):
        return doubts
    rows = np.concatenate([overlap.rows for overlap in chosen])
    return [overlap for overlap in doubts if not np.isin(overlap.agreeing, rows).all()]
