"""StreamingPCA's state: moments, and a buffer that makes the cutting of the stream irrelevant.

Everything that is not done for every row happens at sample counts that the stream alone
decides: folding the buffer into the moments, refreshing the signs' reference, and refreshing the
model that fills gaps.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.modelfile.saved import check_arrays
from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.gaps import Persistence
from eigenstream.trackers.covariance.moments import BlockMoments, CovarianceSettings
from eigenstream.trackers.covariance.sketch import SketchedScatter, rank_for
from eigenstream.trackers.covariance.snapshot import Snapshot
from eigenstream.trackers.parameters import MAX_COMPONENTS

#: Up to this width the exact scatter costs no more than a sketch of real data.
ALWAYS_EXACT = 768
#: The most rows by which the model behind causal fills and scores may lag.
MAX_LAG = 512


def _empty_scatter(settings: CovarianceSettings) -> ExactScatter | SketchedScatter:
    n_features, rank = settings.n_features, rank_for(settings.n_components)
    if n_features <= min(max(ALWAYS_EXACT, 8 * rank), MAX_COMPONENTS):
        return ExactScatter(np.zeros((n_features, n_features), settings.dtype))
    factor = np.zeros((min(rank, n_features), n_features), settings.dtype)
    return SketchedScatter(factor, np.zeros(n_features), settings.n_components)


class CovarianceStream:
    """All that StreamingPCA has learnt."""

    def __init__(self, settings: CovarianceSettings) -> None:
        self.settings = settings
        n_features, dtype = settings.n_features, settings.dtype
        #: Earlier components, whose signs later ones follow.
        self._reference = np.zeros((0, n_features), dtype)
        self._next_reference = 0
        #: Channels that have had a reading.
        self._seen = np.zeros(n_features, bool)
        self.persistence = Persistence(np.zeros(n_features, dtype), np.zeros(n_features), 0.0)
        mean = np.zeros(n_features, dtype)
        self._start_from(BlockMoments(settings, 0, 0.0, 0.0, mean, _empty_scatter(settings)))
        self._schedule_reference()

    @property
    def count(self) -> int:
        """The samples learnt."""
        return self._folded.count + self._n_pending

    @property
    def is_exact(self) -> bool:
        """Whether the whole scatter matrix is kept."""
        return isinstance(self._folded.scatter, ExactScatter)

    def now(self) -> Snapshot:
        """The model of all the samples so far."""
        return self._snapshot(self.count)

    def learn(self, rows: np.ndarray) -> None:
        """Learn rows without gaps."""
        if len(rows) and not self._seen.all():
            self._meet_channels(rows[:1])
        self._append(rows)

    def learn_with_gaps(self, rows: np.ndarray) -> None:
        """Learn rows that may have gaps."""
        if np.isnan(np.vdot(rows, rows)):
            for _ in self.fill_and_learn(rows):
                pass
            return
        for start in range(0, len(rows), self.block_size):
            part = rows[start : start + self.block_size]
            self._meet_channels(part[:1])
            self.persistence.follow(part, self.settings.forgetting_factor)
            self._append(part)

    def fill_and_learn(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Snapshot]]:
        """Learn rows that may have gaps; yield runs of filled rows and the model before each."""
        while len(rows):
            lag = self._lag()
            part = rows[: min(lag - self.count % lag, self._room())]
            part = part[: self._meet_channels(part)]
            rows = rows[len(part) :]
            before = self._recent()
            if np.isnan(part).any():
                part = before.fill(part)
            self.persistence.follow(part, self.settings.forgetting_factor)
            self._append(part)
            yield part, before

    def forecast(self, previous: np.ndarray | None) -> np.ndarray:
        """The expected row after ``previous``, or after the last one learnt."""
        return self.persistence.forecast(self._recent().moments, previous)

    def merge(self, later: "CovarianceStream") -> None:
        """Continue this stream with another."""
        if later.count == 0:
            return
        first, second = self.now().moments, later.now().moments
        if self.is_exact != later.is_exact:
            first, second = self._as_sketch(first), self._as_sketch(second)
        # A channel that one side never saw has no mean there to differ from the other's.
        first = replace(first, mean=np.where(self._seen, first.mean, second.mean))
        second = replace(second, mean=np.where(later._seen, second.mean, first.mean))
        reference = self.now().eigen[1] if self.count else later._reference
        decay = self.settings.forgetting_factor**later.count
        self._seen = self._seen | later._seen
        self.persistence.merge(later.persistence, decay)
        self._reference = reference
        self._start_from(first.merged(second))
        self._schedule_reference()

    def adopt(self, moments: BlockMoments, components: np.ndarray) -> None:
        """Start from moments gathered elsewhere, keeping the signs of ``components``."""
        self._start_from(moments)
        self._reference = components
        self._seen[:] = True
        self._schedule_reference()

    def arrays(self) -> dict[str, np.ndarray]:
        """The state by name. These names are part of the model file's format."""
        moments, scatter = self._folded, self._folded.scatter
        values = {
            "count": np.int64(moments.count),
            "weight": moments.weight,
            "squared_weight": moments.squared_weight,
            "mean": moments.mean,
            "pending": self._buffer[: self._n_pending],
            "forgetting_factor": self.settings.forgetting_factor,
            "reference": self._reference,
            "next_reference": np.int64(self._next_reference),
            "seen": self._seen,
            "last": self.persistence.last,
            "squared_steps": self.persistence.squared_steps,
            "step_weight": self.persistence.weight,
        }
        if self.is_exact:
            values["scatter"] = scatter.matrix
        else:
            values.update(factor=scatter.factor, diagonal=scatter.diagonal, loss=scatter.usual_loss)
        return {name: np.array(value) for name, value in values.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Copy in what ``arrays`` gave, whichever kind of scatter that state kept."""
        settings = self.settings
        self._check(arrays)
        copies = {name: np.array(array, order="C") for name, array in arrays.items()}
        scatter: ExactScatter | SketchedScatter
        if "scatter" in copies:
            scatter = ExactScatter(copies["scatter"])
        else:
            factor, diagonal, loss = copies["factor"], copies["diagonal"], float(copies["loss"])
            scatter = SketchedScatter(factor, diagonal, settings.n_components, loss)
        if scatter.rank < settings.n_components:
            raise ValueError(f"only {scatter.rank} components of these wide samples were kept")
        weights = float(copies["weight"]), float(copies["squared_weight"])
        self._start_from(
            BlockMoments(settings, int(copies["count"]), *weights, copies["mean"], scatter)
        )
        self._reference, self._next_reference = copies["reference"], int(copies["next_reference"])
        self._seen = copies["seen"]
        self.persistence = Persistence(
            copies["last"], copies["squared_steps"], float(copies["step_weight"])
        )

        pending = copies["pending"]
        earlier = settings._replace(forgetting_factor=float(copies["forgetting_factor"]))
        if earlier == settings and len(pending) < self.block_size:
            self._buffer[: len(pending)] = pending
            self._n_pending = len(pending)
        else:
            # Waiting rows keep the forgetting under which they arrived.
            moments = replace(self._folded, settings=earlier).after(pending)
            self._fold(replace(moments, settings=settings))
            self._schedule_reference()

    def __getstate__(self) -> tuple[CovarianceSettings, dict[str, np.ndarray]]:
        return self.settings, self.arrays()

    def __setstate__(self, state: tuple[CovarianceSettings, dict[str, np.ndarray]]) -> None:
        self.settings = state[0]
        self.restore(state[1])

    def _check(self, arrays: dict[str, np.ndarray]) -> None:
        n_features, dtype = self.settings.n_features, self.settings.dtype

        def table(name: str) -> tuple[tuple[int, ...], Any]:
            return (*np.shape(arrays.get(name, [0]))[:1], n_features), dtype

        layout = {
            **dict.fromkeys(("count", "next_reference"), ((), np.int64)),
            **dict.fromkeys(("weight", "squared_weight", "step_weight"), ((), float)),
            **dict.fromkeys(("mean", "last"), ((n_features,), dtype)),
            "forgetting_factor": ((), float),
            "pending": table("pending"),
            "reference": table("reference"),
            "seen": ((n_features,), bool),
            "squared_steps": ((n_features,), float),
        }
        if "scatter" in arrays:
            layout["scatter"] = (n_features, n_features), dtype
        else:
            layout.update(factor=table("factor"), diagonal=((n_features,), float), loss=((), float))
        like = {
            name: np.broadcast_to(np.zeros((), kind), shape)
            for name, (shape, kind) in layout.items()
        }
        check_arrays(arrays, like)

    def _start_from(self, moments: BlockMoments) -> None:
        n_features = self.settings.n_features
        if isinstance(moments.scatter, ExactScatter):
            self.block_size = 2048 if n_features <= 128 else 1024
        else:
            self.block_size = max(moments.scatter.rank, min(512, 3_000_000 // n_features))
        self._buffer = np.empty((self.block_size, n_features), self.settings.dtype)
        self._work = moments.work_array(self.block_size)
        self._fold(moments)

    def _append(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self._room()
            part, rows = rows[:room], rows[room:]
            waiting = self._n_pending + len(part)
            if len(part) == self.block_size:
                self._fold(self._folded.after(part, self._work))
            elif waiting == self.block_size:
                self._buffer[self._n_pending :] = part
                self._fold(self._folded.after(self._buffer, self._work))
            else:
                self._buffer[self._n_pending : waiting] = part
                self._n_pending = waiting
            if self.count >= self._next_reference:
                self._refresh_reference()

    def _fold(self, moments: BlockMoments) -> None:
        self._folded, self._n_pending = moments, 0
        self._snapshots: dict[int, Snapshot] = {}

    def _room(self) -> int:
        """The rows until the buffer is full or the reference is due."""
        return min(self.block_size - self._n_pending, max(1, self._next_reference - self.count))

    def _snapshot(self, count: int) -> Snapshot:
        snapshot = self._snapshots.get(count)
        if snapshot is None:
            moments = self._folded.after(self._buffer[: count - self._folded.count])
            snapshot = Snapshot(moments, self._reference)
            in_use = self._recent_count(), self.count
            kept = {key: value for key, value in self._snapshots.items() if key in in_use}
            self._snapshots = {**kept, count: snapshot}
        return snapshot

    def _recent(self) -> Snapshot:
        """The model that fills and scores the next row."""
        return self._snapshot(self._recent_count())

    def _recent_count(self) -> int:
        return max(self.count - self.count % self._lag(), self._folded.count)

    @property
    def _memory(self) -> float:
        forgetting = 1 - self.settings.forgetting_factor
        return 1 / forgetting if forgetting else np.inf

    def _lag(self) -> int:
        """The rows between refreshes of the causal model: at most an eighth of what it holds."""
        most = int(min(self.count / 8, self._memory / 8, MAX_LAG))
        return 1 << max(most.bit_length() - 1, 0)

    def _schedule_reference(self) -> None:
        """Wait until three quarters of the weight is new, or a refresh is worth its cost."""
        width = self.settings.n_features
        if self.is_exact:
            first, shortest = max(8, width // 4), max(64, 4 * width)
        else:
            first, shortest = self._folded.scatter.rank, self.block_size
        interval = min(3 * self.count, max(shortest, np.log(4) * self._memory))
        self._next_reference = self.count + max(first, int(interval))

    def _refresh_reference(self) -> None:
        now = self.now()
        self._reference = now.eigen[1]
        # A sketch is more accurate for folding whole blocks, so it keeps its first rows waiting.
        if self.is_exact or self.count >= self.block_size:
            self._fold(now.moments)
        self._snapshots = {self.count: now}
        self._schedule_reference()

    def _meet_channels(self, rows: np.ndarray) -> int:
        """Take in channels first read in the first row; count the rows until the next such.

        Such a channel's past, which was filled with zeros, becomes its first reading. Otherwise
        its offset would look like an enormous step.
        """
        if self._seen.all():
            return len(rows)
        gaps = np.isnan(rows)
        new = ~(self._seen | gaps[0])
        if new.any():
            self.persistence.last = np.where(new, rows[0], self.persistence.last)
            if self.settings.center:
                self._buffer[: self._n_pending, new] = rows[0, new]
                self._folded = replace(self._folded, mean=np.where(new, rows[0], self._folded.mean))
                self._snapshots = {}
            self._seen = self._seen | new
        later = np.flatnonzero(~gaps[:, ~self._seen].all(axis=1))
        return int(later[0]) if len(later) else len(rows)

    def _as_sketch(self, moments: BlockMoments) -> BlockMoments:
        if isinstance(moments.scatter, SketchedScatter):
            return moments
        n_components = self.settings.n_components
        values, directions = moments.scatter.eigen(moments.scale, rank_for(n_components))
        factor = np.sqrt(values)[:, None] * directions * moments.scale
        scatter = SketchedScatter(factor, moments.scatter.diagonal, n_components)
        return replace(moments, scatter=scatter)
