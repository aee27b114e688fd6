"""Passing over the rows of a file that the model has learnt already."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path

from eigenstream.io import Source
from eigenstream.io.read_report import counted
from eigenstream.runtime.batch import Batch, Cursor, Replay
from eigenstream.runtime.bookmark import Bookmark, opening
from eigenstream.runtime.options import Hooks
from eigenstream.runtime.outline import SPAN, Search, stretches

#: The latest files, whose rows are recognised anywhere in another. Older ones must start it.
MAX_OUTLINES = 32
#: All but the last few outlines are thinned to so many marks, which keeps the model file small.
_FULL_OUTLINES, _FEW_MARKS = 4, 16


class Places:
    """Keeps the bookmarks, of the ``resumed`` model if any, and finds which rows are new."""

    def __init__(
        self, bookmarks: list[Bookmark], hooks: Hooks, resumed: Path | None = None
    ) -> None:
        self._bookmarks, self._hooks, self._resumed = bookmarks, hooks, resumed
        self.has_passed_over = False
        self._bookmarks[:] = [known for known in self._bookmarks if known.rows]
        self._unmatched = list(self._bookmarks)
        self._new: set[Bookmark] = set()

    def find(self, source: Source) -> tuple[Bookmark, Iterator[Batch]]:
        """A file's bookmark, and its new rows. The caller advances the one by the other."""
        bookmark, rest = Bookmark(os.path.basename(source.name)), Replay(source)
        if (first := rest.first()) is None:
            return bookmark, iter(())
        start = opening(first)
        similar = [known for known in self._unmatched if known.opening == start]
        similar.sort(key=lambda known: (known.name != bookmark.name, -known.rows))
        for known in similar:
            cursor = Cursor(rest)
            seen = _advanced(bookmark, cursor.take(known.rows))
            if seen.agrees_with(known):
                self._continue(source, known, seen)
                bookmark, rest, similar = seen, Replay(source, seen.rows, iter(cursor)), []
                break
        else:
            self._new.add(bookmark)
        spans = self._learnt_spans(source, rest, start, similar)
        add_bookmark(self._bookmarks, bookmark)
        if self._hooks.stop.is_set():
            return bookmark, iter(())
        if spans or bookmark.rows:
            self.has_passed_over = True
        elif self._resumed is not None:
            self._hooks.notify(f"{source.name} is new to {self._resumed}: learning all of it.")
        return bookmark, self._between(spans, source, bookmark, Cursor(rest.for_the_last_time()))

    def _continue(self, source: Source, known: Bookmark, seen: Bookmark) -> None:
        self._unmatched.remove(known)
        self._bookmarks.remove(known)
        self._hooks.notify(f"{source.name}: passing over the {known.rows:,} rows already learnt.")
        if seen.last != known.last:
            self._hooks.notify(
                f"{source.name}: row {known.rows:,} has changed, and stays as it was learnt."
            )

    def _learnt_spans(
        self, source: Source, rest: Replay, start: int, similar: list[Bookmark]
    ) -> list[tuple[int, int, str]]:
        """Where rows of other files lie in ``rest``: each one's start, stop and name."""
        if (first := rest.first()) is None:
            return []
        # Searching costs a pass. Within a run, it is spent on the start of the file, and on the
        # last few files or a twin.
        latest = self._bookmarks[-_FULL_OUTLINES:]
        others = [
            known
            for known in self._bookmarks[-MAX_OUTLINES:]
            if known not in self._new or known in latest or known.opening == start
        ]
        searches = search(others, rest, first, thorough=set(others) - self._new)
        if self._hooks.stop.is_set():
            return []
        spans = []
        for known in {*others, *similar}:
            found = searches[known].overlap() if known in searches else None
            if found is None:
                is_outlined = known in searches and known.rows >= 4 * SPAN
                is_edited = known in similar and known.name == os.path.basename(source.name)
                is_edited &= not is_outlined
                span = 0, known.short_overlap(first)
            else:
                span = max(found.shift, 0), found.shift + known.rows
                # It starts alike and is as long, yet its checksum differs: a cell was changed.
                is_cell = known in similar and searches[known].rows >= known.rows
                is_edited = found.is_edited or (is_cell and not searches[known].is_rounded)
            if is_edited:
                raise ValueError(
                    f"{source.name} has some of the {known.rows:,} rows that were learnt from "
                    f"{known.name}, but others among them were edited or removed. Leave it out, "
                    "keep only its new rows, or start again without the earlier file."
                )
            if span[1]:
                spans.append((*span, known.name))
        return sorted(spans, key=lambda span: (span[0], -span[1], span[2]))

    def _between(
        self, spans: list[tuple[int, int, str]], source: Source, bookmark: Bookmark, cursor: Cursor
    ) -> Iterator[Batch]:
        for start, stop, name in spans:
            yield from cursor.take(start - cursor.row)
            # The bookmark moves in one step, as half of an overlap may be too short to find again.
            passed = _advanced(bookmark, cursor.take(stop - cursor.row))
            if self._hooks.stop.is_set():
                return
            if count := passed.rows - bookmark.rows:
                rows = counted(count, "row")
                self._hooks.notify(
                    f"{source.name}: passing over {rows} already learnt from {name}."
                )
            vars(bookmark).update(vars(passed))
        yield from cursor


def add_bookmark(bookmarks: list[Bookmark], bookmark: Bookmark) -> None:
    bookmarks.append(bookmark)
    for old in bookmarks[-_FULL_OUTLINES - 1 : -_FULL_OUTLINES]:
        if old.outline is not None:
            old.outline.thin(old.rows, _FEW_MARKS)
    for old in bookmarks[-MAX_OUTLINES - 1 : -MAX_OUTLINES]:
        old.outline = None


def search(
    bookmarks: list[Bookmark], batches: Iterable[Batch], first: Batch, thorough: set[Bookmark]
) -> dict[Bookmark, Search]:
    """Search for each file's rows. Unless ``thorough``, give up if the start has none of them."""
    searches = {
        known: Search(known.outline, first)
        for known in bookmarks
        if known.outline is not None and known.outline.marks
    }
    going = dict(searches)
    for stretch in stretches(batches, list(searches.values())) if going else ():
        for known, found in list(going.items()):
            found.add(stretch)
            if known not in thorough and found.is_hopeless:
                del going[known]
        if not going:
            break
    return searches


def goes_past(known: Bookmark, batches: Iterable[Batch], first: Batch) -> bool:
    """Whether a file starts among the rows of a bookmark, and has more after them."""
    found = search([known], batches, first, thorough=set()).get(known)
    if found is None or (overlap := found.overlap()) is None:
        return False
    return overlap.shift + known.rows < found.rows


def _advanced(bookmark: Bookmark, batches: Iterable[Batch]) -> Bookmark:
    moved = deepcopy(bookmark)
    for batch in batches:
        moved.advance(batch)
    return moved
