"""The columns that are read as text: a row's time, machine and tag, and those under watch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, text_scalar, to_integers
from eigenstream.io.context import Context
from eigenstream.io.pivot.times import NO_TIME, Clock
from eigenstream.io.read_report import quoted
from eigenstream.io.schema.cells import Kind, kind_of
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import MAX_STATES
from eigenstream.io.schema.roles import MACHINE

#: Joins the cells of `Block.tags`: a reading's tag columns, then its quality.
TAG_SEPARATOR = "\x1f"
#: Different cells of a block that are looked at. A few tell enough.
_MAX_CELLS = 20


class Labels:
    """Follows `Schema.labels` through one pass, and notices where later rows belie the head."""

    def __init__(self, schema: Schema, context: Context) -> None:
        self._schema, self._context, self._roles = schema, context, dict(schema.watched)
        self._seen: dict[int, set[str]] = defaultdict(set)
        #: The first time and the latest, as text.
        self._span: list[pa.Array] = []
        #: A left-out column that has proved to hold several machines.
        self.machine_column: str | None = None

    def read(self, columns: Sequence[pa.Array]) -> tuple[pa.Array | None, ...]:
        """The times, machines and tags of some rows."""
        schema, rest = self._schema, iter(columns)
        clocks, machine, tags = (
            [next(rest) for _ in role] for role in (schema.clocks, schema.machine, schema.tags)
        )
        times = clocks[0] if len(clocks) == 1 else _spelt_time(clocks)
        for i, cells in zip(schema.watched, rest, strict=True):
            if i in self._roles and len(cells):
                self._watch(i, as_texts(cells), times)
        if "tag" in self._roles.values() and times is not None and len(times):
            self._span = [*(self._span or [as_texts(times[:1])])[:1], as_texts(times[-1:])]
        return times, _joined(machine, ""), _joined(tags, TAG_SEPARATOR)

    def _watch(self, i: int, cells: pa.Array, times: pa.Array | None) -> None:
        role, name, earlier = self._roles[i], self._schema.fields[i], self._seen[i]
        if role == "sensor" and not _has_digits(cells):
            return
        texts = set(map(str.strip, cells.unique()[:_MAX_CELLS].to_pylist())) - {""}
        if role == "sensor":
            texts = {text for text in texts if kind_of(text) is Kind.NUMBER}
        self._seen[i] = earlier | texts
        if len(self._seen[i]) <= (MAX_STATES if role == "sensor" else 1):
            return
        del self._roles[i]
        if role == "machine":
            self.machine_column, self._context.account.left_out[name] = name, MACHINE
        elif role == "sensor":
            self._context.doubt(
                f"{quoted(name)} was left out as text, but has numbers further down. Name the "
                f"channels, and it among them, with `columns`, or pass `exclude={name!r}`."
            )
        elif self._starts_again(pc.ascii_trim_whitespace(cells), as_texts(times), earlier):
            self._context.doubt(
                f"the time starts again where {quoted(name)} changes. Pass "
                f"`long={f'{name},{self._schema.names[0]}'!r}` if it names sensors, or "
                f"`by={name!r}` if it names machines."
            )
        else:  # a label, such as a recipe's, or a sensor's first word
            self._roles[i], self._seen[i] = "sensor", set()

    def _starts_again(self, cells: pa.Array, times: pa.Array, earlier: set[str]) -> bool:
        """Whether the time turns back where the text first changes, as a second series' does."""
        is_same = to_integers(pc.equal(cells, cells[0])) > 0
        row = int(np.argmin(is_same)) if not earlier or cells[0].as_py() in earlier else 0
        times = pa.concat_arrays([*self._span, times[: row + 1]])
        times = times.take(from_numpy(np.array([0, max(len(times) - 2, 0), len(times) - 1])))
        spelt = (Clock(order=order).read(times) for order in ("dmy", "mdy"))
        steps = [np.diff(found.astype(float)) for found in spelt if NO_TIME not in found]
        return bool(steps) and all(before * after < 0 for before, after in steps)


def _has_digits(texts: pa.Array) -> bool:
    """A look at the bytes is many times as quick as one at the cells."""
    _, offsets, data = texts.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return bool((np.frombuffer(data or b"", np.uint8)[start:stop] - ord("0") < 10).any())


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
