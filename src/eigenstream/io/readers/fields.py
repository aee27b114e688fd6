"""Finding the records of a JSON file that bring a field which no earlier one has."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from eigenstream.io.readers.lines import Chunk
from eigenstream.io.readers.payloads import Record

SCALAR = int | float | str | bool | None
#: Shapes of record that are told apart. With more, every record is parsed in full.
_MAX_SHAPES = 100


def record_type(names: Iterable[str], types: Iterable[Any]) -> Any:
    """A type for msgspec that admits these fields and no others. It calls them f0, f1 and so on."""
    renamed = {f"f{i}": name for i, name in enumerate(names)}
    fields = [(field, kind, None) for field, kind in zip(renamed, types, strict=True)]
    return msgspec.defstruct("Record", fields, rename=renamed, forbid_unknown_fields=True, gc=False)


def with_new_fields(
    chunks: Iterable[Chunk], known: set[str], parse: Callable[[bytes], list[Record]]
) -> Iterator[Record]:
    """The fields of each record that are outside ``known``, which grows meanwhile.

    Lines that fit the shape of the earlier ones can have no such field. To check that is several
    times as quick as to read them.
    """
    shape: Any = None
    decoder, changes = msgspec.json.Decoder(None), 0
    for chunk in chunks:
        with suppress(ValueError, RecursionError):
            decoder.decode_lines(chunk.text)
            continue
        for line in chunk.text.splitlines():
            with suppress(ValueError, RecursionError):
                decoder.decode(line)
                continue
            with suppress(ValueError, RecursionError):
                for record in parse(line):
                    if not known.issuperset(record):
                        new = {name: cell for name, cell in record.items() if name not in known}
                        known.update(new)
                        yield new
                if changes < _MAX_SHAPES:
                    changes += 1
                    shape = _merged(shape, msgspec.json.decode(line))
                    decoder = msgspec.json.Decoder(_type_of(shape))


def _merged(old: Any, new: Any) -> Any:
    if type(old) is dict and type(new) is dict:
        return old | {name: _merged(old.get(name), inner) for name, inner in new.items()}
    return new


def _type_of(shape: Any) -> Any:
    """A type that admits only the fields of ``shape``."""
    if type(shape) is dict:
        return record_type(shape, map(_type_of, shape.values()))
    if type(shape) is not list:
        return SCALAR
    if not any(type(item) is dict and str in map(type, item.values()) for item in shape):
        return tuple[*map(_type_of, shape)]  # type: ignore[misc]
    return Annotated[list[None], msgspec.Meta(max_length=0)]  # its items may be named by their ids
