"""A tracker's job: feeding it, and writing its scores and the filled stream."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.kernels.language import MAX_ENERGY
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.events.history import History
from eigenstream.runtime.events.roster import Roster
from eigenstream.runtime.jobs import engines
from eigenstream.runtime.jobs.models import choose_tracker
from eigenstream.runtime.options import Hooks, TrackOptions
from eigenstream.runtime.outcome import ExplainedVariances, Outcome
from eigenstream.runtime.run import Job, Run, open_run
from eigenstream.runtime.saving.position import LONE
from eigenstream.runtime.saving.tables import check_not_live
from eigenstream.trackers.base import Tracker
from eigenstream.trackers.per_sample import PerSampleTracker
from eigenstream.trackers.validation import SampleError, check_values


def track(options: TrackOptions, hooks: Hooks | None = None) -> Outcome:
    """Learn the sources with a tracker, until they end or ``hooks.stop`` is set.

    Bad input raises ``ValueError`` or ``OSError``, and a stop that leaves no result raises
    `StoppedError`. Under MPI so does every rank but the first.
    """
    if options.engine == "mpi" and not options.reading.by:
        tracker = engines.fit_with_mpi(options)
    engines.check_engine(options)
    with open_run(options, hooks or Hooks()) as run:
        run.start()
        if options.output and not (run.live or options.overwrite):
            check_not_live(Path(options.output))
        if options.engine != "mpi":
            tracker = choose_tracker(
                options, run.checkpoint.resumed, len(run.names), run.hooks.notify
            )
        if options.engine == "local":
            outcome = run.feed(TrackJob(run, tracker))
        elif options.reading.by:
            outcome = engines.share_out(run, tracker, TrackJob)
        else:
            if options.engine == "dask":
                tracker = engines.fit_with_dask(run, tracker)
            else:
                run.account.merge(run.source.account)
                run.account.rows = tracker.n_samples_seen_
            run.checkpoint.save(tracker)
            outcome = run.outcome(tracker)
        # Such a tracker only estimates its variances, and these files are all that it has learnt.
        measures = isinstance(tracker, PerSampleTracker) and run.checkpoint.resumed is None
        if run.live or options.reading.by or not (options.output or options.timeline or measures):
            return outcome
        measured = _score_files(options, run, tracker)
        return replace(run.outcome(tracker), measured=measured if measures else None)


class TrackJob(Job):
    """Feeds a tracker or a fleet of them, and writes what each sample was before it was learnt."""

    def __init__(self, run: Run, tracker: Any) -> None:
        self.model, self._run = tracker, run
        options: Any = run.options
        self._scores = self._filled = None
        self._keeps_timeline = run.live and options.timeline
        self.roster = Roster()
        if options.reading.by:
            self.roster.places_of(list(tracker))
            if options.output:
                self._scores = run.open_table(options.output, ["key", "residual_energy"])
            return
        if run.checkpoint.resumed is None:
            run.position.unread = list(range(len(run.names)))
        if options.filled:
            if tracker.is_minor or run.position.windower or tracker.missing != "fill":
                raise ValueError(
                    "`filled` needs principal components of whole rows, so it does not go with "
                    "a minor subspace, `window` or `missing='skip'`."
                )
            self._filled = run.open_table(options.filled, run.columns)
        if options.output and run.live:
            if not isinstance(tracker.n_components, int):
                raise ValueError(
                    "Unless `components` is a count, the number of scores changes "
                    "along a live stream. For `output`, choose a whole number."
                )
            self._scores = run.open_table(options.output, _score_names(tracker.n_components))

    def learn(self, batch: Batch) -> None:
        tracker, run = self.model, self._run
        if not tracker.is_started:
            tracker.start(
                len(run.names), run.names if run.source.named else None, batch.values.dtype
            )
        if not len(batch):
            return
        if batch.keys is not None:
            self._learn_by_key(self._learnable(batch))
            return
        try:
            self._learn(batch)
        except SampleError:
            self._learn(self._learnable(batch))

    def outcome(self) -> Outcome:
        roster = self.roster if self._run.options.reading.by else None
        return replace(self._run.outcome(self.model), roster=roster)

    def _learnable(self, batch: Batch) -> Batch:
        """Refuse readings too large for a tracker, or make them gaps if the source is live."""
        run, dtype = self._run, self.model.dtype_
        try:
            check_values(batch.values, dtype, allow_gaps=True)
        except SampleError as error:
            row, column = error.row, error.column or 0
            where = f"{run.source.name}, column {run.names[column]}"
            problem = f"{batch.values[row, column]:.3g} is too large to learn"
            if not run.live:
                if run.position.windower is None:
                    where += f", data row {run.rows_before + row + 1:,}"
                raise ValueError(f"{where}: {problem}. Empty that cell, or rescale.") from error
            run.hooks.notify(f"{where}: {problem}, so it counts as a gap.")
            largest = (MAX_ENERGY.of(dtype) / (2 * batch.values.shape[1])) ** 0.5
            return replace(
                batch, values=np.where(abs(batch.values) > largest, np.nan, batch.values)
            )
        return batch

    def _learn_by_key(self, batch: Batch) -> None:
        energies = np.empty(len(batch))
        for part in self.roster.rounds(batch, self._run.share):
            energies[part.where] = found = self.model.update(part.rows.keys, part.rows.values)
            self.roster.add(part.places, part.counts, found)
        if self._scores is not None:
            self._scores.write([batch.keys, energies], batch.times)

    def _learn(self, batch: Batch) -> None:
        tracker = self.model
        # Going row by row is slower, and `filled` alone needs it only where there are gaps.
        by_row = self._scores or self._keeps_timeline
        if not (by_row or (self._filled and np.isnan(batch.values).any())):
            tracker.partial_fit(batch.values)
            self._note_readings(batch.values)
            if self._filled:
                self._filled.write(batch.values, batch.times)
            return
        steps = tracker.fill_and_learn(batch.values, scores=self._scores is not None)
        unread, is_unknown = self._note_readings(batch.values)
        if self._filled:
            gaps = np.isnan(batch.values)
            gaps[:, unread] &= ~is_unknown
            self._filled.write(np.where(gaps, steps.filled, batch.values), batch.times)
        if self._scores and steps.scores is not None:
            self._scores.write([*steps.scores.T, steps.residual_energy], batch.times)
        if self._keeps_timeline:
            self._run.position.history.timeline.add(steps.residual_energy, None, batch.time_of)

    def _note_readings(self, values: np.ndarray) -> tuple[list[int], np.ndarray]:
        """The channels that had no reading yet, and the rows in which they still have none."""
        unread = self._run.position.unread
        is_unknown = np.logical_and.accumulate(np.isnan(values[:, unread]), axis=0)
        self._run.position.unread = list(compress(unread, is_unknown[-1]))
        return unread, is_unknown


def _score_files(options: TrackOptions, run: Run, tracker: Tracker) -> ExplainedVariances:
    """Apply the final model to every sample, and measure what its components hold of them."""
    run.position.histories[LONE], table = History(), None
    k, memory = tracker.n_components_, tracker.forgetting_factor
    if options.output:
        table = run.tables.open_whole(options.output, _score_names(k), run.time_name)
    sums = np.zeros(k + 2)  # of the squared scores, the residual energy and the weights
    for batch in run.second_pass():
        scores, energy = tracker.transform(batch.values), tracker.residual_energy(batch.values)
        if table is not None:
            table.write([*scores.T, energy], batch.times)
        if options.timeline:
            run.position.history.timeline.add(energy, None, batch.time_of)
        terms = np.column_stack([np.abs(scores) ** 2, energy, np.ones(len(energy))])
        terms = terms[~np.isnan(energy) & ~np.isnan(batch.values).all(axis=1)]
        sums = memory ** len(terms) * sums + memory ** np.arange(len(terms))[::-1] @ terms
    variances = sums[:-1] / max(sums[-1] - tracker.center, 1)
    if tracker.is_minor:
        return ExplainedVariances(None, None, variances[k] / k)
    noise = variances[k] / max(tracker.n_features_in_ - k, 1)
    return ExplainedVariances(variances[:k], variances[:k] / (variances.sum() or 1), noise)


def _score_names(n_components: int) -> list[str]:
    return [*(f"pc{number}" for number in range(1, n_components + 1)), "residual_energy"]
