"""A maintenance log: the periods in which rows are not to be learnt, or not even judged."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, from_texts, text_scalar, to_integers
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.pivot.times import DAY, NO_TIME, SECOND, Clock
from eigenstream.io.read_report import quoted
from eigenstream.kernels.monitor_rows import FAULT, IGNORE

#: The kind of a row in no period. Where periods overlap, the greater kind holds.
NORMAL = 0
KINDS = {"fault": FAULT, "ignore": IGNORE}
MAX_BYTES = 20_000_000

_WORKBOOKS = (".xlsx", ".xlsm")
_NO_END = 8 * 10**18
#: A number below this is a count, and one above it a Unix time.
_COUNTS = 10**8 * SECOND
_TIME_OF_DAY = r"\d\d?:\d\d(?:[:.,]\d+)* ?(?:[AaPp][Mm])?"
_ZONED = rf"({_TIME_OF_DAY}) ?(?:[-+]\d|Z|\(?[A-Z]{{3}}).*$"
_HEADINGS = {
    "start": r"(start(ed)?|begin|from) ?(date|time|date ?time|at)?",
    "end": r"(end(ed)?|finish|stop|to|until) ?(date|time|date ?time|at)?",
    "kind": "kind",
    "key": r"(key|machine|asset|equipment|device|unit) ?(id|name)?",
    "date": "date|day",
}


class Period(NamedTuple):
    """A line of the log, with its times as they were written. Without an end it still lasts."""

    line: int
    start: str
    end: str
    kind: int
    #: The machine, or "" for all of them.
    key: str


class Periods:
    """The periods in a CSV file or a workbook, for the rows of a source read with ``reading``.

    Times without a zone are compared with the source's as those are written. An end is included,
    and one without a time of day stands for its whole day. Any ``kept`` from an earlier reading
    stand in for the file's.

    Raises
    ------
    InputError
        Here, naming the line, or when the source's times turn out to be of another sort.
    """

    def __init__(
        self, path: str | PathLike[str], reading: ReadOptions, kept: list[Period] | None = None
    ) -> None:
        self.name, self._order = str(path), str(reading.dates or "")
        lines = list(_table(Path(path), reading)) if kept is None else []
        self.periods = kept or [self._period(line, cells) for line, cells, _ in lines]
        if not reading.by and (keyed := next((own for own in self.periods if own.key), None)):
            raise self._refusal(
                keyed.line,
                f"it is for the machine {quoted(keyed.key)}, but the data name none. Add `by`, or "
                "keep only this machine's lines and empty their key",
            )
        #: The cells of a log that has no column of keys, with their lines.
        self._unkeyed = {cell: line for line, _, others in lines for cell in others}
        #: The seconds by which a row may follow a period and still be in it, as a window does.
        self.reach = 0.0
        texts = [text for period in self.periods for text in (period.start, period.end)]
        clock = Clock(order=self._order)
        clock.settle_scattered(from_texts(texts), self.name)
        times = clock.read(from_texts(texts)) if texts else np.empty(0, np.int64)
        self._has_zones = any(re.search(_ZONED, text) for text in texts)
        #: Whether it has dates without a zone.
        self.is_local = bool(texts) and clock.is_local
        self._has_dates = bool((times > _COUNTS).any())
        self._spans = np.empty((len(self.periods), 2), np.int64)
        for index, period in enumerate(self.periods):
            start, end = times[2 * index :][:2].tolist()
            self._spans[index] = self._span(period, start, end, bool(clock.unit))

    def kinds(
        self, times: pa.Array | None, keys: pa.Array | None = None, later: float = 0
    ) -> np.ndarray:
        """`NORMAL`, `FAULT` or `IGNORE` for each row of a block, or for some seconds ``later``."""
        kinds = np.full(0 if times is None else len(times), NORMAL, np.uint8)
        for period, rows in self.find(times, keys, later):
            kinds[rows] = np.maximum(kinds[rows], period.kind)
        return kinds

    def find(
        self, times: pa.Array | None, keys: pa.Array | None = None, later: float = 0
    ) -> Iterator[tuple[Period, np.ndarray]]:
        """Each period that holds some rows of a block, with their numbers in order of time."""
        if times is None:
            raise InputError(
                f"{self.name} gives times, but the data have none. Name their column with `time`."
            )
        if keys is not None and self._unkeyed:
            for key in self._unkeyed.keys() & set(keys.unique().to_pylist()):
                raise self._refusal(
                    self._unkeyed[key],
                    f"{quoted(key)} is a machine, but no column is called key. Rename its column, "
                    "or add an empty one of that name if each period is for every machine",
                )
        if not (len(times) and self.periods):
            return
        moments = self._moments(times) + round(later * SECOND)
        order = np.argsort(moments, kind="stable")
        firsts = np.searchsorted(moments, self._spans[:, 0], "left", order)
        stops = np.searchsorted(
            moments, self._spans[:, 1] + round(self.reach * SECOND), "right", order
        )
        for index in np.flatnonzero(firsts < stops).tolist():
            period, rows = self.periods[index], order[firsts[index] : stops[index]]
            if period.key:
                if keys is None:  # a fleet's baseline may be of no machine
                    continue
                is_own = pc.equal(keys.take(from_numpy(rows)), text_scalar(period.key))
                rows = rows[to_integers(is_own) > 0]
            if len(rows):
                yield period, rows

    def _moments(self, times: pa.Array) -> np.ndarray:
        """The source's times, on the log's scale."""
        clock, example = Clock(order=self._order), times[0]
        clock.settle([times], "The data's times")
        self._order = clock.order
        if not self._has_zones and pa.types.is_timestamp(times.type):
            times = pc.local_timestamp(times) if times.type.tz else times
        elif not self._has_zones:
            times = pc.replace_substring_regex(as_texts(times), _ZONED, r"\1")
        moments = clock.read(times)
        latest = moments.max()
        is_unlike = (latest > _COUNTS) != self._has_dates or (self._has_zones and clock.is_local)
        if latest != NO_TIME and is_unlike:
            raise self._refusal(
                self.periods[0].line,
                f"{quoted(self.periods[0].start)} cannot be compared with the data's times, such "
                f"as {quoted(example)}. Write it as they are written",
            )
        return moments

    def _period(self, line: int, cells: dict[str, str]) -> Period:
        start, end = (
            f"{cells['date']} {text}".strip() if re.fullmatch(_TIME_OF_DAY, text) else text
            for text in (" ".join(cells[edge].split()) for edge in ("start", "end"))
        )
        if (kind := KINDS.get(cells["kind"].lower())) is None:
            raise self._refusal(
                line,
                f"its kind is {quoted(cells['kind'])}. Write ignore (neither judged nor learnt) or "
                "fault (judged, never learnt)",
            )
        # A CSV that was written for a spreadsheet has an apostrophe before any formula's sign.
        return Period(line, start, end, kind, re.sub(r"(^|;\s*)'(?=[-+=@])", r"\1", cells["key"]))

    def _span(self, period: Period, start: int, end: int, are_numbers: bool) -> tuple[int, int]:
        for text, time in [(period.start, start), (period.end, end)][: 2 if period.end else 1]:
            is_unlike = (time > _COUNTS) != self._has_dates
            if time == NO_TIME or is_unlike or self._has_zones != bool(re.search(_ZONED, text)):
                example = "2024-01-31 14:30" + "+01:00" * self._has_zones
                raise self._refusal(
                    period.line,
                    f"{quoted(text)} is not a time like the others. Write it as the data's times "
                    f"are, or like {example}",
                )
        if not period.end:
            return start, _NO_END
        if not are_numbers and ":" not in period.end and end % DAY == 0:
            if ":" in period.start and Path(self.name).suffix.lower() in _WORKBOOKS:
                raise self._refusal(
                    period.line,
                    f"in a workbook, {period.end} may be that day's midnight or all of it. End a "
                    "day at 23:59",
                )
            end += DAY - 1
        if end < start:
            raise self._refusal(
                period.line, f"it ends at {period.end}, before its start at {period.start}. Mend it"
            )
        return start, end

    def _refusal(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line:,}: {problem}.")


def _table(path: Path, reading: ReadOptions) -> Iterator[tuple[int, dict[str, str], list[str]]]:
    """Each line below the header, with its cell under each of the `_HEADINGS`.

    Where no column holds keys, its other cells come too.
    """
    columns: dict[str, list[int]] = {}
    for rows in _readings_of(path, reading.encoding):
        for line, cells in rows:
            cells = [cell.strip("\ufeff").strip() for cell in cells]
            if header := _header(cells, reading.by):
                columns = header
            elif columns and not _is_comment(cells, columns):
                cells += [""] * max(max(places, default=0) + 1 for places in columns.values())
                row = {
                    name: " ".join(cells[i] for i in places).strip()
                    for name, places in columns.items()
                }
                if row["start"] or row["end"] or row["kind"]:
                    used = {i for places in columns.values() for i in places}
                    others = [cell for i, cell in enumerate(cells) if cell and i not in used]
                    yield line, row, [] if columns["key"] else others
        if columns:
            return
    raise InputError(
        f"{path} has no line that names the columns start, end and kind. Add one, and save the "
        f"file as xlsx, or as CSV in {reading.encoding}."
    )


def _is_comment(cells: list[str], columns: dict[str, list[int]]) -> bool:
    """Whether a line starts with #, and not as the number of a machine or a work order, like #3."""
    first, text = next(((i, cell) for i, cell in enumerate(cells) if cell), (0, ""))
    is_time = first in columns["start"] + columns["end"] + columns["date"]
    return text.startswith("#") and (is_time or not text[1:2].isdecimal())


