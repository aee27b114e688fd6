"""The records of learnt files, in the store beside the model."""

import io
from collections.abc import Iterable
from dataclasses import fields
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from eigenstream import modelfile
from eigenstream.modelfile.store import Store
from eigenstream.runtime.resume.bookmark import Bookmark
from eigenstream.runtime.resume.record import Record

#: Hashes are stored in segments that are named by their contents, so a save adds only new ones.
_SEGMENT_ROWS = 2**16
_SEGMENTED = ("digests", "labels")


class _Stored(NamedTuple):
    record: Record
    segments: list[str]


class Records:
    """What the store holds, by `Bookmark.identity`."""

    def __init__(self, store: Store) -> None:
        self._store, self._stored = store, dict[str, _Stored]()

    def load(self) -> None:
        segments = self._store.read("hashes/")
        for name, packed in self._store.read("files/").items():
            with modelfile.blaming(self._store.path or ""):
                self._stored[name.rstrip("/")] = _unpacked(packed, segments)

    def give_to(self, bookmarks: list[Bookmark]) -> None:
        for bookmark in bookmarks:
            if stored := self._stored.get(bookmark.identity):
                bookmark.keep(stored.record)

    def save(self, bookmarks: list[Bookmark]) -> None:
        """Store the records that have changed."""
        held = {name for stored in self._stored.values() for name in stored.segments}
        new, items = dict[str, _Stored](), list[tuple[str, Any]]()
        for bookmark in bookmarks:
            key, record = bookmark.identity, bookmark.record
            if record is None or (key in self._stored and self._stored[key].record is record):
                continue
            packed, segments = _packed(record)
            new[key] = _Stored(record, list(segments))
            items.append((f"files/{key}/", packed))
            items += [(f"hashes/{name}/", segments[name]) for name in segments if name not in held]
        if items:
            self._store.write(items)
            self._stored |= new

    def keep_only(self, identities: Iterable[str]) -> set[str]:
        """Forget the others, and give the names in the store that these need."""
        self._stored = {key: self._stored[key] for key in identities if key in self._stored}
        hashes = {f"hashes/{name}/" for own in self._stored.values() for name in own.segments}
        return hashes | {f"files/{key}/" for key in self._stored}


def _packed(record: Record) -> tuple[bytes, dict[str, memoryview]]:
    """All but the whole segments, and those by name."""
    arrays = {field.name: getattr(record, field.name) for field in fields(record)}
    segments: dict[str, memoryview] = {}
    for name in _SEGMENTED:
        ends = range(_SEGMENT_ROWS, len(arrays[name]), _SEGMENT_ROWS)
        *whole, arrays[name] = np.split(arrays[name], ends)
        names = arrays[f"{name}_segments"] = [sha256(own.data).hexdigest() for own in whole]
        segments.update(zip(names, (own.data for own in whole), strict=True))
    np.savez(packed := io.BytesIO(), **arrays)
    return packed.getvalue(), segments


def _unpacked(packed: bytes, segments: dict[str, bytes]) -> _Stored:
    arrays, used = dict(np.load(io.BytesIO(packed))), []
    for name in _SEGMENTED:
        used += (names := arrays.pop(f"{name}_segments").tolist())
        whole = [np.frombuffer(segments[f"{own}/"], arrays[name].dtype) for own in names]
        arrays[name] = np.concatenate([*whole, arrays[name]])
    return _Stored(Record(str(arrays.pop("spelling")), **arrays), used)
