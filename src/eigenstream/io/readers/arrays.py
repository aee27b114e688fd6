"""Files that hold nothing but numbers: NumPy arrays and recordings."""

import os
import re
from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np

from eigenstream.extras import require
from eigenstream.io.arrow import from_numpy
from eigenstream.io.options import MAX_NPY_COLUMNS, InputError, check_width
from eigenstream.io.read_report import counted
from eigenstream.io.schema.guess import Schema, guess
from eigenstream.io.schema.head import Column
from eigenstream.io.source import BLOCK_VALUES, Block, Piece, Source

#: Programs that record to a pipe cannot know the size, and declare about 2 or 4 GiB.
_UNKNOWN_SIZE = 0x7FFF_0000
_PRECISIONS = {"f": np.float32, "F": np.complex64, "D": np.complex128, "G": np.complex128}


def open_npy(path: str | PathLike[str]) -> np.ndarray:
    """Map an NPY file of numbers, read-only, with shape (n_rows, n_columns)."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise InputError(
            f"{path} is not a whole NPY file of numbers ({error}). Write it with numpy.save."
        ) from None
    if array.dtype.kind not in "biufc" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save numbers with a row for "
            "each sample and a column for each sensor."
        )
    if extra := os.path.getsize(path) - array.offset - array.nbytes:
        raise InputError(
            f"{path} has {counted(extra, 'byte')} after its first array, as when numpy.save is "
            "called again on an open file. Join the arrays, and save them as one."
        )
    return array.reshape(len(array), -1)


def _schema_of(source: Source, names: list[str]) -> Schema:
    """Every column is a channel unless the user says otherwise, so a million need no look."""
    options = source.options
    has_wishes = any([options.columns, options.exclude, options.time, options.by, options.long])
    if has_wishes or len(options.expected or names) != len(names):
        return guess(source.name, [Column(name, named=False) for name in names], options, False)
    return Schema(
        names, range(len(names)), list(options.expected or names), None, {}, {}, named=False
    )


class NpySource(Source):
    """An NPY file, or only its columns from ``column_range[0]`` up to ``column_range[1]``."""

    _has_markers = False

    def __init__(
        self,
        path: str | PathLike[str],
        *context: Any,
        column_range: tuple[int, int] | None = None,
        **named_context: Any,
    ) -> None:
        self._range = column_range
        super().__init__(path, *context, **named_context)

    def _open(self) -> None:
        self._length, width = open_npy(self.name).shape
        start, stop = self._range or (0, width)
        if not 0 <= start < stop <= width:
            raise InputError(
                f"{self.name} has {counted(width, 'column')}, so no columns {start} to {stop}. "
                "Choose a range within them."
            )
        check_width(self.name, stop - start, MAX_NPY_COLUMNS)
        self._span = slice(start, stop)
        self._step = max(2 * BLOCK_VALUES // width, 1)
        self._adopt(_schema_of(self, list(map(str, range(start + 1, stop + 1)))))

    def _pieces(self) -> Iterator[Piece]:
        chosen = self._schema.channels
        channels = slice(None) if isinstance(chosen, range) else np.array(chosen)
        for start in range(0, self._length, self._step):
            # Pages count as resident while they are mapped, so each block has its own map.
            rows = np.asarray(open_npy(self.name)[start : start + self._step, self._span])
            precision = _PRECISIONS.get(rows.dtype.char, np.float64)
            others = [from_numpy(rows[:, i].real.astype(np.float64)) for i in self._schema.labels]
            yield Piece(
                rows[:, channels].astype(precision), others, (start + len(rows)) / self._length
            )


class AudioSource(Source):
    """A recording, scaled to ±1, with the seconds since its start as the time."""

    _has_markers = False

    def _open(self) -> None:
        soundfile = require("soundfile", "audio")
        self._errors = soundfile.SoundFileError
        try:
            self._file = self._context.resources.enter_context(soundfile.SoundFile(self.name))
        except self._errors as error:
            raise self._unreadable(error) from None
        if not self._file.frames:
            raise self._unreadable("it has no samples")
        if self.options.by:
            raise InputError(f"{self.name} is a recording, and has no column for `by`.")
        # libsndfile reads what there is of a cut-off file, and only logs the difference.
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", self._file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
            raise InputError(
                f"{self.name} is cut off: it has {int(sizes[2]):,} of its {int(sizes[1]):,} bytes "
                "of sound. Copy it again, or export what is left of it as a new WAV file."
            )
        self.sample_rate = self._file.samplerate
        self._adopt(_schema_of(self, [str(i + 1) for i in range(self._file.channels)]))
        self.time_name = "seconds"

    def _unreadable(self, cause: object) -> InputError:
        return InputError(f"{self.name} is not a readable recording ({cause}). Export it as WAV.")

    def _blocks(self) -> Iterator[Block]:
        start, step = 0, max(BLOCK_VALUES // self._file.channels, 1)
        try:
            self._file.seek(0)
            while len(rows := self._file.read(step, always_2d=True)):
                seconds = np.arange(start, start + len(rows)) / self._file.samplerate
                start += len(rows)
                self.progress = start / self._file.frames
                yield Block(rows.take(self._schema.channels, axis=1), from_numpy(seconds))
        except self._errors as error:
            raise self._unreadable(error) from None
