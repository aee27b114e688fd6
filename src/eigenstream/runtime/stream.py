"""A run's sources, as one stream of samples with its channels, windows, times and periods."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from eigenstream.io import InputError, ReadOptions, Source, open_source
from eigenstream.io.periods import Periods
from eigenstream.runtime.batch import Batch, batches_of
from eigenstream.runtime.locations import is_live
from eigenstream.runtime.options import Hooks, RunOptions
from eigenstream.runtime.outcome import StoppedError
from eigenstream.runtime.resume.learnt import Learnt, all_new
from eigenstream.runtime.saving.checkpoint import Checkpoint
from eigenstream.runtime.stopwatch import Stopwatch
from eigenstream.runtime.windowing import choose_windows, settle_rate
from eigenstream.windows import Windower

NARROW = 1000  # up to this many entries a sample, reading takes longer than learning


def open_or_stop(location: str, reading: ReadOptions, hooks: Hooks) -> Source:
    """Open a source, which may wait for its first record until the run is stopped."""
    try:
        return open_source(location, reading, hooks.notify, hooks.stop)
    except KeyboardInterrupt:
        if hooks.stop.is_set():
            raise StoppedError from None
        raise


def open_for_model(
    options: RunOptions,
    hooks: Hooks,
    checkpoint: Checkpoint,
    location: str,
    row_groups: Sequence[int] | None = None,
) -> Source:
    """Open a source with the model's channels."""
    reading = replace(
        options.reading,
        expected=checkpoint.position.columns,
        checkpoint=checkpoint.path,
        resume_state=checkpoint.position.source,
        row_groups=row_groups,
    )
    if (windower := checkpoint.position.windower) and windower.bands:
        # A knock that clips at 32767 is no lost reading, and as a gap it would go unseen.
        reading = replace(reading, na_values=reading.na_values or ())
    return open_or_stop(location, reading, hooks)


class Stream:
    """Reads the locations one after the other. Most of what it knows comes with `start`."""

    def __init__(
        self,
        options: RunOptions,
        hooks: Hooks,
        locations: list[str],
        checkpoint: Checkpoint,
        resources: ExitStack,
    ) -> None:
        self.options, self.hooks, self.locations = options, hooks, locations
        self.checkpoint, self.position, self._resources = checkpoint, checkpoint.position, resources
        self.open_source = partial(open_for_model, options, hooks, checkpoint)
        self.live, self.columns = is_live(locations[0]), self.position.columns or []
        log = getattr(options, "periods", None)
        self.periods = None if log is None else self._read_periods(log)
        resumed = None if checkpoint.resumed is None else checkpoint.path
        machines = checkpoint.resumed if resumed and options.reading.by else ()
        self.learnt = Learnt(self.position.bookmarks, hooks, options.overlap, resumed, machines)
        #: On a Dask worker, its part of each location.
        self.row_groups: list[Sequence[int] | None] = [None] * len(locations)
        self._said = set[str]()

    def start(self) -> None:
        """Open the first source, which may wait long for its first record."""
        choose_windows(self.options, self.checkpoint)
        first = self.open_source(self.locations[0], self.row_groups[0])
        self.source = self._first = self._resources.enter_context(first)
        settle_rate(first, self.checkpoint)
        self.live, self.time_name, self.name = first.live, first.time_name, first.name
        if self.live:  # its end, with the full account, may be months away
            for sentence in first.account.omissions():
                self.hooks.notify(sentence)
        if len(self.locations) > 1:
            self.name = f"{len(self.locations):,} files from {self.name}"
        self.position.columns = self.columns = first.columns
        windower = self.position.windower
        #: Whether the time between samples is needed, which is not measured otherwise.
        self.needs_spacing = bool(self.options.durations() or (self.periods and windower))
        self.stopwatch = Stopwatch(self.time_name, self.options.reading.dates, self.needs_spacing)
        #: The names of a sample's entries.
        self.names = self.columns if windower is None else windower.names(self.columns)

    def notify_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self.hooks.notify(sentence)

    def second_pass(self, task: str = "Scoring") -> Iterator[Batch]:
        """Every sample of the files again, from their first."""
        quiet = replace(self.hooks, notify=lambda sentence: None)
        learnt = Learnt([], quiet, self.options.overlap or "learn")
        return self.samples(task, learnt if self.learnt.has_passed_over else None)

    def samples(self, task: str, learnt: Learnt | None) -> Iterator[Batch]:
        """The files' samples. With ``learnt``, rows that two of them share come only once."""
        used, rows = self.position.windower, 0
        windower = None if used is None else Windower(**used.settings)
        with self._sharing_cores():
            for index, source in enumerate(self._sources()):
                bookmark, batches = None, all_new(batches_of(source))
                if learnt is not None and len(self.locations) > 1:
                    bookmark, batches = learnt.new_rows(source)
                for batch, new in batches:
                    yield from new.samples(windower)
                    if bookmark is not None:
                        bookmark.advance(batch)
                    rows += len(batch)
                    self.hooks.progress(task, self._progress(index, source), rows)
        if self.hooks.stop.is_set():
            raise StoppedError

    def _read_periods(self, log: str | Path) -> Periods:
        """A damaged edit that a service outlasted must not stop its restart, which reports it."""
        try:
            return Periods(log, self.options.reading)
        except InputError:
            if not self.live or self.position.periods is None:
                raise
            return Periods(log, self.options.reading, self.position.periods)

    def _progress(self, index: int, source: Source) -> float | None:
        return None if source.progress is None else (index + source.progress) / len(self.locations)

    def _sharing_cores(self) -> AbstractContextManager[Any]:
        # Between small products BLAS's threads spin, on the cores that the reader needs. The limit
        # holds for the whole process, so a run on another thread leaves it alone.
        is_main = threading.current_thread() is threading.main_thread()
        return threadpool_limits(1 if is_main and len(self.names) <= NARROW else None, "blas")

    def _sources(self) -> Iterator[Source]:
        yield self._first
        for location, row_groups in zip(self.locations[1:], self.row_groups[1:], strict=True):
            if self.hooks.stop.is_set():
                return
            with self.open_source(location, row_groups) as source:
                settle_rate(source, self.checkpoint)
                if (source.time_name is None) != (self.time_name is None):
                    raise ValueError(
                        f"Only one of {self._first.name} and {source.name} has a time column. "
                        "Give files of one kind, or leave that column out with `exclude`."
                    )
                yield source
