"""The tables that a run writes: which files they may replace, and keeping step with the model."""

import os
import re
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from eigenstream.io import Sink, Source, open_sink, table_heading
from eigenstream.io.appending import Appender, whole_length
from eigenstream.io.sinks import can_grow, make_sink, open_to_continue
from eigenstream.runtime.locations import is_live, is_topic
from eigenstream.runtime.options import RunOptions
from eigenstream.runtime.saving.checkpoint import Checkpoint
from eigenstream.runtime.saving.position import Ending

_SCORES = re.compile(r"residual_energy|alarm.{1,12}t2")
_CHECKED_BYTES = 4096


class Tables:
    """Refuses files that are in the way, and opens the others."""

    def __init__(
        self, options: RunOptions, location: str, checkpoint: Checkpoint, resources: ExitStack
    ) -> None:
        self._options, self._checkpoint, self._resources = options, checkpoint, resources
        self._live = is_live(location)
        self._may_come_again = is_topic(location) or not self._live
        self._earlier = list(checkpoint.position.tables or ())
        self._growing: list[Appender] = []
        #: Whether a table has been opened that the saved model does not know to be open.
        self.need_commit = False
        for option, path in options.outputs().items():
            if path is None or option == "model":
                continue
            if self._ending(draft := _hidden(path, "draft")) is not None:
                draft.replace(Path(path).resolve())  # a crash came between the save and this step
            if _has_content(Path(path)) and not options.overwrite:
                self._check(option, Path(path))

    def open_whole(self, path: str | Path, names: list[str], time_name: str | None) -> Sink:
        """A table that takes the place of an earlier one when the run is complete."""
        _hidden(path, "live").unlink(missing_ok=True)
        return self._resources.enter_context(open_sink(path, names, time_name))

    def open_growing(self, location: str | Path, names: list[str], source: Source) -> Sink:
        """A table that gains a row for each sample learnt. It is written by `flush`."""
        time_name = source.time_name
        if str(location) == "-":
            return self._resources.enter_context(open_sink("-", names, time_name, live=True))
        if not self._live and self._checkpoint.path is None:
            return self.open_whole(location, names, time_name)
        path = Path(location)
        file = self._resources.enter_context(self._open(path, source.sends_again))
        sink = make_sink(path, file, names, time_name, live=True, after_block=lambda: None)
        self._resources.callback(sink.finish)
        self._growing.append(file)
        self.need_commit |= file.is_regular and file.draft is None
        if self._live:  # before a row is taken that may not come again
            sink.check_heading()
            if file.is_regular:
                _hidden(path, "live").touch()
        elif not file.size:
            _hidden(path, "live").unlink(missing_ok=True)
        return sink

    def flush(self) -> None:
        for file in self._growing:
            file.flush()

    def publish(self) -> None:
        """The saved model knows the drafts, so they may take the place of what was there."""
        for file in self._growing:
            file.publish()

    def endings(self, is_last: bool = False) -> list[Ending]:
        """Put the tables on disk, and say where each ends."""
        endings = [replace(ending, is_open=False) for ending in self._earlier]
        for file in self._growing:
            if file.is_regular:
                file.sync()
                path, is_open = Path(file.name), self._may_come_again and not is_last
                places, checksum = self._places(path), _checksum(file.draft or path, file.size)
                endings = [other for other in endings if other.places != places]
                endings.append(Ending(places, file.size, checksum, is_open, bytes(file.unwritten)))
        return endings

    def _open(self, path: Path, rows_come_again: bool) -> Appender:
        if not self._live and self._checkpoint.resumed is None:
            # Until a new model is first saved, its run can fail and leave everything as it was.
            is_device = path.exists() and not path.is_file()
            return Appender(path, 0, None if is_device else _hidden(path, "draft"))
        continues, ending = self._options.resume, self._ending(path)
        is_named = any(self._is_at(other, path) for other in self._earlier) and path.exists()
        if continues and not can_grow(path) and (is_named or _has_content(path)):
            raise ValueError(f"{path} cannot be added to. Use .csv, .jsonl or a new name.")
        if ending is None:
            return open_to_continue(path) if continues and _has_content(path) else Appender(path, 0)
        self._earlier.remove(ending)
        is_cut = ending.is_open and rows_come_again
        if not is_cut and path.stat().st_size >= ending.size + len(ending.unwritten):
            return Appender(path, whole_length(path, ending.size))
        file = Appender(path, ending.size)
        file.write(ending.unwritten)
        file.flush()
        return file

    def _check(self, option: str, path: Path) -> None:
        """Only results that can be made again go unasked: a shell's pattern may name readings."""
        if self._ending(path) is not None:
            return
        resumed = self._checkpoint.resumed is not None
        if option == "filled" and not (resumed and self._checkpoint.position.tables is None):
            raise _in_the_way(option, path, "may hold readings")
        if option == "output" and not _SCORES.search(table_heading(path)):
            raise _in_the_way(option, path, "does not hold the scores of an earlier run")
        if self._live and not self._options.resume:
            cause = "a live source's rows do not come again, so only `resume=True` continues it"
            raise _in_the_way(option, path, cause)
        if not (self._live or resumed):
            check_not_live(path)

    def _ending(self, path: Path) -> Ending | None:
        """The checkpoint's record of a table: known by its bytes, or while empty by its place."""
        for ending in self._earlier if path.is_file() else ():
            is_known = ending.size or self._is_at(ending, path)
            if is_known and _checksum(path, ending.size) == ending.checksum:
                return ending
        return None

    def _is_at(self, ending: Ending, path: Path) -> bool:
        return not set(ending.places).isdisjoint(self._places(path))

    def _places(self, path: Path) -> list[int]:
        """Checksums of a path, as such and from the model's folder, which may have moved."""
        model = (self._checkpoint.path or path).resolve()
        place = path.resolve()
        relative = os.path.relpath(place, model.parent) if place.drive == model.drive else place
        return [zlib.crc32(os.fsencode(spelling)) for spelling in (place, relative)]


def _hidden(path: str | Path, role: str) -> Path:
    """A table's draft, or the empty file that marks it as a live run's."""
    path = Path(path).resolve()
    name = path.name if len(path.name) <= 60 else zlib.crc32(os.fsencode(path.name))
    return path.with_name(f".{name}.{role}")


def check_not_live(path: Path) -> None:
    if _has_content(path) and _hidden(path, "live").exists():
        raise _in_the_way("output", path, "holds a live run's scores, which cannot be made again")


def _in_the_way(option: str, path: Path, cause: str) -> ValueError:
    return ValueError(
        f"`{option}` {path} exists, and {cause}. Choose another name, or add `overwrite=True`."
    )


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _checksum(path: Path, size: int) -> int:
    """Of the bytes that lead up to ``size``; -1 if the file is shorter, or gone."""
    if not path.is_file() or path.stat().st_size < size:
        return -1
    with open(path, "rb") as file:
        start = file.seek(max(0, size - _CHECKED_BYTES))
        return zlib.crc32(file.read(size - start))
