"""Passing over the rows of a file that the model has learnt already, and no others."""

import os
from collections import deque
from collections.abc import Iterator
from copy import copy
from pathlib import Path

from eigenstream.io import Source
from eigenstream.io.read_report import counted
from eigenstream.runtime.batch import Batch, Cursor
from eigenstream.runtime.bookmark import Bookmark, opening
from eigenstream.runtime.options import Hooks
from eigenstream.runtime.overlaps import RECENT, Index, Search, Span

#: The marks of a model's earlier files hold about so many cells, with those of their labels.
_MARKED_CELLS, _LABEL_CELLS = 2**21, 8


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
        self._index = Index()
        self.has_passed_over = False

    def new_rows(self, source: Source) -> tuple[Bookmark, Iterator[Batch]]:
        """A file's bookmark, and its new rows. The caller advances the one by the other."""
        cursor = Cursor(source)
        bookmark = self._continued(source, cursor)
        search = None
        # What a file has gained is not doubted on the word of another's last row.
        if others := [known for known in self._bookmarks if known.marks or not bookmark.rows]:
            search = self.search(others)
        self._bookmarks.append(bookmark)
        if self._hooks.stop.is_set():
            return bookmark, iter(())
        return bookmark, self._sifted(source, cursor, bookmark, search) if search else cursor.rest()

    def search(self, among: list[Bookmark]) -> Search:
        """A search for some files. The marks of all but the latest are first thinned to fit."""
        share = _MARKED_CELLS // max(len(self._bookmarks), 1)
        for known in self._bookmarks[:-RECENT]:
            if (marks := known.marks) is not None:
                most = max(share // (marks.cells.shape[1] + _LABEL_CELLS), 1)
                known.marks = marks.thinned(most) if known.rows > most * marks.spacing else marks
        if len(self._index) > _MARKED_CELLS // 4:  # most are runs of marks that have gone
            self._index = Index()
        self._index.add(self._bookmarks)
        return Search(among, self._index)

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

    def _sifted(
        self, source: Source, cursor: Cursor, bookmark: Bookmark, search: Search
    ) -> Iterator[Batch]:
        """Rows are given as the search clears them. At an overlap, it first runs to the end."""
        origin, waiting, is_clear = cursor.row, deque[Batch](), search.shows_early
        for batch in cursor.take():
            cleared = origin + search.add(batch)
            if is_clear := is_clear and not search.spans():
                waiting.append(batch)
                while bookmark.rows + len(waiting[0]) <= cleared:
                    yield waiting.popleft()
        if self._hooks.stop.is_set():
            return
        spans = self._settled(source, search.spans() or search.between_marks(), origin)
        if not (spans or origin) and self._resumed is not None:
            self._hooks.notify(f"{source.name} is new to {self._resumed}: learning all of it.")
        cursor.go_to(bookmark.rows)
        for start, stop, known, _ in spans:
            yield from cursor.take(origin + start - cursor.row)
            before = bookmark.rows
            for batch in cursor.take(origin + stop - cursor.row):
                bookmark.advance(batch)
            if bookmark.rows > before:
                self.has_passed_over, rows = True, counted(bookmark.rows - before, "row")
                self._hooks.notify(
                    f"{source.name}: passing over {rows} already learnt from {known.name}."
                )
        yield from cursor.rest()

    def _settled(self, source: Source, spans: list[Span], origin: int) -> list[Span]:
        """The spans to pass over, in order. Only the user can settle one that is in doubt."""
        sure = [span for span in spans if not span.doubt]
        for start, stop, known, doubt in spans if self._overlap is None else ():
            if doubt and not any(span.start <= start and stop <= span.stop for span in sure):
                raise ValueError(
                    f"{source.name}: rows {origin + start + 1:,} to {origin + stop:,} seem to "
                    f"have been learnt from {known.name}, {doubt}. Add `overlap='skip'` to pass "
                    "over them, or `overlap='learn'` if they are new."
                )
        chosen = spans if self._overlap == "skip" else sure
        return sorted(chosen, key=lambda span: (span.start, -span.stop, span.known.name))
