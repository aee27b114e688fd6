"""Noticing that later rows belie what the head showed of a left-out column."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, to_integers
from eigenstream.io.pivot.times import NO_TIME, Clock
from eigenstream.io.read_report import quoted
from eigenstream.io.schema.cells import Kind, kind_of
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import MAX_STATES

#: Different cells of a block that are looked at. A few tell enough.
_MAX_CELLS = 20


class Watch:
    """Follows `Schema.watched` through one pass. Each column is reported once."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._roles = schema, dict(schema.watched)
        self._seen: dict[int, set[str]] = defaultdict(set)
        #: The first time and the latest, as text.
        self._span: list[pa.Array] = []

    def look(self, columns: list[pa.Array], times: pa.Array | None) -> dict[str, str]:
        """The role that these rows show a column to have, by its name."""
        found = {}
        for i, cells in zip(self._schema.watched, columns, strict=True):
            if (role := self._roles.get(i)) is None or not len(cells):
                continue
            cells = as_texts(cells)
            distinct = set(map(str.strip, cells.unique()[:_MAX_CELLS].to_pylist())) - {""}
            seen, is_shown = self._seen[i], False
            if role == "sensor":
                distinct = {text for text in distinct if kind_of(text) is Kind.NUMBER}
                is_shown = len(seen | distinct) > MAX_STATES
            elif len(seen | distinct) > 1:
                is_shown = role == "machine" or self._starts_again(
                    pc.ascii_trim_whitespace(cells), as_texts(times), seen
                )
                if not is_shown:  # a label, such as a recipe's, or a sensor's first word
                    self._roles[i], self._seen[i] = "sensor", set()
            seen |= distinct
            if is_shown:
                found[self._schema.fields[i]] = role
                del self._roles[i]
        if "tag" in self._roles.values() and times is not None and len(times):
            self._span = [*(self._span or [as_texts(times[:1])])[:1], as_texts(times[-1:])]
        return found

    def _starts_again(self, cells: pa.Array, times: pa.Array, earlier: set[str]) -> bool:
        """Whether the time turns back where the text first changes, as a second series' does."""
        is_same = to_integers(pc.equal(cells, cells[0])) > 0
        row = int(np.argmin(is_same)) if not earlier or cells[0].as_py() in earlier else 0
        times = pa.concat_arrays([*self._span, times[: row + 1]])
        times = times.take(from_numpy(np.array([0, max(len(times) - 2, 0), len(times) - 1])))
        spelt = (Clock(order=order).read(times) for order in ("dmy", "mdy"))
        steps = [np.diff(found.astype(float)) for found in spelt if NO_TIME not in found]
        return bool(steps) and all(before * after < 0 for before, after in steps)


def advice(name: str, role: str, schema: Schema) -> str:
    """What a column has proved to be, and the options that settle it."""
    if role == "tag":
        return (
            f"the time starts again where {quoted(name)} changes. Pass "
            f"`long={f'{name},{schema.names[0]}'!r}` if it names sensors, or `by={name!r}` if it "
            "names machines."
        )
    return (
        f"{quoted(name)} was left out as text, but has numbers further down. Name the channels, "
        f"and it among them, with `columns`, or pass `exclude={name!r}`."
    )
