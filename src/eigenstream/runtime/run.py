"""The loop: from the sources, through windows, to a job's model, with checkpoints on the way."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from eigenstream.io import ReadOptions, ReadReport, Source, open_sink, open_source
from eigenstream.runtime.batch import Batch, batches_of
from eigenstream.runtime.checkpoint import Checkpoint, open_checkpoint
from eigenstream.runtime.locations import checked_locations, is_topic
from eigenstream.runtime.options import Hooks, RunOptions
from eigenstream.runtime.outcome import Outcome, StoppedError
from eigenstream.runtime.resuming import Places, cut_back, table_endings
from eigenstream.windows import Windower

NARROW = 1000  # up to this many entries a sample, reading takes longer than learning


class Job(Protocol):
    """A model, with what is done about each of its samples."""

    model: Any

    def learn(self, batch: Batch) -> None:
        """Take some samples. An empty batch comes first, from which a new model gets its shape."""


@contextmanager
def open_run(options: RunOptions, hooks: Hooks) -> Iterator["Run"]:
    locations = checked_locations(options)
    with ExitStack() as resources:
        checkpoint = resources.enter_context(open_checkpoint(options, hooks.notify))
        yield Run(options, hooks, locations, checkpoint, resources)


def open_or_stop(location: str, reading: ReadOptions, hooks: Hooks) -> Source:
    """Open a source, which may wait for its first record until the run is stopped."""
    try:
        return open_source(location, reading, hooks.notify, hooks.stop)
    except KeyboardInterrupt:
        if hooks.stop.is_set():
            raise StoppedError from None
        raise


class Run:
    """The sources, as one stream of samples that starts where the checkpoint ends."""

    def __init__(
        self,
        options: RunOptions,
        hooks: Hooks,
        locations: list[str],
        checkpoint: Checkpoint,
        resources: ExitStack,
    ) -> None:
        self.options, self.hooks = options, hooks
        self.locations = locations
        self.checkpoint, self.position = checkpoint, checkpoint.position
        #: What is closed when the run ends.
        self.resources = resources
        self._growing_tables: list[str] = []
        self._places = Places(checkpoint, hooks)
        self._choose_windows()

        #: The source being read, and how many of its rows came before the batch in hand.
        self.source = self._first = resources.enter_context(self._open(locations[0]))
        self.rows_before = 0
        self.account = ReadReport()
        self.live, self.time_name = self.source.live, self.source.time_name
        if self.live:  # its end, with the full account, may be months away
            for sentence in self.source.account.omissions():
                hooks.notify(sentence)
        self.name = self.source.name
        if len(locations) > 1:
            self.name = f"{len(locations):,} files from {self.name}"
        self.position.columns = self.columns = self.source.columns
        windower = self.position.windower
        #: The names of a sample's entries.
        self.names = self.columns if windower is None else windower.names(self.columns)

    def feed(self, job: Job) -> None:
        """Hand the job each sample that its model has not seen, and leave the model saved."""
        with self._sharing_cores():
            for index, source in enumerate(self._sources()):
                self.source = source
                self._feed_source(job, index)
                self.account.merge(source.account)
        stopped, has_learnt = self.hooks.stop.is_set(), _has_learnt(job.model)
        if not (stopped or has_learnt):
            raise ValueError(self._why_empty())
        if self._is_worth_saving(job.model):
            self.position.outputs = table_endings(self._growing_tables)
            self.checkpoint.save(job.model)
            self.source.acknowledge()
            if stopped and not self.live and self.checkpoint.path is not None:
                self.hooks.notify(
                    f"Stopped, and saved {self.checkpoint.path}. Add `resume=True` to carry on."
                )
        if stopped and not (self.live and has_learnt):
            raise StoppedError

    def second_pass(self) -> Iterator[Batch]:
        """Every sample of the files again, from their first."""
        used = self.position.windower
        windower = None if used is None else Windower(used.window, used.hop)
        rows = 0
        with self._sharing_cores():
            for index, source in enumerate(self._sources()):
                for batch in batches_of(source):
                    yield from batch.samples(windower)
                    rows += len(batch)
                    self.hooks.progress("Scoring", self._share(index, source), rows)
        if self.hooks.stop.is_set():
            raise StoppedError

    def outcome(self, model: Any) -> Outcome:
        return Outcome(self.name, model, self.names, self.account, self.position.history)

    def open_table(self, path: str | Path, names: list[str]) -> Any:
        """A table that gains a row for each sample learnt, and keeps step with the checkpoint."""
        # Without a model to resume, a file starts again from its first row; a live source cannot.
        resumed = self.options.resume and (self.live or self.checkpoint.resumed is not None)
        if path != "-" and not self.live:
            self._growing_tables.append(table := os.path.realpath(path))
            cut_back(table, self.position.outputs.get(table))
        in_place = self.live or self.checkpoint.path is not None
        return self.resources.enter_context(
            open_sink(path, names, time_name=self.time_name, live=in_place, append=resumed)
        )

    def _feed_source(self, job: Job, index: int) -> None:
        source, checkpoint, model = self.source, self.checkpoint, job.model
        bookmark, batches = self._places.find(source)
        self.rows_before = 0 if bookmark is None else bookmark.rows
        unsaved = False
        try:
            for batch in batches:
                if self.rows_before == 0 and not self.live:
                    _check_order(model, source.name, batch)
                if len(batch) and not _is_started(model):
                    # The model can then be saved before the first window is complete.
                    job.learn(Batch(np.empty((0, len(self.names)), batch.values.dtype), None))
                for samples in batch.samples(self.position.windower):
                    job.learn(samples)
                if bookmark is not None:
                    bookmark.advance(batch)
                self.rows_before += len(batch)
                unsaved |= len(batch) > 0
                wanted = (unsaved and checkpoint.is_due) or source.needs_checkpoint
                if wanted and self._is_worth_saving(model):
                    self.position.outputs = table_endings(self._growing_tables)
                    if checkpoint.try_to_save(model):
                        source.acknowledge()
                        unsaved = False
                rows = self.account.rows + self.rows_before
                self.hooks.progress("Learning", self._share(index, source), rows)
        except Exception:
            # A file can be read again and a broker sends again, but a pipe's rows are gone.
            if source.live and not is_topic(self.locations[0]) and _has_learnt(model):
                checkpoint.try_to_save(model)
            raise

    def _share(self, index: int, source: Source) -> float | None:
        return None if source.progress is None else (index + source.progress) / len(self.locations)

    def _sharing_cores(self) -> AbstractContextManager[Any]:
        # Between small products BLAS's threads spin, on the cores that the reader needs. The limit
        # holds for the whole process, so a run on another thread leaves it alone.
        is_main = threading.current_thread() is threading.main_thread()
        return threadpool_limits(1 if is_main and len(self.names) <= NARROW else None, "blas")

    def _open(self, location: str) -> Source:
        known = {"expected": self.position.columns, "checkpoint": self.checkpoint.path}
        return open_or_stop(location, replace(self.options.reading, **known), self.hooks)

    def _sources(self) -> Iterator[Source]:
        yield self._first
        for location in self.locations[1:]:
            if self.hooks.stop.is_set():
                return
            with self._open(location) as source:
                if (source.time_name is None) != (self.time_name is None):
                    raise ValueError(
                        f"Only one of {self._first.name} and {source.name} has a time column. "
                        "Give files of one kind, or leave that column out with `exclude`."
                    )
                yield source

    def _choose_windows(self) -> None:
        window, hop, saved = self.options.window, self.options.hop, self.position.windower
        if saved is not None:
            if window not in (None, saved.window) or hop not in (None, saved.hop):
                raise ValueError(
                    f"{self.checkpoint.path} was learnt with `window={saved.window}` "
                    f"`hop={saved.hop}`. Leave both out to carry on, or start again with "
                    "`overwrite=True`."
                )
        elif window is not None:
            if self.position.columns is not None:
                raise ValueError(
                    f"{self.checkpoint.path} was learnt without `window`. Leave it out to carry "
                    "on, or start again with `overwrite=True`."
                )
            self.position.windower = Windower(window, hop)
        elif hop is not None:
            raise ValueError("`hop` is the step between windows, so it needs `window`.")

    def _is_worth_saving(self, model: Any) -> bool:
        """A broker waits for a save even of rows that have not yet made a sample."""
        return _has_learnt(model) or (self.live and _is_started(model))

    def _why_empty(self) -> str:
        rows, windower = self.account.rows, self.position.windower
        if windower is not None and 0 < rows < windower.window:
            return f"{self.name} has only {rows:,} rows. Choose a `window` of at most that."
        if rows:
            return f"Every row of {self.name} has gaps. Leave out empty columns with `exclude`."
        return f"{self.name} has no rows to learn."


def _check_order(model: Any, name: str, batch: Batch) -> None:
    """A monitor, or a tracker that forgets, would take the oldest rows for the present."""
    if getattr(model, "forgetting_factor", 0) != 1 and batch.runs_backwards():
        raise ValueError(
            f"{name} has its newest row first: {batch.time_of(0)}, then {batch.time_of(10)}. "
            "Sort it from oldest to newest."
        )


def _is_started(model: Any) -> bool:
    return hasattr(model, "n_features_in_")


def _has_learnt(model: Any) -> bool:
    return getattr(model, "n_samples_seen_", 0) > 0
