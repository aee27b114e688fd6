"""The source that joins any reader to its `Schema`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, text_scalar
from eigenstream.io.context import Context
from eigenstream.io.readers.watch import Watch, advice
from eigenstream.io.schema.guess import Schema, guess
from eigenstream.io.schema.head import Column
from eigenstream.io.schema.roles import MACHINE
from eigenstream.io.source import TAG_SEPARATOR, Block, Source


class Piece(NamedTuple):
    """Some rows of the channels, and of the columns in `Schema.labels`."""

    values: np.ndarray
    labels: Sequence[pa.Array]
    progress: float | None = None
    is_unfinished: bool = False


class Reader(Protocol):
    """One format. It shows its first rows, and leaves it to a schema to say what they are."""

    head: list[Column]

    def pieces(self, schema: Schema) -> Iterator[Piece]:
        """Read the input from its start."""


class TableSource(Source):
    """The rows of a reader, which ``open_reader`` makes."""

    def __init__(
        self, open_reader: Callable[[Context], Reader], *arguments: Any, live: bool = False
    ) -> None:
        self._open_reader, self.live = open_reader, live
        super().__init__(*arguments)

    def _open(self) -> None:
        self._reader = self._open_reader(self._context)
        self._adopt(guess(self.name, self._reader.head, self.options, self.live))

    def _blocks(self) -> Iterator[Block]:
        return blocks_of(self, self._context, self._schema, self._reader.pieces(self._schema))


def blocks_of(
    source: Source, context: Context, schema: Schema, pieces: Iterable[Piece]
) -> Iterator[Block]:
    """Give each label its role, and keep the source's attributes in step with its blocks."""
    watch = Watch(schema)
    for values, labels, progress, is_unfinished in pieces:
        source.progress, source.is_unfinished = progress, is_unfinished
        rest = iter(labels)
        clocks, machine, tags = (
            [next(rest) for _ in role] for role in (schema.clocks, schema.machine, schema.tags)
        )
        times = clocks[0] if len(clocks) == 1 else _spelt_time(clocks)
        for name, role in watch.look(list(rest), times).items():
            if role == "machine":
                source.machine_column, source.account.left_out[name] = name, MACHINE
            else:
                context.doubt(advice(name, role, schema))
        if schema.long and values.shape[1] > 1:  # a column for each type of value
            values = np.fmax.reduce(values, axis=1, keepdims=True)
        yield Block(values, times, _joined(machine, ""), _joined(tags, TAG_SEPARATOR))


def _spelt_time(parts: Sequence[pa.Array]) -> pa.Array | None:
    """A date and a time of day as one text; or a year, a month, a day and so on in ISO 8601."""
    if len(parts) > 2:
        parts = [pc.ascii_lpad(as_texts(part), 2, "0") for part in parts]
        if len(parts) == 4:
            parts.append(pa.repeat(text_scalar("00"), len(parts[0])))
        parts = [_joined(parts[:3], "-"), _joined(parts[3:], ":")][: len(parts) - 2]
    return _joined(parts, " ")


def _joined(columns: Sequence[pa.Array], separator: str) -> pa.Array | None:
    texts = [as_texts(column) for column in columns]
    if len(texts) > 1:
        return pc.binary_join_element_wise(*texts, text_scalar(separator))
    return texts[0] if texts else None
