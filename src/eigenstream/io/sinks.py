"""Per-row results, as CSV, JSON Lines or Parquet."""

import csv
import gzip
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.atomic import replacing
from eigenstream.io.appending import Appender, whole_length
from eigenstream.io.arrow import from_numpy, from_texts, text_scalar
from eigenstream.io.opening import OTHER_FORMATS
from eigenstream.io.options import MAX_LINE_BYTES, InputError
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.readers.lines import COMPRESSIONS, READ_ERRORS, format_suffix

Location = str | os.PathLike[str]

_FORMULA = r"^\s*[=@\t\r]|^\s*[-+].*[^-+0-9.,:eE ]|^\s*[-+].*[0-9 ][-+]"
_ROW_GROUP_BYTES = 16 << 20


def check_output(path: Location, inputs: Iterable[Location] = ()) -> None:
    """Refuse, before any work is done, a path that is an input or cannot be written."""
    if os.fspath(path) == "-":
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise InputError(f"{path} cannot be written: its folder does not exist. Create it first.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"{path} may not be written by this user. Choose another place.")
    if target.is_file() and any(_is_same_file(target, source) for source in inputs):
        raise InputError(f"{path} is also the input, which would be lost. Choose another name.")


def _is_same_file(target: Path, source: Location) -> bool:
    try:
        found = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
    except (OSError, ValueError):  # a URL, or no standard input
        return False
    return os.path.samestat(target.stat(), found)


class _Target(NamedTuple):
    file: Any
    live: bool
    after_block: Callable[[], None]
    compression: Any
    #: The first line of a file that is being continued.
    first_line: bytes | None

    def write(self, data: bytes) -> None:
        # Each block is compressed on its own, so that the file is whole after every one.
        if self.compression is gzip:
            data = gzip.compress(data, compresslevel=1)  # digits gain little from more effort
        elif self.compression:
            data = self.compression.compress(data)
        self.file.write(data)


class Sink:
    """Takes results block by block. Get one from `open_sink`."""

    def __init__(self, target: "_Target", names: Sequence[str], time_name: str | None) -> None:
        self._target, self._names, self._time_name = target, list(names), time_name
        if time_name in self._names:
            self._time_name = f"{time_name}_time"
        self._started = False

    def write(
        self, columns: np.ndarray | Sequence[np.ndarray], times: pa.Array | None = None
    ) -> None:
        """Add rows: a matrix of shape (n_rows, n_names), or an array for each name."""
        arrays = columns.T if isinstance(columns, np.ndarray) else columns
        fields = []
        for name, values in zip(self._names, arrays, strict=True):
            if isinstance(values, pa.Array):
                fields.append((name, values))
            elif np.iscomplexobj(values := np.asarray(values)):
                fields.append((f"{name}_real", from_numpy(values.real)))
                fields.append((f"{name}_imag", from_numpy(values.imag)))
            else:
                fields.append((name, from_numpy(values)))
        rows = len(fields[0][1])
        if not rows:
            return
        if self._time_name is not None:
            times = pa.nulls(rows, pa.string()) if times is None else times
            fields.insert(0, (self._time_name, times))
        self._add(pa.RecordBatch.from_arrays([a for _, a in fields], [n for n, _ in fields]))
        self._started = True
        self._target.after_block()

    def check_heading(self) -> None:
        """Refuse now, and not at the first rows, to continue a table that has other columns."""
        if self._target.first_line is not None:
            self._add_names()

    def finish(self) -> None:
        """Complete the file, which has its names even if it has no rows."""
        if not self._target.live:
            self._add_names()

    def _add_names(self) -> None:
        if not self._started:
            names = [*filter(None, [self._time_name]), *self._names]
            self._add(pa.RecordBatch.from_arrays([from_numpy(np.empty(0))] * len(names), names))

    def _add(self, batch: pa.RecordBatch) -> None:
        raise NotImplementedError

    def _check_names(self, earlier: list[str], names: list[str]) -> None:
        if earlier != names:
            raise InputError(
                f"{self._target.file.name} has the columns {listed(map(quoted, earlier))}, so "
                "these results cannot be added to it. Choose another output file."
            )

    def _write_lines(self, parts: list[pa.Array | pa.Scalar], separator: str, gap: str) -> None:
        lines = pc.binary_join_element_wise(
            *parts, text_scalar(separator), null_handling="replace", null_replacement=gap
        )
        lines = pc.binary_join_element_wise(lines, text_scalar(""), text_scalar("\n"))
        _, offsets, text = lines.buffers()
        if len(lines):
            self._target.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])


