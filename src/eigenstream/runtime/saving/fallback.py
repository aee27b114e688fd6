"""The save before a last line that may be half written.

A run learns such a line, since many finished files lack their last line end. But it saves first,
and the next run starts from that save if the line has grown.
"""

import math
import os
import time
from collections.abc import Callable
from itertools import islice

from eigenstream.io import Source
from eigenstream.runtime.batch import Batch, Cursor
from eigenstream.runtime.resume.bookmark import Bookmark, opening
from eigenstream.runtime.resume.overlaps import Search
from eigenstream.runtime.saving.checkpoint import Checkpoint

WRITING_SECONDS = 3600  # a file that has not changed for this long has no writer


def may_grow(batch: Batch, location: str, is_last: bool) -> bool:
    return batch.is_unfinished and (
        is_last or time.time() - os.path.getmtime(location) < WRITING_SECONDS
    )


def fall_back(
    checkpoint: Checkpoint, sizes: dict[str, int], open_file: Callable[[str], Source]
) -> None:
    """Start from that save, if all that followed it is among the files of these ``sizes``."""
    if (fallback := checkpoint.position.fallback) is None or not sizes:
        return
    if (earlier := checkpoint.at(fallback)) is None:
        return
    found: dict[int, float] = {}
    for location, size in sizes.items():
        with open_file(location) as source:
            if (first := (cursor := Cursor(source)).peek()) is None:
                continue
            found[start := opening(first)] = size
            for known in earlier[1].bookmarks[-1:]:
                if known.opening != start and _goes_past(known, cursor):
                    found[known.opening] = math.inf  # a rolling export has the line too
    if all(start in found for start, _ in fallback.files) and any(
        size is not None and found[start] > size for start, size in fallback.files
    ):
        checkpoint.resumed, checkpoint.position = earlier


def _goes_past(known: Bookmark, cursor: Cursor) -> bool:
    """Whether a file starts among the rows of a bookmark, and has more after them."""
    search = Search([known])
    # Most files show at once that they have none of its rows.
    if known.record and not search.find(list(islice(cursor.take(), 1)).copy):
        return False
    found = search.find(lambda: cursor.read_from(0))
    return any(overlap.rows[-1] + 1 < cursor.row and not overlap.doubt for overlap in found)