def _header(cells: list[str], by: str | None) -> dict[str, list[int]] | None:
    """The columns under each heading, if this line is a header. A date and a time may be two."""
    names = list(map(_words, cells))
    if "kind" not in names:
        return None
    columns = {
        heading: [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]
        for heading, pattern in _HEADINGS.items()
    }
    named = [i for i, name in enumerate(names) if name in ("key", _words(by or "key"))]
    columns["key"] = (named or columns["key"])[:1]
    return columns if columns["start"] and columns["end"] else None


def _words(heading: str) -> str:
    return re.sub(r"\(.*\)|[\W_]+", " ", heading.lower()).strip()


def _readings_of(path: Path, encoding: str) -> Iterator[list[tuple[int, list[str]]]]:
    """The numbered lines of each sheet of a workbook, or of a text under each separator."""
    from python_calamine import CalamineError, CalamineWorkbook

    from eigenstream.io.readers.workbook import check_size

    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB. Delete its old lines.")
        if path.suffix.lower() in _WORKBOOKS:
            check_size(str(path))
            with CalamineWorkbook.from_path(path) as book:
                for name in book.sheet_names:
                    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                    texts = ([str(cell).removesuffix(".0") for cell in row] for row in rows)
                    yield list(enumerate(texts, 1))
            return
        lines = path.read_text(encoding, errors="replace").splitlines(keepends=True)
        for separator in ",;\t|":
            if any("kind" in line.lower() and separator in line for line in lines[:50]):
                reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
                yield [(reader.line_num, cells) for cells in reader]
    except (OSError, CalamineError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}. Check it, and save it again.") from None
