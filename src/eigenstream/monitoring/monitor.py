"""The anomaly monitor."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from eigenstream import modelfile
from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.monitor.detector import NEW_REGIME, NOTHING_CLOSED, Detector, monitor_rows
from eigenstream.monitoring import inputs, warmup
from eigenstream.monitoring.results import Event, Reading, Readings, describe
from eigenstream.trackers.validation import check_names

_COUNTS = ("n_samples_seen_", "n_filled_", "n_alarms_", "n_events_", "n_regimes_")
_UNSCORED = np.full((1, 4), np.nan)


class Monitor(BaseEstimator):
    """Tell when a stream of sensor readings goes wrong, and in which channels.

    Each channel is predicted from its own past, and ``ISVD`` tracks how the errors of those
    predictions move together. A sample is scored before it is learnt, against limits that
    calibrate themselves, and learning pauses during a lasting alarm. Results depend neither on
    the channels' units nor on how the stream is cut into calls. NaN and infinity are gaps, which
    are filled from the other channels. A sample costs O(nk + k³), and memory is O(nk) once the
    first warm-up is over.

    Parameters
    ----------
    n_components : float or int
        The least share of variance that the subspace holds, or its size k. The first warm-up
        fixes k.
    warmup : int
        Samples of normal running to learn from before any is scored.
    threshold : float
        The sensitivity: limits lie this many standard deviations above the usual log score.
        Lower gives more alarms.
    smoothing : int
        Samples over which weak evidence is averaged. Alarms closer than this are one event.
    memory : int
        Samples over which normal running is remembered. Slower changes are learnt, not flagged.
    relearn_after : int or None
        An event of this many samples is announced as a new regime, and the monitor warms up
        again on what follows. With None it lasts until the old regime returns.
    dtype : None, "float32" or "float64"
        The precision of the model; None is float64.

    Attributes
    ----------
    n_samples_seen_, n_filled_, n_alarms_, n_events_, n_regimes_ : int
        Counts of samples, gaps, alarming samples, closed events and new regimes.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n,)
        Present if the channels were named.
    """

    def __init__(
        self,
        n_components: float = 0.95,
        warmup: int = 400,
        *,
        threshold: float = 3.0,
        smoothing: int = 10,
        memory: int = 5000,
        relearn_after: int | None = 1000,
        dtype: Any = None,
    ) -> None:
        self.n_components = n_components
        self.warmup = warmup
        self.threshold = threshold
        self.smoothing = smoothing
        self.memory = memory
        self.relearn_after = relearn_after
        self.dtype = dtype

    def process(self, X: Any, names: Sequence[str] | None = None) -> Readings:
        """Score and learn rows of shape (m, n). ``names`` names the columns of a plain array."""
        table = self._admit(*inputs.table_of(X, names))
        values = np.full((table.shape[0], 4), np.nan, self._dtype)
        events: list[Event] = []
        start = 0
        for piece in inputs.pieces(table, self._dtype):
            events += self._watch(piece, values[start : start + len(piece)])
            start += len(piece)
        score, limit, t2, q = values.T.astype(float, order="C")
        return Readings(score, limit, score > limit, t2, q, events)

    def update(self, x: Any, names: Sequence[str] | None = None) -> Reading:
        """Score and learn one sample of shape (n,)."""
        table = self._admit(*inputs.row_of(x, names))
        rows = next(inputs.pieces(table, self._dtype))
        values = _UNSCORED.astype(self._dtype)
        if not self.ready:
            self._watch(rows, values)
            return _reading(values, [])
        # The same as _watch, without the array operations that cost more than the kernel does.
        reading = _reading(values, self._events(self._run(rows, values)))
        self.n_samples_seen_ += 1
        self.n_filled_ += int(self._detector.gaps)
        self.n_alarms_ += reading.alarm
        return reading

    def score_one(self, x: Any, names: Sequence[str] | None = None) -> Reading:
        """What ``update`` would return, without events. Nothing is learnt or changed."""
        table, names = inputs.row_of(x, names)
        if not self.ready:
            return _reading(_UNSCORED, [])
        self._check_columns(table.shape[1], names)
        self._follow_parameters()
        values = _UNSCORED.astype(self._dtype)
        self._run(next(inputs.pieces(table, self._dtype)), values, learns=False)
        return _reading(values, [])

    def save(self, path: modelfile.FilePath, metadata: dict[str, Any] | None = None) -> None:
        """Write the monitor atomically to one ``.npz`` file, for ``eigenstream.load``.

        ``metadata`` is any JSON object; ``modelfile.read_metadata`` gives it back.
        """
        saved = self.to_saved()
        saved.metadata = metadata or {}
        modelfile.write(path, saved)

    @property
    def ready(self) -> bool:
        """Whether the first warm-up is over."""
        return "_detector" in vars(self)

    @property
    def warming_up(self) -> bool:
        """Whether the next sample will go unscored, in the first warm-up or a later one."""
        return not self.ready or self._state.age < self._state.warmup

    @property
    def open_event(self) -> Event | None:
        """The event in progress, as far as it has come."""
        if not self.ready or not self._state.event.is_open:
            return None
        return describe(self._state.event, "alarm", self.channel_names_)

    @property
    def channel_names_(self) -> list[str]:
        """The channels' names, or else x0, x1 and so on."""
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{i}" for i in range(self.n_features_in_)]

    @property
    def n_components_(self) -> int:
        """The size k of the subspace."""
        return len(self._state.model.isvd.basis)

    @property
    def components_(self) -> np.ndarray:
        """Orthonormal rows of shape (k, n), in standardised prediction errors."""
        isvd = self._state.model.isvd
        rows = isvd.rotation @ isvd.basis
        largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
        return np.asarray(rows * np.sign(largest))

    @property
    def explained_variance_(self) -> np.ndarray:
        """The variance along each component, where a channel has 1."""
        model = self._state.model
        return np.asarray(np.maximum(model.isvd.energies, 0) / max(model.weight, 1))

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """Each component's share of the variance."""
        variances = self.explained_variance_
        outside = self._state.model.noise * (self.n_features_in_ - len(variances))
        return np.asarray(variances / (variances.sum() + outside or 1))

    @property
    def _state(self) -> Detector:
        if not self.ready:
            raise NotFittedError(
                f"This Monitor is still in its first warm-up of {self.warmup} samples. "
                "Give it more with process or update."
            )
        return self._detector

    def _admit(self, table: Any, names: list[str] | None) -> Any:
        if hasattr(self, "n_features_in_"):
            self._check_columns(table.shape[1], names)
            self._follow_parameters()
        else:
            self._begin(table.shape[1], names)
        return table

    def _begin(self, n_channels: int, names: list[str] | None) -> None:
        self._in_force = inputs.Settings.of(self).checked(n_channels)
        self._dtype = self._in_force.precision
        self._waiting: list[np.ndarray] = []
        self.n_features_in_ = n_channels
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        self.n_samples_seen_ = self.n_filled_ = self.n_alarms_ = 0
        self.n_events_ = self.n_regimes_ = 0

    def _check_columns(self, n_channels: int, names: list[str] | None) -> None:
        if names is not None and hasattr(self, "feature_names_in_"):
            check_names(names, self.channel_names_)
        if n_channels != self.n_features_in_:
            raise ValueError(
                f"X has {n_channels} features, but Monitor is expecting {self.n_features_in_} "
                "features as input. Give the same channels each time, with NaN for a gap."
            )

    def _follow_parameters(self) -> None:
        """Take up parameters that were changed in mid-stream."""
        wanted = inputs.Settings.of(self)
        if wanted != self._in_force:
            self._in_force.check_change(wanted.checked(self.n_features_in_))
            self._in_force = wanted
            if self.ready:
                self._restore(self._state.arrays())

    def _new_detector(self, k: int) -> Detector:
        return Detector(self._dtype, k=k, **self._in_force.for_kernel(self.n_features_in_))

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        detector = self._new_detector(len(arrays["model.isvd.basis"]))
        detector.restore(arrays)
        self._detector = detector

    def _run(self, rows: np.ndarray, values: np.ndarray, learns: bool = True) -> int:
        kernel = compiled(monitor_rows, Detector, self._dtype, read_only=1)
        return int(kernel(self._detector.address, rows, values, learns))

    def _watch(self, rows: np.ndarray, values: np.ndarray) -> list[Event]:
        """Go through a piece, write its values, and return the events that it closes."""
        is_read = np.isfinite(rows)
        done = 0 if self.ready else self._warm_up(rows, is_read)
        events = []
        while done < len(rows):
            before = self._detector.seen
            events += self._events(self._run(rows[done:], values[done:]))
            done += self._detector.seen - before
        self.n_samples_seen_ += len(rows)
        self.n_filled_ += rows.size - int(np.count_nonzero(is_read))
        self.n_alarms_ += int(np.count_nonzero(values[:, 0] > values[:, 1]))
        return events

    def _events(self, status: int) -> list[Event]:
        """Count and describe the event that the kernel stopped for, if any."""
        if status == NOTHING_CLOSED:
            return []
        self.n_events_ += 1
        self.n_regimes_ += status == NEW_REGIME
        kind = "new_regime" if status == NEW_REGIME else "alarm"
        return [describe(self._detector.event, kind, self.channel_names_)]

    def _warm_up(self, rows: np.ndarray, is_read: np.ndarray) -> int:
        """Keep rows for the first warm-up, fit when it is full, and return how many were used."""
        usable = np.flatnonzero(is_read.any(axis=1))[: self.warmup - len(self._waiting)]
        taken = list(np.where(is_read[usable], rows[usable], np.nan))
        if len(self._waiting) + len(taken) < self.warmup:
            self._waiting += taken
            return len(rows)
        fit = warmup.fit_channels(np.array(self._waiting + taken))
        is_count = isinstance(self.n_components, Integral)
        k = self.n_components if is_count else warmup.count_components(fit, self.n_components)
        detector = self._new_detector(int(k))
        warmup.train(detector, fit)
        used = int(usable[-1]) + 1
        detector.seen = self.n_samples_seen_ + used
        self._detector, self._waiting = detector, []
        return used

    def to_saved(self) -> modelfile.SavedModel:
        saved = modelfile.SavedModel("Monitor", self.get_params(), {}, {})
        if not hasattr(self, "n_features_in_"):
            return saved
        self._follow_parameters()
        saved.details = {
            "n_features": self.n_features_in_,
            "names": self.channel_names_ if hasattr(self, "feature_names_in_") else None,
            **{name: getattr(self, name) for name in _COUNTS},
        }
        if self.ready:
            saved.arrays = self._state.arrays()
        else:
            waiting = np.array(self._waiting, self._dtype).reshape(-1, self.n_features_in_)
            saved.arrays = {"waiting": np.nan_to_num(waiting), "gaps": np.isnan(waiting)}
        return saved

    @classmethod
    def from_saved(cls, saved: modelfile.SavedModel) -> Self:
        monitor = cls(**saved.parameters)
        if not saved.details:
            return monitor
        n_channels = int(saved.details["n_features"])
        monitor._begin(n_channels, inputs.checked_names(saved.details["names"], n_channels))
        for name in _COUNTS:
            setattr(monitor, name, int(saved.details[name]))
        if "waiting" not in saved.arrays:
            monitor._restore(saved.arrays)
            return monitor
        waiting = np.where(saved.arrays["gaps"], np.nan, saved.arrays["waiting"])
        if waiting.shape[1:] != (n_channels,) or len(waiting) >= monitor.warmup:
            raise ValueError(f"its warm-up rows have the wrong shape, {waiting.shape}")
        monitor._waiting = list(waiting.astype(monitor._dtype))
        return monitor


def _reading(values: np.ndarray, events: list[Event]) -> Reading:
    score, limit, t2, q = values[0].tolist()
    return Reading(score, limit, score > limit, t2, q, events)
