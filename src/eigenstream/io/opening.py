"""From a path or a URL to its source."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from eigenstream.io.context import Context
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.readers.lines import Lines, format_suffix
from eigenstream.io.readers.payloads import labelled_parser, parse_records
from eigenstream.io.schema.guess import Schema, guess
from eigenstream.io.schema.head import Column
from eigenstream.io.source import Notify, Piece, Source

OTHER_FORMATS = {".xls", ".ods", ".npz", ".mat", ".h5", ".hdf5", ".zip", ".pkl", ".feather"}
# A record, as opposed to a header such as "[s],[V]" or "{id},flow".
_JSON = re.compile(rb'\s*(\{\s*("|\}|$)|\[\s*([-\d{\["]|null|$))')


class WideTableError(InputError):
    """An option for single readings was given for a source of whole samples."""


def open_source(
    location: str | os.PathLike[str],
    options: ReadOptions | None = None,
    notify: Notify | None = None,
    stop: Event | None = None,
) -> Source:
    """Open a file, standard input ("-") or an ``mqtt://`` or ``mqtts://`` topic.

    A live source is open once its first record has named the columns.

    Parameters
    ----------
    notify : callable, optional
        Takes a sentence about a live source that should not wait for the end.
    stop : threading.Event, optional
        Setting it ends the iteration, once all that was taken in has been yielded. While the
        source is being opened, it raises KeyboardInterrupt.

    Raises
    ------
    InputError
        Here or during iteration, naming the place, the cause and the remedy.
    """
    name = os.fspath(location)
    source = _kind_of_source(name)(name, options, notify, stop)
    if not source.long:
        for option in ("every", "stale", "long"):
            if getattr(source.options, option):
                source.close()
                raise WideTableError(
                    f"{source.name} was read with a column for each sensor, so `{option}` does "
                    "not apply. If a table has a reading on each row, name its columns with `long`."
                )
        return source

    from eigenstream.io.pivot.file import PivotedFile
    from eigenstream.io.pivot.stream import PivotedStream

    return (PivotedStream if source.live else PivotedFile)(source)


class Reader(Protocol):
    """One format. It shows its first rows, and leaves it to a schema to say what they are."""

    head: list[Column]

    def pieces(self, schema: Schema) -> Iterator[Piece]:
        """Read the input from its start."""


class TableSource(Source):
    """A file or a pipe: its format's `Reader`, and the `Schema` that its head shows."""

    def __init__(self, path: str, *context: Any) -> None:
        self._path, self.live = path, path == "-" or not os.path.isfile(path)
        super().__init__("standard input" if path == "-" else path, *context)

    def _open(self) -> None:
        self._reader = _open_reader(self._path, self._context)
        self._adopt(guess(self.name, self._reader.head, self.options, self.live))

    def _pieces(self) -> Iterator[Piece]:
        return self._reader.pieces(self._schema)


# Each format imports its own libraries, so that a run pays only for the one that it reads.


def _kind_of_source(name: str) -> type[Source]:
    if "://" in name:
        from eigenstream.io.mqtt.topics import MqttSource

        return MqttSource
    if name != "-":
        _check_readable(Path(name))
    if (suffix := Path(name).suffix.lower()) in (".npy", ".wav", ".flac"):
        from eigenstream.io.readers.arrays import AudioSource, NpySource

        return NpySource if suffix == ".npy" else AudioSource
    return TableSource


def _open_reader(path: str, context: Context) -> Reader:
    if (suffix := Path(path).suffix.lower()) in (".parquet", ".pq"):
        from eigenstream.io.readers.parquet import ParquetReader

        return ParquetReader(context)
    if suffix in (".xlsx", ".xlsm"):
        from eigenstream.io.readers.workbook import WorkbookReader

        return WorkbookReader(context)
    lines = Lines(path, context)
    is_json = format_suffix(Path(path)) in (".jsonl", ".ndjson") or _JSON.match(lines.start())
    if parse := parse_records if is_json else labelled_parser(lines.start()):
        from eigenstream.io.readers.json_lines import RecordReader

        return RecordReader(lines, parse, context)
    from eigenstream.io.readers.delimited import DelimitedReader

    return DelimitedReader(lines, context)


def _check_readable(path: Path) -> None:
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the path, or pass - for standard input.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} may not be read by this user. Check its permissions.")
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path}: {path.suffix} files are not read. "
            "Save the data as CSV, Parquet, NPY, xlsx, WAV or JSON Lines."
        )
