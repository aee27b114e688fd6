"""The cells of channels as numbers, by row or by column, with the same result."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import text_scalar
from eigenstream.io.context import Context
from eigenstream.io.options import InputError
from eigenstream.io.read_report import quoted
from eigenstream.io.schema.cells import (
    PLAIN,
    SWITCH_WORDS,
    TRUTHS,
    Cell,
    find_decimal_mark,
    is_plain,
    readings,
)
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.layout import Row

_NUMERIC = {float, int, type(None)}


class DecimalMarkError(InputError):
    """A number's value depends on a decimal mark that is not known, or not the table's."""


class Numbers:
    """Reads one pass. Text becomes a gap, and is counted."""

    def __init__(self, context: Context, schema: Schema) -> None:
        self._context, self._schema, self.decimal = context, schema, schema.decimal
        #: Whether a number with the other decimal mark is an error, and not a gap.
        self._is_strict = not (context.live or context.options.decimal)

    def rows(self, rows: Sequence[Row]) -> np.ndarray:
        """The values of rows that hold a cell for each channel."""
        context, names = self._context, self._schema.names
        values, spelt = np.empty((len(rows), len(names))), []
        for i, row in enumerate(rows):
            try:
                if _NUMERIC.issuperset(map(type, row.cells)):
                    values[i] = row.cells
                else:
                    spelt.append(i)
            except OverflowError:  # a whole number of hundreds of digits
                spelt.append(i)
        self.decimal = self.decimal or find_decimal_mark(c for i in spelt for c in rows[i].cells)
        texts: Counter[str] = Counter()
        for i in spelt:
            numbers = values[i]
            for channel, cell in enumerate(rows[i].cells):
                try:
                    numbers[channel] = self._cell(cell, channel, texts)
                except DecimalMarkError as error:
                    if not (
                        context.live and (context.account.rows or context.options.resume_state)
                    ):
                        place = f"line {rows[i].line:,}, column {quoted(names[channel])}"
                        raise InputError(f"{context.name}, {place}: {error}") from None
                    numbers[channel] = np.nan  # one message must not end a live run
                    texts[cell] += 1
        context.account.add_texts(texts)
        return values

    def column(self, cells: pa.Array, channel: int, texts: Counter[str]) -> pa.Array:
        """The values of a column of strings, on any thread. Only odd cells pass through Python."""
        trimmed = plain = pc.ascii_trim_whitespace(cells)
        if self.decimal == ",":
            # Spoil the cells that have a point, which separates thousands here.
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
        try:
            return plain.cast(pa.float64())
        except pa.ArrowInvalid:
            fits = pc.match_substring_regex(plain, f"^{PLAIN}$")
        unusual, counts = pc.value_counts(trimmed.filter(pc.invert(fits))).flatten()
        pairs = zip(unusual.to_pylist(), counts.to_pylist(), strict=True)
        known = np.array([self._cell(text, channel, texts, count) for text, count in pairs])
        table = pa.Array.from_buffers(pa.float64(), len(known), [None, pa.py_buffer(known)])
        values = pc.if_else(fits, plain, text_scalar("0")).cast(pa.float64())
        return pc.if_else(fits, values, table.take(pc.index_in(trimmed, unusual)))

    def _cell(self, cell: Cell, channel: int, texts: Counter[str], count: int = 1) -> float:
        if type(cell) is float:
            return cell
        text, decimal = "" if cell is None else str(cell).strip(), self.decimal
        if decimal != "," and is_plain(text):
            return float(text)
        values, mark = readings(text), decimal or "."
        if decimal is None and "," in text and values:
            raise DecimalMarkError(
                f"{quoted(text)} may have a decimal comma or a thousands separator. "
                "Say which with `decimal=','` or `decimal='.'`."
            )
        if mark in values:
            return values[mark]
        if values and self._is_strict:
            raise DecimalMarkError(
                f"{quoted(text)} does not have the decimal mark {mark!r} of the other numbers. "
                f"Correct it, or pass `decimal={mark!r}` to count such cells as gaps."
            )
        if text.lower() in (SWITCH_WORDS if channel in self._schema.switches else TRUTHS):
            return SWITCH_WORDS[text.lower()]
        if text and text.lower() != "nan":
            texts[text] += count
        return math.nan
