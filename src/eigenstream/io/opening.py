"""From a path or a URL to its source."""

import os
import re
from functools import partial
from pathlib import Path
from threading import Event

from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.readers.base import TableSource
from eigenstream.io.readers.lines import Lines, format_suffix
from eigenstream.io.readers.payloads import labelled_parser, parse_records
from eigenstream.io.source import Notify, Source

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
    options, stop = options or ReadOptions(), stop or Event()
    source = _open(name, options, notify, stop)
    if not source.long:
        for option in ("every", "stale", "long"):
            if getattr(options, option):
                source.close()
                raise WideTableError(
                    f"{source.name} was read with a column for each sensor, so `{option}` does "
                    "not apply. If a table has a reading on each row, name its columns with `long`."
                )
        return source

    from eigenstream.io.pivot.file import PivotedFile
    from eigenstream.io.pivot.stream import PivotedStream

    return (PivotedStream if source.live else PivotedFile)(source)


def _open(name: str, options: ReadOptions, notify: Notify | None, stop: Event) -> Source:
    context = (options, notify, stop)
    # Each format imports its own libraries, so that a run pays only for the one that it reads.
    if "://" in name:
        from eigenstream.io.mqtt.topics import MqttSource

        return MqttSource(name, *context)
    if name != "-":
        _check_readable(Path(name))
    suffix = Path(name).suffix.lower()
    if suffix in (".npy", ".wav", ".flac"):
        from eigenstream.io.readers.arrays import AudioSource, NpySource

        return (NpySource if suffix == ".npy" else AudioSource)(name, *context)
    if suffix in (".parquet", ".pq"):
        from eigenstream.io.readers.parquet import ParquetReader

        return TableSource(ParquetReader, name, *context)
    if suffix in (".xlsx", ".xlsm"):
        from eigenstream.io.readers.workbook import WorkbookReader

        return TableSource(WorkbookReader, name, *context)

    lines = Lines(name, options.encoding, stop)
    start = next((chunk.text for chunk in lines.head() if chunk.text.strip()), b"")
    is_json = format_suffix(Path(name)) in (".jsonl", ".ndjson") or _JSON.match(start)
    if parse := parse_records if is_json else labelled_parser(start):
        from eigenstream.io.readers.json_lines import RecordReader

        return TableSource(
            partial(RecordReader, lines, parse), lines.name, *context, live=lines.live
        )

    from eigenstream.io.readers.delimited import DelimitedReader

    return TableSource(partial(DelimitedReader, lines), lines.name, *context, live=lines.live)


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
