"""The work of `track`."""

from itertools import compress

import numpy as np

from eigenstream.cli.messages import note
from eigenstream.cli.runs import engines
from eigenstream.cli.runs.batch import Batch
from eigenstream.cli.runs.models import choose_tracker, is_minor
from eigenstream.cli.runs.outcome import Outcome
from eigenstream.cli.runs.request import Engine, TrackRequest
from eigenstream.cli.runs.stream import Stream, open_stream
from eigenstream.io import open_sink
from eigenstream.kernels.language import MAX_ENERGY
from eigenstream.report.history import History
from eigenstream.trackers.base import Tracker
from eigenstream.trackers.validation import SampleError


def track(request: TrackRequest) -> Outcome:
    if request.engine is Engine.mpi:
        tracker = engines.fit_with_mpi(request)
    engines.check(request)
    with open_stream(request) as stream:
        if request.engine is Engine.local:
            tracker = choose_tracker(request, stream.checkpoint.resumed, len(stream.names))
            stream.run(tracker, _Learner(request, stream, tracker).learn)
        else:
            if request.engine is Engine.dask:
                tracker = engines.fit_with_dask(request, stream)
            else:
                stream.account.merge(stream.source.account)
                stream.account.rows = tracker.n_samples_seen_
            stream.checkpoint.save(tracker)
        history = stream.position.history
        if not stream.live and (request.output or request.report):
            history = _score_files(request, stream, tracker)
        return Outcome(stream.name, tracker, stream.names, stream.account, history)


class _Learner:
    """Feeds a tracker, and writes what is wanted of each sample from before it was learnt."""

    def __init__(self, request: TrackRequest, stream: Stream, tracker: Tracker) -> None:
        self._stream = stream
        self._tracker = tracker
        self._scores = self._filled = None
        self._keeps_timeline = stream.live and request.report is not None
        if stream.checkpoint.resumed is None:
            stream.position.unread = list(range(len(stream.names)))
        if request.filled:
            if is_minor(tracker) or stream.position.windower or tracker.missing != "fill":
                raise ValueError(
                    "--filled needs principal components of whole rows, so it does not go with "
                    "a minor subspace, --window or --missing skip."
                )
            self._filled = stream.open_table(request.filled, stream.columns)
        if request.output and stream.live:
            if not isinstance(tracker.n_components, int):
                raise ValueError(
                    "With a share of the variance as -k, the number of scores changes along a "
                    "live stream. For --output, choose a whole number."
                )
            self._scores = stream.open_table(request.output, _score_names(tracker.n_components))

    def learn(self, batch: Batch) -> None:
        try:
            self._learn(batch)
        except SampleError as error:
            source, row, column = self._stream.source, error.row, error.column or 0
            where = f"{source.name}, column {self._stream.names[column]}"
            problem = f"{batch.values[row, column]:.3g} is too large to learn"
            if not source.live:
                if self._stream.position.windower is None:
                    where += f", data row {self._stream.rows_before + row + 1:,}"
                raise ValueError(f"{where}: {problem}. Empty that cell, or rescale.") from error
            note(f"{where}: {problem}, so it counts as a gap.")
            largest = (MAX_ENERGY.of(self._tracker.dtype_) / (2 * batch.values.shape[1])) ** 0.5
            values = np.where(np.abs(batch.values) > largest, np.nan, batch.values)
            self._learn(Batch(values, batch.times))

    def _learn(self, batch: Batch) -> None:
        tracker = self._tracker
        if not hasattr(tracker, "n_features_in_"):
            tracker.partial_fit(batch.values[:0])
            self._stream.name_features(tracker)
        if not len(batch):
            return
        # Going row by row is slower, and --filled alone needs it only where there are gaps.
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
            self._stream.position.history.timeline.add(steps.residual_energy, None, batch.time_of)

    def _note_readings(self, values: np.ndarray) -> tuple[list[int], np.ndarray]:
        """The channels that had no reading yet, and the rows in which they still have none."""
        unread = self._stream.position.unread
        is_unknown = np.logical_and.accumulate(np.isnan(values[:, unread]), axis=0)
        self._stream.position.unread = list(compress(unread, is_unknown[-1]))
        return unread, is_unknown


def _score_files(request: TrackRequest, stream: Stream, tracker: Tracker) -> History:
    """Apply the final model to every sample."""
    history, table = History(), None
    if request.output:
        names = _score_names(tracker.n_components_)
        sink = open_sink(request.output, names, time_name=stream.time_name)
        table = stream.resources.enter_context(sink)
    for batch in stream.second_pass():
        energy = tracker.residual_energy(batch.values)
        if table is not None:
            table.write([*tracker.transform(batch.values).T, energy], batch.times)
        if request.report:
            history.timeline.add(energy, None, batch.time_of)
    return history


def _score_names(n_components: int) -> list[str]:
    return [*(f"pc{number}" for number in range(1, n_components + 1)), "residual_energy"]