def _is_plain(column: pa.Array) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def csv_cells(column: pa.Array) -> pa.Array:
    """A column as the text of its cells, quoted and safe for a spreadsheet."""
    texts = column.cast(pa.string())
    if _is_plain(column):
        return texts
    # An apostrophe keeps a spreadsheet from running text as a formula. Quotes keep one that
    # splits at semicolons or tabs from finding a formula further on.
    if pc.any(pc.match_substring_regex(texts, r'^\s*[-+=@]|[",;\t\r\n]')).as_py():
        marked = pc.utf8_replace_slice(texts, 0, 0, "'")
        texts = pc.if_else(pc.match_substring_regex(texts, "(?s)" + _FORMULA), marked, texts)
        texts = pc.replace_substring_regex(texts, r"([;\t\r\n]\s*)([-+=@])", r"\1'\2")
        texts = pc.replace_substring(texts, '"', '""')
        texts = pc.replace_substring_regex(texts, r'(?s)^.*[",;\t\r\n].*$', r'"\0"')
    return texts


class _CsvSink(Sink):
    separator = ","

    def _add(self, batch: pa.RecordBatch) -> None:
        if not self._started:
            names = csv_cells(from_texts(batch.schema.names)).to_pylist()
            header = self.separator.join(names) + "\n"
            if self._target.first_line is None:
                self._target.write(header.encode())
            else:
                earlier = self._target.first_line.decode("utf-8-sig", "replace")
                self._check_names(self._split(earlier), self._split(header))
        self._write_lines(list(map(csv_cells, batch.columns)), self.separator, "")

    def _split(self, line: str) -> list[str]:
        return next(csv.reader(io.StringIO(line, newline=None), delimiter=self.separator), [])


class _TsvSink(_CsvSink):
    separator = "\t"


class _JsonLinesSink(Sink):
    def _add(self, batch: pa.RecordBatch) -> None:
        if not self._started and self._target.first_line is not None:
            try:
                earlier = list(json.loads(self._target.first_line))
            except (ValueError, TypeError):
                earlier = [self._target.first_line.decode(errors="replace")]
            self._check_names(earlier, batch.schema.names)
        parts: list[pa.Array | pa.Scalar] = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            texts = column.cast(pa.string())
            if not _is_plain(column):
                texts = _json_strings(texts)
            parts += [text_scalar(f"{', ' if parts else '{'}{json.dumps(name)}: "), texts]
        self._write_lines([*parts, text_scalar("}")], "", "null")


def _json_strings(texts: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(texts, r'["\\\x00-\x1f]')).as_py():
        return from_texts([json.dumps(text) for text in texts.to_pylist()])
    return pc.binary_join_element_wise(text_scalar('"'), texts, text_scalar('"'), text_scalar(""))


class _ParquetSink(Sink):
    def __init__(self, target: _Target, names: Sequence[str], time_name: str | None) -> None:
        super().__init__(target, names, time_name)
        self._writer: pa.parquet.ParquetWriter | None = None
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0

    def _add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._bytes += batch.nbytes + 500 * batch.num_columns  # small batches are mostly overhead
        if self._bytes >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def _write_row_group(self) -> None:
        from pyarrow.parquet import ParquetWriter

        table = pa.Table.from_batches(self._batches)
        self._writer = self._writer or ParquetWriter(
            self._target.file, table.schema, use_dictionary=False
        )
        self._writer.write_table(table)
        self._batches, self._bytes = [], 0

    def finish(self) -> None:
        self._add_names()  # even an empty Parquet file needs its schema
        if self._batches:
            self._write_row_group()
        if self._writer:
            self._writer.close()


