"""The run loop: from the sources, through windows, to a model, with checkpoints on the way."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import typer
from threadpoolctl import threadpool_limits

from eigenstream.cli.messages import note
from eigenstream.cli.runs.batch import Batch, batches_of
from eigenstream.cli.runs.checkpoint import Checkpoint, open_checkpoint
from eigenstream.cli.runs.locations import checked_locations, is_topic, read_options
from eigenstream.cli.runs.request import Request
from eigenstream.cli.runs.resuming import Places, cut_back, table_endings
from eigenstream.cli.runs.terminal import Stop, progress_bar, stop_on_signals
from eigenstream.io import ReadReport, Source, open_sink, open_source
from eigenstream.windows import Windower

NARROW = 1000  # up to this many entries a sample, reading takes longer than learning


@contextmanager
def open_stream(request: Request) -> Iterator["Stream"]:
    locations = checked_locations(request)
    with ExitStack() as resources:
        stop = resources.enter_context(stop_on_signals())
        checkpoint = resources.enter_context(open_checkpoint(request))
        yield Stream(request, locations, checkpoint, stop, resources)


class Stream:
    """The sources of a run, as one stream of samples that starts where the checkpoint ends."""

    def __init__(
        self,
        request: Request,
        locations: list[str],
        checkpoint: Checkpoint,
        stop: Stop,
        resources: ExitStack,
    ) -> None:
        self.request = request
        self.locations = locations
        self.checkpoint = checkpoint
        self.position = checkpoint.position
        self.resources = resources
        self._stop = stop
        self._growing_tables: list[str] = []
        self._places = Places(checkpoint, stop)
        self._choose_windows()

        #: The source being read, and how many of its rows came before the batch in hand.
        self.source: Source = resources.enter_context(self._open(locations[0]))
        self.rows_before = 0
        self._first = self.source
        self.account = ReadReport()
        self.live = self.source.live
        if self.live:  # its end, with the full account, may be months away
            for sentence in self.source.account.omissions():
                note(sentence)
        self.time_name = self.source.time_name
        self.name = self.source.name
        if len(locations) > 1:
            self.name = f"{len(locations):,} files from {self.name}"
        self.position.columns = self.columns = self.source.columns
        windower = self.position.windower
        #: The names of a sample's entries.
        self.names = self.columns if windower is None else windower.names(self.columns)

    def run(self, model: Any, learn: Callable[[Batch], None]) -> None:
        """Hand ``learn`` each sample that ``model`` has not seen, and leave the model saved."""
        with self._working("Learning") as show:
            for index, source in enumerate(self._sources()):
                self.source = source
                for _ in self._learn_source(model, learn):
                    share = None if self.live else (index + source.progress) / len(self.locations)
                    show(share, self.account.rows + self.rows_before)
                self.account.merge(source.account)
        stopped = self._stop.is_set()
        if not (stopped or _has_learnt(model)):
            raise ValueError(self._why_empty())
        if self._is_worth_saving(model):
            self.position.outputs = table_endings(self._growing_tables)
            self.checkpoint.save(model)
            self.source.acknowledge()
            if stopped and not self.live and self.checkpoint.path is not None:
                note(f"Stopped, and saved {self.checkpoint.path}. Add --resume to carry on.")
        if stopped and not (self.live and _has_learnt(model)):
            raise typer.Exit(self._stop.status)

    def second_pass(self) -> Iterator[Batch]:
        """Every sample of the files again, from their first."""
        used = self.position.windower
        windower = None if used is None else Windower(used.window, used.hop)
        rows = 0
        with self._working("Scoring") as show:
            for index, source in enumerate(self._sources()):
                for batch in batches_of(source):
                    yield from batch.samples(windower)
                    rows += len(batch)
                    show((index + source.progress) / len(self.locations), rows)
        if self._stop.is_set():
            raise typer.Exit(self._stop.status)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let the first signal interrupt work that has no batches to stop between."""
        self._stop.is_patient = False
        yield
        self._stop.is_patient = True

    def name_features(self, tracker: Any) -> None:
        """Give a tracker the columns' names, as a DataFrame would have."""
        if self.source.named:
            tracker.feature_names_in_ = np.array(self.names, dtype=object)

    def open_table(self, path: str, names: list[str]) -> Any:
        """A table that gains a row for each sample learnt, and keeps step with the checkpoint."""
        # Without a model to resume, a file starts again from its first row; a live source cannot.
        resumed = self.request.resume and (self.live or self.checkpoint.resumed is not None)
        if path != "-" and not self.live:
            self._growing_tables.append(table := os.path.realpath(path))
            cut_back(table, self.position.outputs.get(table))
        in_place = self.live or self.checkpoint.path is not None
        return self.resources.enter_context(
            open_sink(path, names, time_name=self.time_name, live=in_place, append=resumed)
        )

    @contextmanager
    def _working(self, title: str) -> Iterator[Callable[[float | None, int], None]]:
        # Between small products BLAS's threads spin, on the cores that the reader needs.
        threads = 1 if len(self.names) <= NARROW else None
        with (
            threadpool_limits(threads, "blas"),
            progress_bar(title, not self.request.rows_to_stdout) as show,
        ):
            yield show

    def _learn_source(self, model: Any, learn: Callable[[Batch], None]) -> Iterator[None]:
        """Learn the current source, yielding after each batch."""
        source, checkpoint = self.source, self.checkpoint
        bookmark, batches = self._places.find(source)
        self.rows_before = 0 if bookmark is None else bookmark.rows
        unsaved = False
        try:
            for batch in batches:
                if self.rows_before == 0 and not self.live:
                    _check_order(model, source.name, batch)
                if len(batch) and not _is_started(model):
                    # The model can then be saved before the first window is complete.
                    learn(Batch(np.empty((0, len(self.names)), batch.values.dtype), None))
                for samples in batch.samples(self.position.windower):
                    learn(samples)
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
                yield
        except Exception:
            # A file can be read again and a broker sends again, but a pipe's rows are gone.
            if source.live and not is_topic(self.locations[0]) and _has_learnt(model):
                checkpoint.try_to_save(model)
            raise

    def _open(self, location: str) -> Source:
        options = read_options(self.request, expected=self.position.columns)
        return open_source(location, options, notify=note, stop=self._stop)

    def _sources(self) -> Iterator[Source]:
        yield self._first
        for location in self.locations[1:]:
            if self._stop.is_set():
                return
            with self._open(location) as source:
                if (source.time_name is None) != (self.time_name is None):
                    raise ValueError(
                        f"Only one of {self._first.name} and {source.name} has a time column. "
                        "Give files of one kind, or leave that column out with --exclude."
                    )
                yield source

    def _choose_windows(self) -> None:
        window, hop, saved = self.request.window, self.request.hop, self.position.windower
        if saved is not None:
            if window not in (None, saved.window) or hop not in (None, saved.hop):
                raise ValueError(
                    f"{self.checkpoint.path} was learnt with --window {saved.window} --hop "
                    f"{saved.hop}. Leave both out to carry on, or start again with --overwrite."
                )
        elif window is not None:
            if self.position.columns is not None:
                raise ValueError(
                    f"{self.checkpoint.path} was learnt without --window. Leave it out to carry "
                    "on, or start again with --overwrite."
                )
            self.position.windower = Windower(window, hop)
        elif hop is not None:
            raise ValueError("--hop is the step between windows, so it needs --window.")

    def _is_worth_saving(self, model: Any) -> bool:
        """A broker waits for a save even of rows that have not yet made a sample."""
        return _has_learnt(model) or (self.live and _is_started(model))

    def _why_empty(self) -> str:
        rows, windower = self.account.rows, self.position.windower
        if windower is not None and 0 < rows < windower.window:
            return f"{self.name} has only {rows:,} rows. Choose a --window of at most that."
        if rows:
            return f"Every row of {self.name} has gaps. Leave out empty columns with --exclude."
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
