"""StreamingPCA's state: moments, and a buffer that makes the cutting of the stream irrelevant."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.modelfile.saved import with_prefix
from eigenstream.trackers.covariance import schedule, sparse
from eigenstream.trackers.covariance.choice import as_sketch, empty_scatter
from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.gaps import Persistence, Ranges
from eigenstream.trackers.covariance.latecomers import EarlierMoments, completed
from eigenstream.trackers.covariance.moments import BlockMoments, CovarianceSettings
from eigenstream.trackers.covariance.precision import Tolerance
from eigenstream.trackers.covariance.sketch import rank_for
from eigenstream.trackers.covariance.snapshot import Snapshot
from eigenstream.trackers.covariance.storage import check_layout, from_summary, stand_ins, summary
from eigenstream.trackers.parameters import MAX_BASIS_SIZE, MAX_COMPONENTS
from eigenstream.trackers.validation import pieces

#: Samples, for each direction kept, from which a late channel's past is settled for good.
SETTLING_SAMPLES = 10
#: So it is from this many times that past's own samples, which then hardly count.
_NEGLIGIBLE = 200
#: The most rows in one product for the exact scatter; twice as many fit in single precision.
SPAN = 4096
#: Up to this width, float32 gets twice that again, or the work around each product would show.
_NARROW = 256
#: Rows that are learnt in double precision, before single precision is tried again.
_TRIAL_ROWS = 512
#: Numbers in the waiting rows, from which a reading gains by single precision too.
_LARGE_PRODUCT = 2**17
#: A gap's estimate is wild if it passes its channel's range by this share of that range.
_WILD_MARGIN = 0.5


class CovarianceStream:
    """All that StreamingPCA has learnt."""

    _n_pending: int
    #: Until this many rows wait, further ones need only to be stored.
    _quiet_until: int

    def __init__(self, settings: CovarianceSettings) -> None:
        self.settings = settings
        n_features, dtype = settings.n_features, settings.dtype
        #: Earlier components, whose signs later ones follow.
        self._reference = np.zeros((0, n_features), dtype)
        self._next_reference = 0
        #: The rounding that the latest reference can bear, or None if it needs double precision.
        self._tolerance: Tolerance | None = None
        self._next_trial = 0.0
        #: The samples that there will be when the present call ends.
        self._expected = 0.0
        self._batch = sparse.Batch()
        #: A copy of this stream that has learnt the waiting batch, kept between reads.
        self._ahead: CovarianceStream | None = None
        #: Channels that have had a reading.
        self._seen = np.zeros(n_features, bool)
        #: The samples before the latest channels began, which `_folded` counts but lacks.
        self._past: EarlierMoments | None = None
        #: Kept up only while gaps are filled.
        self._ranges = Ranges.of(np.full((1, n_features), np.nan, dtype))
        self.persistence = Persistence(np.zeros(n_features, dtype), np.zeros(n_features), 0.0)
        mean = np.zeros(n_features, dtype)
        self._start_from(BlockMoments(settings, 0, 0.0, 0.0, mean, empty_scatter(settings)))
        self._schedule_reference()

    @property
    def count(self) -> int:
        """The samples learnt."""
        return self._folded.count + self._n_pending + self._batch.length

    @property
    def is_exact(self) -> bool:
        """Whether the whole scatter matrix is kept."""
        return isinstance(self._folded.scatter, ExactScatter)

    @property
    def takes_sparse(self) -> bool:
        """Whether sparse rows are better given to ``learn_sparse`` than made dense."""
        settings = self.settings
        is_suited = not self.is_exact or sparse.LEAST_WIDTH <= settings.n_features <= MAX_COMPONENTS
        return is_suited and not (settings.fills_gaps or settings.is_complex)

    def expect(self, n_samples: float) -> None:
        """Prepare for further samples, or refuse them if they are too wide and too many to keep."""
        self._expected = max(self._expected, self.count + n_samples)
        width = self.settings.n_features
        if width > MAX_COMPONENTS and self.is_exact:
            most = min(MAX_COMPONENTS, MAX_BASIS_SIZE // width)
            if self.count + n_samples > most:
                raise ValueError(
                    f"With {width:,} features and no fixed number of components the limit is "
                    f"{most:,} samples, and there would be {self.count + n_samples:,.0f}. Choose "
                    "a whole number as `n_components`."
                )

    def now(self) -> Snapshot:
        """The model of all the samples so far."""
        return self._with_batch()._snapshot(self.count)

    def recent(self) -> Snapshot:
        """The model that fills and scores the next row."""
        stream = self._with_batch()
        return stream._snapshot(stream._causal_span()[0])

    def best_length(self) -> int:
        """How many rows are best given next: they are learnt in one step, and without a copy."""
        if not self._folds_freely:
            return self._room()
        span = 2 * self._span if self._tolerance else self._span
        return min(span, max(1, self._next_reference - self.count))

    def learn(self, rows: np.ndarray) -> None:
        """Learn rows without gaps."""
        if (waiting := self._n_pending + len(rows)) < self._quiet_until:
            self._buffer[self._n_pending : waiting] = rows
            self._n_pending = waiting
            return
        self.expect(len(rows))
        self._end_batch()
        if len(rows) and not self._seen.all():
            self._meet_channels(rows[:1])
        self._append(rows)
        self._quiet_until = self._n_pending + self._room() if len(rows) else 0
        if self.settings.n_features > MAX_COMPONENTS:  # each call must check that there is room
            self._quiet_until = 0

    def learn_weighted(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """Learn rows without gaps, each of which has a weight above 0. They are not buffered."""
        self._end_batch()
        self._meet_channels(rows[:1])
        if self.settings.fills_gaps:
            self._follow(rows, rows)
        self._fold(self._with_pending().after(rows, None, weights))
        if self.count >= self._next_reference:
            self._refresh_reference()

    def learn_sparse(self, table: Any, dtype: np.dtype) -> None:
        """Learn a real CSR table without gaps, by its non-zeros."""
        first, rank = self.count, rank_for(1) if self.is_exact else self._folded.scatter.rank
        while (start := self.count - first) < table.shape[0]:
            self._batch = self._batch.extended(table, start, rank, dtype)
            self._ahead, self._quiet_until = None, 0
            if self._batch.is_full:
                self._end_batch()

    def learn_with_gaps(self, rows: np.ndarray) -> None:
        """Learn rows that may have gaps."""
        if np.isnan(np.vdot(rows, rows)):
            for _ in self.fill_and_learn(rows):
                pass
            return
        self.expect(len(rows))
        self._meet_channels(rows[:1])
        self._follow(rows, rows)
        self._append(rows)

    def fill_and_learn(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Snapshot]]:
        """Learn rows that may have gaps; yield runs of filled rows and the model before each."""
        self.expect(len(rows))
        self._end_batch()
        while len(rows):
            part = rows[: self._meet_channels(rows[: self._room()])]
            learnt = filled = part = part[: self._causal_span()[1] - self.count]
            rows = rows[len(part) :]
            before = self.recent()
            if np.isnan(part).any():
                estimates, ranges = before.fill(part), self._ranges.along(part)
                learnt = filled = ranges.bounded(part, estimates)
                if self.settings.center and (filled != estimates).any():
                    # No reading supports a wild estimate, so it must not move the mean.
                    is_wild = ranges.bounded(part, estimates, _WILD_MARGIN) != estimates
                    learnt = np.where(is_wild, before.moments.mean, filled)
            self._follow(part, filled)
            self._append(learnt)
            yield filled, before

    def fill(self, rows: np.ndarray) -> np.ndarray:
        """A copy of rows with their gaps filled from all the samples so far."""
        return self._ranges.bounded(rows, self.now().fill(rows))

    def forecast(self, previous: np.ndarray | None) -> np.ndarray:
        """The expected row after ``previous``, or after the last one learnt."""
        return self.persistence.forecast(self.recent().moments, previous)

    def merge(self, later: "CovarianceStream") -> None:
        """Continue this stream with another."""
        if later.count == 0:
            return
        self.expect(later.count)
        self._end_batch()
        later = later._with_batch()
        if self.settings.fills_gaps:
            self._ranges = self._ranges.joined(later._known_ranges())
        self._reference = self.now().outline()[1] if self.count else later._reference
        self._tolerance = None
        newest = later._with_pending()
        if later._past is not None:
            self._join(later._past.moments, later._seen & ~later._past.lacking)
            newest = replace(newest, count=newest.count - later._past.moments.count)
        if newest.count:
            self._join(newest, later._seen)
        self.persistence.merge(later.persistence, self.settings.forgetting_factor**later.count)
        self._schedule_reference()

    def adopt(self, moments: BlockMoments, components: np.ndarray) -> None:
        """Start from moments gathered elsewhere, keeping the signs of ``components``."""
        self._start_from(moments)
        self._reference = components
        self._seen[:] = True
        if self.settings.fills_gaps:
            self._ranges = Ranges.guessed(moments, self._seen)
        self._schedule_reference()

    def arrays(self) -> dict[str, np.ndarray]:
        """The state by name, with stand-ins for the waiting rows.

        These names are part of the model file's format. Rows are given as deviations from "mean".
        """
        if self._batch.length:  # no stand-ins for so many rows would fit a file
            return self._with_batch().arrays()
        folded, forgetting_factor = self._folded, self.settings.forgetting_factor
        pending = self._buffer[: self._n_pending]
        # The causal model ends between the two parts, so each must keep its own statistics.
        parts = np.split(pending - folded.mean, [self._causal_span()[0] - folded.count])
        values = {
            **summary(folded),
            "pending": np.vstack([stand_ins(part, forgetting_factor) for part in parts]),
            "forgetting_factor": forgetting_factor,
            "reference": self._reference,
            "next_reference": np.int64(self._next_reference),
            "seen": self._seen,
            "last": self.persistence.last - folded.mean,
            "squared_steps": self.persistence.squared_steps,
            "step_weight": self.persistence.weight,
        }
        if self.settings.fills_gaps:
            edges = np.array([self._ranges.low, self._ranges.high])
            values["ranges"] = np.nan_to_num(edges).view(self.settings.dtype)
        if self._past is not None:
            past = summary(self._past.moments) | {"lacking": self._past.lacking}
            values |= {f"past.{name}": value for name, value in past.items()}
        return {name: np.array(value) for name, value in values.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Copy in what ``arrays`` gave, whichever kind of scatter that state kept."""
        settings = self.settings
        check_layout(arrays, settings)
        copies = {name: np.array(array, order="C") for name, array in arrays.items()}
        self._start_from(from_summary(copies, settings))
        if past := with_prefix(copies, "past."):
            self._past = EarlierMoments(from_summary(past, settings), past["lacking"])
        self._reference, self._next_reference = copies["reference"], int(copies["next_reference"])
        self._seen = copies["seen"]
        self.persistence = Persistence(
            copies["last"] + copies["mean"], copies["squared_steps"], float(copies["step_weight"])
        )

        pending = copies["pending"] + copies["mean"]
        earlier = settings._replace(forgetting_factor=float(copies["forgetting_factor"]))
        if earlier == settings and len(pending) < self.block_size:
            self._buffer[: len(pending)] = pending
            self._n_pending = len(pending)
        else:
            # What was learnt keeps the forgetting under which it arrived.
            moments = replace(self._folded, settings=earlier).after(pending)
            if self._past is not None:
                self._past = self._past._replace(moments=from_summary(past, earlier))
                moments, self._past = self._whole(moments), None
            self._fold(replace(moments, settings=settings))
            self._schedule_reference()
        if settings.fills_gaps and "ranges" in copies:
            self._ranges = Ranges.of(np.where(self._seen, copies["ranges"], np.nan))
        elif settings.fills_gaps:
            self._ranges = Ranges.guessed(self.now().moments, self._seen)

    def __copy__(self) -> "CovarianceStream":
        twin = object.__new__(CovarianceStream)
        # Ending a batch takes over the buffer of `_ahead`, so two streams cannot share that.
        twin.__setstate__(vars(self) | {"persistence": copy(self.persistence), "_ahead": None})
        return twin

    def __getstate__(self) -> dict[str, Any]:
        stream = self._with_batch()
        waiting = stream._buffer[: stream._n_pending]
        return vars(stream) | {"_buffer": waiting, "_work": None, "_snapshots": None}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._start_from(self._folded)
        self._n_pending = values["_n_pending"]
        self._buffer[: self._n_pending] = values["_buffer"][: self._n_pending]

    def _start_from(self, moments: BlockMoments) -> None:
        self.block_size = schedule.block_size(moments)
        has_matrix = (
            isinstance(moments.scatter, ExactScatter) and len(moments.mean) <= MAX_COMPONENTS
        )
        span = 2 * SPAN if self.settings.may_round and len(moments.mean) <= _NARROW else SPAN
        self._span = span if has_matrix else self.block_size
        self._work = moments.work_array(self._span)
        self._buffer = np.empty((self.block_size, self.settings.n_features), self.settings.dtype)
        self._fold(moments)

    def _follow(self, rows: np.ndarray, filled: np.ndarray) -> None:
        """Keep up what filling needs besides the moments."""
        self.persistence.follow(filled, self.settings.forgetting_factor)
        if self.settings.fills_gaps:
            self._ranges = self._ranges.joined(Ranges.of(rows))

    def _known_ranges(self) -> Ranges:
        if self.settings.fills_gaps:
            return self._ranges
        return Ranges.guessed(self.now().moments, self._seen)

    def _with_batch(self) -> "CovarianceStream":
        """This stream; or if sparse rows wait, a copy that has learnt them."""
        if self._batch.length and self._ahead is None:
            ahead, table = copy(self), self._batch.table()
            ahead._batch = sparse.Batch()
            is_whole = ahead._past is None and (ahead.count == 0 or ahead._seen.all())
            if is_whole and (moments := sparse.after_sparse(ahead._with_pending(), table)):
                ahead._seen = np.ones_like(self._seen)
                ahead._fold(moments)
                ahead._refresh_reference()
            else:
                for rows in pieces(table, table.dtype):
                    ahead.learn(rows)
            self._ahead = ahead
        return self._ahead or self

    def _end_batch(self) -> None:
        if self._batch.length:
            vars(self).update(vars(self._with_batch()))

    def _append(self, rows: np.ndarray) -> None:
        while len(rows):
            length = self.best_length()
            if len(rows) < length:  # the buffer must start at a block's edge, whatever the cuts
                length = max(self._room(), len(rows) - len(rows) % self.block_size)
            part, rows = rows[:length], rows[length:]
            if len(part) == length and (self._folds_freely or length == self.block_size):
                self._fold_rows(part)
            else:
                waiting = self._n_pending + len(part)
                self._buffer[self._n_pending : waiting] = part
                if waiting == self.block_size:  # uncounted until folded, in case of Ctrl-C
                    self._fold_rows(self._buffer)
                else:
                    self._n_pending = waiting
            if self.count >= self._next_reference:
                self._refresh_reference()

    @property
    def _folds_freely(self) -> bool:
        """Whether several blocks, or the rows up to the reference, may be folded as one."""
        return self.is_exact and self._past is None and not self._n_pending

    def _fold_rows(self, rows: np.ndarray) -> None:
        single = self._after_single(rows)
        if single is None and self._is_trial_due():
            # A model that was loaded or merged, or whose stream has changed, judges itself anew.
            first, rows = np.split(rows, [_TRIAL_ROWS if self.is_exact else len(rows)])
            self._fold(self._folded.after(first, self._work))
            now = self._snapshot(self._folded.count)
            self._tolerance, self._next_trial = now.tolerance(*now.outline()), 1.25 * self.count
            single = self._after_single(rows)
        elif single is None:
            self._tolerance = None
        if single:
            self._fold(single)
            return
        for start in range(0, len(rows), self._span):
            self._fold(self._folded.after(rows[start : start + self._span], self._work))

    def _is_trial_due(self) -> bool:
        is_whole = self._past is None and self.count >= max(self._next_trial, _TRIAL_ROWS)
        return is_whole and self.settings.may_round

    def _after_single(self, rows: np.ndarray) -> BlockMoments | None:
        if self._tolerance is None or len(rows) == 0:
            return None
        return self._folded.after_single(rows, self._tolerance, self._expected, self._work)

    def _fold(self, moments: BlockMoments) -> None:
        self._folded, self._n_pending = moments, 0
        self._quiet_until = 0
        self._snapshots: dict[int, Snapshot] = {}

    def _room(self) -> int:
        """The rows until the buffer is full or the reference is due."""
        return min(self.block_size - self._n_pending, max(1, self._next_reference - self.count))

    def _snapshot(self, count: int) -> Snapshot:
        snapshot = self._snapshots.get(count)
        if snapshot is None:
            rows = self._buffer[: count - self._folded.count]
            is_large = rows.size > _LARGE_PRODUCT
            moments = (is_large and self._after_single(rows)) or self._folded.after(rows)
            snapshot = Snapshot(self._whole(moments), self._reference)
            in_use = self._causal_span()[0], self.count
            kept = {key: value for key, value in self._snapshots.items() if key in in_use}
            self._snapshots = {**kept, count: snapshot}
        return snapshot

    def _causal_span(self) -> tuple[int, int]:
        """The samples that the causal model holds, and the count at which it is next refreshed."""
        arrival = None if self._past is None else self._past.moments.count
        first, stop = schedule.causal_span(self.count, self._folded, arrival)
        return max(first, self._folded.count), stop

    def _whole(self, moments: BlockMoments) -> BlockMoments:
        return moments if self._past is None else self._past.followed_by(moments)

    def _is_settled(self) -> bool:
        """Whether the latest channels have enough samples for their past to be fixed."""
        enough = min(SETTLING_SAMPLES * self._folded.scatter.rank, _NEGLIGIBLE * self._past_count)
        return self.count - self._past_count >= enough

    @property
    def _past_count(self) -> int:
        return 0 if self._past is None else self._past.moments.count

    def _with_pending(self) -> BlockMoments:
        return self._folded.after(self._buffer[: self._n_pending])

    def _schedule_reference(self) -> None:
        self._next_reference = schedule.next_reference(self.count, self._folded)

    def _refresh_reference(self) -> None:
        now, had_past = self.now(), self._past is not None
        values, self._reference = now.outline()
        self._tolerance = None if had_past else now.tolerance(values, self._reference)
        if self._is_settled() and self.count >= 2 * self._past_count:
            self._past = None
        # A sketch is more accurate for folding whole blocks, so it keeps its first rows waiting.
        if self._past is None and (self.is_exact or self.count >= self.block_size or had_past):
            self._fold(now.moments)
        self._snapshots = {self.count: now}
        self._schedule_reference()

    def _meet_channels(self, rows: np.ndarray) -> int:
        """Take in channels first read in the first row; count the rows until the next such."""
        if self._seen.all():
            return len(rows)
        gaps = np.isnan(rows)
        new = ~(self._seen | gaps[0])
        if new.any():
            self.persistence.last = np.where(new, rows[0], self.persistence.last)
            self._open_channels(new, rows[0])
        later = np.flatnonzero(~gaps[:, ~self._seen].all(axis=1))
        return int(later[0]) if len(later) else len(rows)

    def _open_channels(self, new: np.ndarray, level: np.ndarray) -> None:
        """Set the samples so far apart, as a past in which the ``new`` channels are unknown."""
        self._seen = self._seen | new
        if self.count == 0:
            return
        moments = self.now().moments
        if self.settings.center:  # until they have a model, their gaps are filled with this
            moments = replace(moments, mean=np.where(new, level, moments.mean))
        if self._past is not None and not self._is_settled():
            new = new | self._past.lacking
        self._past, self._tolerance = EarlierMoments(moments, new), None
        self._fold(moments.emptied())

    def _join(self, moments: BlockMoments, seen: np.ndarray) -> None:
        """Continue with the moments of samples in which only the ``seen`` channels were read."""
        if self.count == 0:
            self._seen = seen
            self._start_from(replace(moments, settings=self.settings))
            return
        if self.is_exact != isinstance(moments.scatter, ExactScatter):
            moments = as_sketch(moments, self.settings.n_components)
            whole = as_sketch(self.now().moments, self.settings.n_components)
            self._past = None
            self._start_from(whole)
        if (lacking := self._seen & ~seen).any():
            moments = completed(moments, lacking, self.now().moments)
        if (new := seen & ~self._seen).any():
            self._open_channels(new, moments.mean)
        self._fold(self._with_pending().merged(moments))