_FORMATS = {
    ".parquet": _ParquetSink,
    ".pq": _ParquetSink,
    ".jsonl": _JsonLinesSink,
    ".ndjson": _JsonLinesSink,
    ".tsv": _TsvSink,
}
_UNWRITTEN = OTHER_FORMATS | {
    *(".xlsx", ".xlsm", ".npy", ".wav", ".flac", ".json", ".zst"),
    *(".html", ".png", ".svg", ".pdf"),
}


def plain(value: Any) -> Any:
    """Turn arrays into lists, complex numbers into pairs, and NaN and infinity into None."""
    if hasattr(value, "tolist"):
        if value.dtype.kind == "f" and (abs(value) < math.inf).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, complex):
        return [plain(value.real), plain(value.imag)]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def table_heading(path: Path) -> str:
    """The start of a table, which holds its columns' names; empty if it is not what it seems."""
    try:
        if _FORMATS.get(format_suffix(path)) is _ParquetSink:
            from pyarrow.parquet import read_schema

            return ",".join(read_schema(path).names)
        with COMPRESSIONS.get(path.suffix.lower(), io).open(path, "rb") as file:
            return str(file.readline(MAX_LINE_BYTES), errors="replace")
    except (*READ_ERRORS, pa.ArrowException):
        return ""


def check_table_format(path: Location) -> None:
    """Refuse, before any work is done, a suffix that promises a format that is not written."""
    target = Path(path)
    suffix = format_suffix(target)
    is_packed_twice = _FORMATS.get(suffix) is _ParquetSink and target.suffix.lower() != suffix
    if suffix in _UNWRITTEN or is_packed_twice:
        raise InputError(
            f"{path}: results are not written in this format. Use .csv, .jsonl or .parquet."
        )


@contextmanager
def open_sink(
    path: Location,
    names: Sequence[str],
    time_name: str | None = None,
    inputs: Iterable[Location] = (),
    live: bool = False,
    append: bool = False,
) -> Iterator[Sink]:
    """Write per-row results in the format that the suffix names, or as CSV; "-" is standard output.

    The file takes the place of an earlier one only when it is complete. With ``live`` it is
    written in place and flushed after each block, and ``append`` continues an earlier one that
    has the same columns. A path that is one of ``inputs`` is refused.
    """
    check_output(path, inputs)
    check_table_format(path)
    target = Path(path)
    continues = append and target.is_file() and target.stat().st_size > 0
    if continues and not can_grow(target):
        raise InputError(f"{path} exists and cannot be added to. Use .csv, .jsonl or a new name.")
    with ExitStack() as stack:
        file: Any
        if os.fspath(path) == "-":
            sys.stdout.flush()
            file = sys.stdout.buffer
            stack.callback(file.flush)
        elif live or continues:
            file = stack.enter_context(
                open_to_continue(target) if continues else Appender(target, 0)
            )
        else:
            file = stack.enter_context(replacing(path))
        sink = make_sink(target, file, names, time_name, live, after_block=file.flush)
        stack.callback(sink.finish)  # also after an error, so that a live file stays readable
        yield sink


def make_sink(
    path: Path,
    file: Any,
    names: Sequence[str],
    time_name: str | None,
    live: bool,
    after_block: Callable[[], None],
) -> Sink:
    """A sink that writes to ``file`` in the format of ``path``, after any rows that it has."""
    compression, first_line = COMPRESSIONS.get(path.suffix.lower()), None
    if isinstance(file, Appender) and file.size:
        with (compression or io).open(path, "rb") as earlier:
            first_line = earlier.readline(MAX_LINE_BYTES)
    kind = _FORMATS.get(format_suffix(path), _CsvSink)
    return kind(_Target(file, live, after_block, compression, first_line), names, time_name)


def can_grow(path: Path) -> bool:
    """Whether rows can be added to a finished table of this format."""
    return _FORMATS.get(format_suffix(path)) is not _ParquetSink


def open_to_continue(path: Path) -> Appender:
    """Open a table of unknown past, without cutting anything from it."""
    size = path.stat().st_size
    is_torn = whole_length(path, 0) < size
    if is_torn and path.suffix.lower() in COMPRESSIONS:
        raise InputError(f"{path} is damaged, so it cannot be added to. Choose another name.")
    file = Appender(path, size)
    file.write(b"\n" * is_torn)
    return file
