"""Passing over the rows of a file that the model has learnt already, and no others."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from eigenstream.io import Source
from eigenstream.io.read_report import counted
from eigenstream.runtime.batch import Batch, Cursor
from eigenstream.runtime.bookmark import NO_LABELS, Bookmark, opening
from eigenstream.runtime.options import Hooks
from eigenstream.runtime.overlaps import RECENT, Search, Span

#: The marks of a model's earlier files hold about so many cells, with those of their hashes.
_MARKED_CELLS, _HASH_CELLS = 2**21, 8
#: The latest files keep the labels of so many rows in all.
_LABELLED_ROWS = 2**21

#: Consecutive rows of a file, and those of them that are new.
Sifted = Iterator[tuple[Batch, Batch]]


def all_new(batches: Iterator[Batch]) -> Sifted:
    return ((batch, batch) for batch in batches)


class Learnt:
    """The files that a model has learnt, as ``bookmarks``, which it keeps up to date."""

    def __init__(
        self,
        bookmarks: list[Bookmark],
        hooks: Hooks,
        overlap: str | None,
        resumed: Path | None = None,
    ) -> None:
        self._bookmarks, self._hooks = bookmarks, hooks
        self._overlap, self._resumed = overlap, resumed
        self._bookmarks[:] = [known for known in bookmarks if known.rows]
        self.has_passed_over = False

    def new_rows(self, source: Source) -> tuple[Bookmark, Sifted]:
        """A file's bookmark, and its further rows. The caller advances the one by the other."""
        cursor = Cursor(source)
        bookmark = self._continued(source, cursor)
        self.thin()
        # What a file has gained is not doubted on the word of another's last row.
        others = [known for known in self._bookmarks if known.marks or not bookmark.rows]
        self._bookmarks.append(bookmark)
        if self._hooks.stop.is_set():
            return bookmark, iter(())
        if not others:
            return bookmark, all_new(cursor.rest())
        return bookmark, self._sifted(source, cursor, Search(others))

    def thin(self) -> None:
        """Keep fewer marks of the earlier files, and no labels, so that any number of them fit."""
        share, labelled = _MARKED_CELLS // max(len(self._bookmarks), 1), 0
        for age, known in enumerate(reversed(self._bookmarks)):
            if (marks := known.marks) is None:
                continue
            labelled += marks.every_row.shape[1]
            if marks.every_row.size and (age >= RECENT or labelled > _LABELLED_ROWS):
                marks = replace(marks, every_row=NO_LABELS)
            most = max(share // (marks.cells.shape[1] + _HASH_CELLS), 1)
            is_dense = age >= RECENT and known.rows > most * marks.spacing
            known.marks = marks.thinned(most) if is_dense else marks

    def _continued(self, source: Source, cursor: Cursor) -> Bookmark:
        """Pass over the longest learnt file with which this one begins, and take its place."""
        bookmark = Bookmark(os.path.basename(source.name))
        start = None if (first := cursor.peek()) is None else opening(first)
        similar = [known for known in self._bookmarks if known.opening == start]
        earlier, seen = None, copy(bookmark)
        for known in sorted(similar, key=lambda known: known.rows):
            for batch in cursor.take(known.rows - seen.rows):
                seen.advance(batch)
            if seen.agrees_with(known):
                earlier, bookmark = known, copy(seen)
        cursor.go_to(bookmark.rows)
        if earlier is not None:
            self._bookmarks.remove(earlier)
            self.has_passed_over = True
            name, rows = source.name, bookmark.rows
            self._hooks.notify(f"{name}: passing over the {rows:,} rows already learnt.")
            if bookmark.last != earlier.last:
                self._hooks.notify(f"{name}: row {rows:,} has changed, and stays as it was learnt.")
        return bookmark

    def _sifted(self, source: Source, cursor: Cursor, search: Search) -> Sifted:
        """Rows are given as the search clears them. At an overlap, it first runs to the end."""
        origin, given = cursor.row, 0
        waiting, is_clear = deque[Batch](), search.shows_early
        for batch in cursor.take():
            cleared = search.add(batch)
            if is_clear := is_clear and not search.spans():
                waiting.append(batch)
                while given + len(waiting[0]) <= cleared:
                    given += len(first := waiting.popleft())
                    yield first, first
        if self._hooks.stop.is_set():
            return
        spans = self._settled(source, search.final_spans(), origin)
        if not (spans or origin) and self._resumed is not None:
            self._hooks.notify(f"{source.name} is new to {self._resumed}: learning all of it.")
        if is_clear and not spans:
            yield from all_new(iter(waiting))
            return
        waiting.clear()
        cursor.go_to(origin + given)
        passed = Counter[str]()
        for edge in sorted({*chain.from_iterable(span[:2] for span in spans)}):
            for batch in cursor.take(origin + edge - cursor.row):
                yield batch, _without(batch, cursor.row - len(batch) - origin, spans, passed)
        for name, count in (+passed).items():
            self.has_passed_over, rows = True, counted(count, "row")
            self._hooks.notify(f"{source.name}: passing over {rows} already learnt from {name}.")
        yield from all_new(cursor.rest())

    def _settled(self, source: Source, spans: list[Span], origin: int) -> list[Span]:
        """The spans to pass over, in order. Only the user can settle one that is in doubt."""
        chosen = [span for span in spans if not span.doubt]
        doubts = [
            span
            for span in spans
            if not any(sure.start <= span.start and span.stop <= sure.stop for sure in chosen)
        ]
        if doubts and self._overlap is None:
            start, stop, known, doubt, _ = doubts[0]
            raise ValueError(
                f"{source.name}: rows {origin + start + 1:,} to {origin + stop:,} seem to "
                f"have been learnt from {known.name}, {doubt}. Add `overlap='skip'` to pass "
                "over them, or `overlap='learn'` if they are new."
            )
        chosen += doubts if self._overlap == "skip" else []
        return sorted(chosen, key=lambda span: (span.start, -span.stop, span.known.name))


def _without(batch: Batch, first: int, spans: list[Span], passed: Counter[str]) -> Batch:
    """The rows outside the spans, of a batch that crosses no end of one. Count the others."""
    is_new = np.ones(len(batch), bool)
    for span in spans:
        if span.start <= first < span.stop:
            rows: slice | np.ndarray = slice(None)
            if span.rows is not None:
                rows = (
                    span.rows[slice(*span.rows.searchsorted([first, first + len(batch)]))] - first
                )
            passed[span.known.name] += int(is_new[rows].sum())
            is_new[rows] = False
    return batch.take(np.flatnonzero(is_new))
