"""Picking files up where a checkpoint left them: those that are read, and those being written."""

import os
import zlib
from collections.abc import Iterator
from itertools import chain

from eigenstream.io import Source
from eigenstream.runtime.batch import Batch, batches_of
from eigenstream.runtime.bookmark import Bookmark, opening
from eigenstream.runtime.checkpoint import Checkpoint
from eigenstream.runtime.options import Hooks


class Places:
    """Finds how much of each source the model has learnt."""

    def __init__(self, checkpoint: Checkpoint, hooks: Hooks) -> None:
        self._checkpoint = checkpoint
        self._stop, self._notify = hooks.stop, hooks.notify
        self._unmatched = list(checkpoint.position.bookmarks)

    def find(self, source: Source) -> tuple[Bookmark | None, Iterator[Batch]]:
        """The source's bookmark, if it needs one, and the batches that follow it."""
        batches, model = batches_of(source), self._checkpoint.path
        if source.live or model is None:
            return None, batches
        fresh = Bookmark.start(source.name)
        if self._checkpoint.resumed is not None and (first := next(filter(len, batches), None)):
            batches, mark = chain([first], batches), opening(first)
            similar = [known for known in self._unmatched if known.opening == mark]
            similar.sort(key=lambda known: (known.path != fresh.path, -known.rows))
            for known in similar:
                rest = known.skip(batches)
                if self._stop.is_set():
                    return None, iter(())
                if rest is not None:
                    self._notify(
                        f"{source.name}: passing over the {known.rows:,} rows already learnt."
                    )
                    self._unmatched.remove(known)
                    known.path = fresh.path
                    return known, chain([rest], batches)
                batches = batches_of(source)
            if similar and similar[0].path == fresh.path:
                raise ValueError(
                    f"{source.name} starts as it did, but no longer holds the {similar[0].rows:,} "
                    f"rows that {model} learnt from it. If its rows are all new, give it another "
                    "name. If it was edited, start again with `overwrite=True`."
                )
            self._notify(f"{source.name} is new to {model}: learning all of it.")
        self._checkpoint.position.bookmarks.append(fresh)
        return fresh, batches


def table_endings(paths: list[str]) -> dict[str, list[int]]:
    """Where each table ends now. A pipe or a device has no end to go back to."""
    return {path: _ending(path, os.path.getsize(path)) for path in paths if os.path.isfile(path)}


def cut_back(path: str, ending: list[int] | None) -> None:
    """After a crash a table is ahead of the model, and those rows are about to come again."""
    if ending is not None and os.path.isfile(path) and _ending(path, ending[0]) == ending:
        os.truncate(path, ending[0])


def _ending(path: str, size: int) -> list[int]:
    """``size``, and a checksum of the bytes that lead up to it."""
    with open(path, "rb") as file:
        start = file.seek(max(0, size - 4096))
        return [size, zlib.crc32(file.read(size - start))]
