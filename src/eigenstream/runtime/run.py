"""The loop: from a stream to a job's model, with checkpoints on the way."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from eigenstream.fleet import MAX_KEY_LENGTH
from eigenstream.io import ReadReport, Sink
from eigenstream.runtime.batch import Batch, batches_of, several_machines
from eigenstream.runtime.events.history import History
from eigenstream.runtime.locations import checked_locations, is_topic
from eigenstream.runtime.members import template_of
from eigenstream.runtime.options import Hooks, RunOptions
from eigenstream.runtime.outcome import Outcome, StoppedError
from eigenstream.runtime.resume.bookmark import Bookmark, opening
from eigenstream.runtime.resume.learnt import all_new
from eigenstream.runtime.saving.checkpoint import Checkpoint, open_checkpoint
from eigenstream.runtime.saving.fallback import fall_back, may_grow
from eigenstream.runtime.saving.tables import Tables
from eigenstream.runtime.stream import Stream, open_for_model

_NO_BANDS = "A gap leaves its signal without bands for a whole window."


class Job:
    """A model, with what is done about each of its samples."""

    model: Any

    def learn(self, batch: Batch) -> None:
        """Take some samples. An empty batch comes first, from which a new model gets its shape."""
        raise NotImplementedError

    def attend(self) -> None:
        """Do what is due between batches. A live source gives an empty one every moment."""

    def answer(self) -> bool:
        """Answer other processes, at a moment fit for a save. Tell whether the model changed."""
        return False

    def finish(self) -> None:
        """The run has ended well."""

    def outcome(self) -> Outcome:
        """The results so far."""
        raise NotImplementedError


@contextmanager
def open_run(
    options: RunOptions, hooks: Hooks, prepare: Callable[[Checkpoint, str], None] | None = None
) -> Iterator["Run"]:
    """A run that has its checkpoint. Choose its model, then `Run.start` and `Run.feed` it.

    ``prepare`` takes the checkpoint and the first source, before anything is read.
    """
    locations = checked_locations(options)
    with open_checkpoint(options, hooks.notify) as checkpoint, ExitStack() as resources:
        if prepare is not None:
            prepare(checkpoint, locations[0])
        yield Run(options, hooks, locations, checkpoint, resources)


class Run(Stream):
    """A stream that starts where the checkpoint ends, and is saved as it is learnt."""

    def __init__(
        self,
        options: RunOptions,
        hooks: Hooks,
        locations: list[str],
        checkpoint: Checkpoint,
        resources: ExitStack,
    ) -> None:
        # Taken before any reading, so that a file which grows meanwhile is seen to have grown.
        self._sizes = {name: os.path.getsize(name) for name in locations if os.path.isfile(name)}
        fall_back(checkpoint, self._sizes, partial(open_for_model, options, hooks, checkpoint))
        super().__init__(options, hooks, locations, checkpoint, resources)
        self.tables = Tables(options, locations[0], checkpoint, resources)
        self.keeps_bookmarks = checkpoint.path is not None or len(locations) > 1
        #: On a Dask worker, ``(i, n)`` takes every nth machine.
        self.share = (0, 1)
        self.account = ReadReport()
        self._has_fallback = self._is_failing = False
        self._latest: Batch | None = None
        #: The rows of the source that came before the batch in hand.
        self.rows_before = 0

    def feed(self, job: Job) -> Outcome:
        """Hand the job each sample that its model has not seen, and leave the model saved."""
        self.read(job)
        stopped, has_learnt = self.hooks.stop.is_set(), _has_learnt(job.model)
        if not (stopped or has_learnt):
            raise ValueError(self._why_empty())
        if self._is_worth_saving(job.model):
            self.commit(job.model, is_last=True)
            if stopped and not self.live and self.checkpoint.path is not None:
                self.hooks.notify(
                    f"Stopped, and saved {self.checkpoint.path}. Add `resume=True` to carry on."
                )
        if stopped and not (self.live and has_learnt):
            raise StoppedError
        job.finish()
        return job.outcome()

    def read(self, job: Job) -> None:
        """The loop alone, with no last save."""
        with self._sharing_cores():
            for index, source in enumerate(self._sources()):
                self.source = source
                self._feed_source(job, index)
                self.account.merge(source.account)

    def outcome(self, model: Any) -> Outcome:
        history = History() if self.options.reading.by else self.position.history
        dates = self.options.reading.dates
        return Outcome(self.name, model, self.names, self.account, history, dates=dates)

    def open_table(self, path: str | Path, names: list[str]) -> Sink:
        """A table that gains a row for each sample learnt, and keeps step with the checkpoint."""
        return self.tables.open_growing(path, names, self.source)

    def _feed_source(self, job: Job, index: int) -> None:
        source, model, windower = self.source, job.model, self.position.windower
        bookmark, batches = None, all_new(batches_of(source))
        if not self.live and self.keeps_bookmarks:
            bookmark, batches = self.learnt.new_rows(source)
        self.rows_before, unsaved, show_at = bookmark.rows if bookmark else 0, False, 0.0
        try:
            for batch, new in batches:
                if source.machine_column:  # no reason to stop watching
                    self.notify_once(several_machines(source))
                if len(new):
                    if self._latest is None:
                        self._tell_of_replay(new.time_of(0))
                    self._latest = new
                if len(new) or self.live:
                    self._prepare(job, batch, bookmark, self.locations[index])
                for samples in self._named(new).samples(windower):
                    if windower and windower.bands and np.isnan(samples.values).any():
                        self.notify_once(_NO_BANDS)
                    job.learn(samples)
                job.attend()
                if bookmark is not None:
                    bookmark.advance(batch)
                self.tables.flush()
                self.rows_before += len(batch)
                unsaved |= len(new) > 0
                if job.answer():
                    unsaved, show_at = True, 0.0
                if (unsaved and self.checkpoint.is_due) or source.needs_checkpoint:
                    unsaved = not (self._is_worth_saving(model) and self._try_to_commit(model))
                if self.live and time.monotonic() >= show_at and _has_learnt(model):
                    self.hooks.on_checkpoint(job.outcome())
                    show_at = time.monotonic() + self.options.checkpoint_every
                rows = self.account.rows + self.rows_before
                self.hooks.progress("Learning", self._progress(index, source), rows)
                if self.hooks.stop.is_set() and not self.live:
                    break
        except Exception:
            # A file can be read again and a broker sends again, but a pipe's rows are gone.
            if source.live and not is_topic(self.locations[0]) and _has_learnt(model):
                self._try_to_commit(model)
            raise

    def _tell_of_replay(self, first: str | None) -> None:
        """Live rows are not recorded or searched, so only a time can show that they come again."""
        files = self.position.bookmarks[-1:] if self.live else []
        for last in [self.position.live_time, *(known.last_time for known in files)]:
            if self.stopwatch.between(first, last):
                self.notify_once(
                    f"{self.source.name} starts at {first}, and the model has learnt up to {last}. "
                    "Rows from a live source cannot be known again, so any repeats count twice."
                )

    def _prepare(self, job: Job, batch: Batch, bookmark: Bookmark | None, location: str) -> None:
        """Do what must come before a batch is learnt."""
        if self.rows_before == 0 and not self.live:
            check_order(job.model, self.source.name, batch)
        if not job.model.is_started:
            # The model can then be saved before the first window is complete.
            job.learn(Batch(np.empty((0, len(self.names)), batch.values.dtype), None))
        if self.checkpoint.path is None:
            return
        if self.tables.need_commit:
            # Say where each table starts before it gains a row, or a crash could not be undone.
            self.position.tables = self.tables.endings()
            self.checkpoint.save(job.model)
            self.tables.need_commit = False
        if bookmark is None:
            self.position.fallback = None
            return
        if not self._has_fallback and may_grow(batch, location, location == self.locations[-1]):
            self.position.tables = self.tables.endings()
            self.checkpoint.save_fallback(job.model)
            self._has_fallback = True
        if (fallback := self.position.fallback) is not None:
            start = bookmark.opening if bookmark.rows else opening(batch)
            size = self._sizes[location] if batch.is_unfinished else None
            fallback.files = list((dict(fallback.files) | {start: size}).items())

    def commit(self, model: Any, is_last: bool = False) -> None:
        """Save the model, its tables' ends and its place in the source, as one step."""
        if self.checkpoint.path is not None:
            self.position.tables = self.tables.endings(is_last)
            self.position.source = self.source.resume_state() or self.position.source
            if self.live and self._latest is not None:
                self.position.live_time = self._latest.time_of(-1)
            self.checkpoint.save(model)
            self.tables.publish()
        self.source.acknowledge()

    def _try_to_commit(self, model: Any) -> bool:
        """Commit in mid-stream, where a full disk is no reason to stop watching."""
        was_failing, path = self._is_failing, self.checkpoint.path
        try:
            self.commit(model)
        except (OSError, MemoryError) as error:
            self._is_failing, cause = True, getattr(error, "strerror", "not enough memory")
            if not was_failing:
                self.hooks.notify(f"Could not save {path}: {cause}. Trying again later.")
        else:
            self._is_failing = False
            if was_failing:
                self.hooks.notify(f"Saved {path} again.")
        self.checkpoint.wait()
        return not self._is_failing

    def _named(self, batch: Batch) -> Batch:
        """The rows that name a machine. No stray message may stop a live run."""
        if batch.keys is None:
            return batch
        lengths = pc.utf8_length(batch.keys).fill_null(0).to_numpy()
        if (is_named := (lengths > 0) & (lengths <= MAX_KEY_LENGTH)).all():
            return batch
        fault = f"`by` {self.options.reading.by} is empty, or over {MAX_KEY_LENGTH:,} characters"
        if not self.live:
            row = self.rows_before + int(is_named.argmin()) + 1
            raise ValueError(
                f"{self.source.name}, data row {row:,}: {fault}. Name its machine, or remove it."
            )
        self.notify_once(f"{self.source.name}: skipping the rows in which {fault}.")
        for _ in range(np.count_nonzero(~is_named)):
            self.source.account.add_malformed("a row with no machine")
        return batch.take(np.flatnonzero(is_named))

    def _is_worth_saving(self, model: Any) -> bool:
        """A broker waits for a save even of rows that have not yet made a sample."""
        return _has_learnt(model) or (self.live and model.is_started)

    def _why_empty(self) -> str:
        rows, windower = self.account.rows, self.position.windower
        if windower is not None and 0 < rows < windower.window:
            return f"{self.name} has only {rows:,} rows. Choose a `window` of at most that."
        if rows:
            return f"Every row of {self.name} has gaps. Leave out empty columns with `exclude`."
        return f"{self.name} has no rows to learn."


def check_order(model: Any, name: str, batch: Batch) -> None:
    """A monitor, or a tracker that forgets, would take the oldest rows for the present."""
    if getattr(template_of(model), "forgetting_factor", 0) != 1 and batch.runs_backwards():
        raise ValueError(
            f"{name} has its newest row first: {batch.time_of(0)}, then {batch.time_of(10)}. "
            "Sort it from oldest to newest."
        )


def _has_learnt(model: Any) -> bool:
    return getattr(model, "n_samples_seen_", 0) > 0
