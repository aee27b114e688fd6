"""JSON lines that are all of one shape, which msgspec takes a chunk at a time.

That is several times as quick as to parse each record, and gives the same result.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from struct import Struct
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.readers.lines import Chunk
from eigenstream.io.readers.payloads import Record
from eigenstream.io.readers.records import MAX_BLOCK_VALUES, as_labels
from eigenstream.io.schema.guess import Schema
from eigenstream.io.source import Piece

_SCALAR = int | float | str | bool | None
#: Up to so many channels, it is quicker to go by column, and by a regular expression.
_NARROW = 6
#: Shapes of record that are told apart. With more, every record is parsed in full.
_MAX_SHAPES = 100


class FlatRecords:
    """Reads a chunk whose lines are flat records of these fields, with plain numbers."""

    def __init__(self, fields: list[str], schema: Schema) -> None:
        channels, self._width = set(schema.channels), len(fields)
        types = [float | None if i in channels else _SCALAR for i in range(len(fields))]
        self._decode = msgspec.json.Decoder(_record_type(fields, types)).decode_lines
        self._labels = [_for_each_record(f"r.f{i}") for i in schema.labels]
        cells = [f"nan if r.f{i} is None else r.f{i}" for i in schema.channels]
        self._columns = list(map(_for_each_record, cells)) if len(cells) <= _NARROW else []
        self._rows = _for_each_record(f"pack({', '.join(cells)})", Struct(f"{len(cells)}d").pack)

    def piece(self, chunk: Chunk) -> Piece | None:
        """The chunk's rows, or None if they must be read one by one."""
        if not 0 < chunk.line_count * self._width <= MAX_BLOCK_VALUES:
            return None
        try:
            records = self._decode(chunk.text)
        except ValueError:
            return None
        if len(records) != chunk.line_count:
            return None
        labels = [as_labels(cells(records)) for cells in self._labels]
        piece = Piece(self._values(records), labels, chunk.progress)
        return None if piece.has_row_of_gaps else piece  # which may have none of the fields

    def _values(self, records: list[Any]) -> np.ndarray:
        """Packing is the quickest way into an array."""
        if not self._columns:
            return np.frombuffer(b"".join(self._rows(records))).reshape(len(records), -1)
        pack = Struct(f"{len(records)}d").pack
        return np.column_stack([np.frombuffer(pack(*cells(records))) for cells in self._columns])


def with_new_fields(
    chunks: Iterable[Chunk], known: dict[str, None], parse: Callable[[bytes], list[Record]]
) -> Iterator[Record]:
    """The fields of each record that are outside ``known``, which grows meanwhile.

    Lines that fit the shape of the earlier ones can have no such field, and are not parsed.
    """
    shape: Any = None
    first = list(known)
    decoder, changes = msgspec.json.Decoder(None), 0
    for chunk in chunks:
        if _has_only(first, chunk.text) or _fits(decoder, chunk.text):
            continue
        for line in chunk.text.splitlines():
            if _fits(decoder, line):
                continue
            with suppress(ValueError, RecursionError):
                for record in parse(line):
                    if not record.keys() <= known.keys():
                        new = {name: cell for name, cell in record.items() if name not in known}
                        known |= dict.fromkeys(new)
                        yield new
                if (changes := changes + 1) <= _MAX_SHAPES:
                    shape = _merged(shape, msgspec.json.decode(line))
                    decoder = msgspec.json.Decoder(_type_of(shape))


def _has_only(names: list[str], lines: bytes) -> bool:
    """Whether each line has just these few fields, in order. That takes half the time to see."""
    if len(names) > _NARROW or not all(re.fullmatch(r"[\w .-]+", name) for name in names):
        return False
    record = ",".join(rf' ?"{re.escape(name)}": ?("[^"\\]*"|[^",{{[]*)' for name in names)
    ends = pa.py_buffer(np.array([0, len(lines)], np.int32))
    text = pa.Array.from_buffers(pa.binary(), 1, [None, ends, pa.py_buffer(lines)])
    return bool(pc.match_substring_regex(text, rf"^({{{record}}}\s*)*$").true_count)


def _fits(decoder: msgspec.json.Decoder, lines: bytes) -> bool:
    try:
        decoder.decode_lines(lines)
    except (ValueError, RecursionError):
        return False
    return True


def _merged(old: Any, new: Any) -> Any:
    if type(old) is dict and type(new) is dict:
        return old | {name: _merged(old.get(name), inner) for name, inner in new.items()}
    return new


def _type_of(shape: Any) -> Any:
    """A type that admits only the fields of ``shape``."""
    if type(shape) is dict:
        return _record_type(shape, map(_type_of, shape.values()))
    if type(shape) is not list:
        return _SCALAR
    if not any(type(item) is dict and str in map(type, item.values()) for item in shape):
        return tuple[*map(_type_of, shape)]  # type: ignore[misc]
    return Annotated[list[None], msgspec.Meta(max_length=0)]  # its items may be named by their ids


def _record_type(names: Iterable[str], types: Iterable[Any]) -> Any:
    """A type that admits these fields and no others. It calls them f0, f1 and so on."""
    renamed = {f"f{i}": name for i, name in enumerate(names)}
    fields = [(field, kind, None) for field, kind in zip(renamed, types, strict=True)]
    return msgspec.defstruct("Record", fields, rename=renamed, forbid_unknown_fields=True, gc=False)


def _for_each_record(expression: str, pack: Any = None) -> Callable[[list[Any]], list[Any]]:
    """Written out, ``r.f0`` takes half the time of ``attrgetter``. No user's text comes here."""
    return eval(f"lambda records: [{expression} for r in records]", {"nan": np.nan, "pack": pack})
