"""The anomaly monitor."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from eigenstream import modelfile
from eigenstream.kernels import compiled
from eigenstream.kernels.fleet import monitor_fleet
from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.loop import accept
from eigenstream.kernels.monitor.regime import enough_readings
from eigenstream.kernels.monitor_rows import (
    AFTER_BREAK,
    IGNORE,
    TRIED,
    impute_rows,
    monitor_rows,
)
from eigenstream.kernels.stack import Stack
from eigenstream.modelfile.saved import with_prefix
from eigenstream.monitoring import inputs, settings
from eigenstream.monitoring.results import Event, Reading, Readings, events_of
from eigenstream.monitoring.selection import select_channels
from eigenstream.monitoring.spectrum import Spectrum, spectrum_of
from eigenstream.trackers import parameters
from eigenstream.trackers.estimator import NotFittedError
from eigenstream.trackers.lifecycle import Model, exclusive
from eigenstream.trackers.validation import Table

#: One sample's values before it is scored, by the bytes of a number.
_UNSCORED = {size: np.full((1, 4), np.nan, f"f{size}") for size in (4, 8)}
_NORMAL = {size: np.zeros(1, f"f{size}") for size in (4, 8)}


def _count(field: str) -> Any:
    return property(lambda monitor: int(getattr(monitor._state, field)))


class Monitor(Model):
    """Tell when a stream of sensor readings goes wrong, and in which channels.

    It learns the readings' levels and relations, and how they follow from the earlier samples, in
    each of a few operating regimes. A sample is scored before it is learnt, against a limit that
    calibrates itself. A fault stays in alarm until it is gone, or until ``accept`` is called.
    Results depend neither on how the stream is cut into calls nor, but for angles, on the
    channels' units. NaN and infinity are gaps, which are filled from the other channels. A sample
    costs O(n²), or O(nk) from 4k channels on, and memory is fixed.

    Parameters
    ----------
    n_components : float or int
        The least share of variance that ``components_`` holds, or their number k. From 4k
        channels on, only a subspace of k directions is tracked; with a share, k is 32.
    warmup : int
        Samples of normal running to learn from before any is scored.
    threshold : float
        The sensitivity: the limit lies this many standard deviations above the usual log score.
        Lower gives more alarms.
    smoothing : int
        Samples over which weak evidence is averaged. Alarms closer than this are one event.
    memory : int
        Samples over which a regime is remembered. Slower changes are learnt, not flagged.
    relearn_after : "auto", int or None
        When a state becomes a regime unasked. With None, never. With "auto", never after ``fit``,
        and otherwise once it has come and gone twice or more, for 1,000 samples in all. A number
        is for plants that no one attends: any state that has alarmed for so many samples does.
    max_regimes : int
        The most regimes that are remembered.
    adapt : bool
        With False, what is normal never changes after ``fit`` or the warm-up, so wear is flagged.
    inputs : list of str or int, or None
        Channels, by name or position, that explain the others and are never blamed: weather,
        load, set points.
    dtype : None, "float32" or "float64"
        The precision of the model; None is float64.

    Attributes
    ----------
    n_samples_seen_, n_filled_, n_alarms_, n_events_, n_regimes_ : int
        Counts of samples, gaps, alarming samples, closed events and new regimes, since ``fit``.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n,)
        Present if the channels were named.
    """

    n_samples_seen_, n_filled_ = _count("seen"), _count("n_filled")
    n_alarms_, n_events_, n_regimes_ = _count("n_alarms"), _count("n_events"), _count("n_regimes")

    _fixed_parameters = ("n_components", "warmup", "max_regimes", "inputs", "dtype")

    def __init__(
        self,
        n_components: float = 0.95,
        warmup: int = 400,
        *,
        threshold: float = settings.THRESHOLD,
        smoothing: int = 10,
        memory: int = 20_000,
        relearn_after: int | str | None = "auto",
        max_regimes: int = 4,
        adapt: bool = True,
        inputs: Sequence[str | int] | None = None,
        dtype: Any = None,
    ) -> None:
        self.n_components = n_components
        self.warmup = warmup
        self.threshold = threshold
        self.smoothing = smoothing
        self.memory = memory
        self.relearn_after = relearn_after
        self.max_regimes = max_regimes
        self.adapt = adapt
        self.inputs = inputs
        self.dtype = dtype

    @exclusive
    def fit(self, X: Any, y: object = None, names: Sequence[str] | None = None) -> Self:
        """Start afresh from a history of shape (m, n) that is known to be normal, all of it.

        Its rows raise no events, and later samples are counted from 0.
        """
        table, names = inputs.table_of(X, names)
        return self.fit_blocks([table], names, n_rows=table.shape[0])

    def fit_blocks(
        self, blocks: Any, names: Sequence[str] | None = None, n_rows: int | None = None
    ) -> Self:
        """``fit`` on an iterable of blocks of rows, in fixed memory.

        A history shorter than ``warmup`` needs its length as ``n_rows``.
        """
        return self._fit_blocks(zip(blocks, repeat(None)), names, n_rows, for_fleet=False)

    @exclusive
    def _fit_blocks(
        self, blocks: Any, names: Sequence[str] | None, n_rows: int | None, for_fleet: bool
    ) -> Self:
        """Each block comes with its rows' ``kinds``.

        ``for_fleet`` learns with a fleet's loop, so that its first run compiles only that.
        """
        history = None
        for block, kinds in blocks:
            table, names = inputs.table_of(block, names)
            if history is None:
                history = type(self)(**self.get_params()).start(table.shape[1], names)
                warmup = max(min(self.warmup, n_rows or self.warmup), settings.SHORTEST_WARMUP)
                fresh = history._state.arrays()
                history._state = settings.new_detector(
                    self, table.shape[1], history.dtype_, is_fitting=True, warmup=warmup
                )
                history._state.restore(fresh)
            history.admit(table, names)
            if for_fleet:
                _learn_in_stack(history._state, table, checked_kinds(kinds, table, history.dtype_))
            else:
                history._watch(table, checked_kinds(kinds, table, history.dtype_))
        age = 0 if history is None else int(history._state.age)
        least = max(settings.SHORTEST_WARMUP, min(self.warmup, n_rows or self.warmup) * 3 // 4)
        if history is None or age < least:
            raise ValueError(
                f"The history has {age:,} rows with a reading, and at least {least:,} are needed. "
                "Give more of normal running, or shorten `warmup`."
            )
        settings.end_history(history._state)
        state = self._new_state(history.n_features_in_, history.dtype_)
        state.restore(history._state.arrays())
        state.age = self.warmup
        self._install(state, history.n_features_in_, history.dtype_, names)
        return self

    @exclusive
    def process(self, X: Any, names: Sequence[str] | None = None, kinds: Any = None) -> Readings:
        """Score and learn rows of shape (m, n). ``names`` names the columns of a plain array.

        ``kinds`` has a number for each row: 0 as usual, 1 for a known fault, which is judged but
        never learnt, or 2 to do neither. Add 4 where rows are missing before it, so that a
        counter's step is not taken for its rate.
        """
        table, names = inputs.table_of(X, names)
        kinds = checked_kinds(kinds, table, float)
        self.admit(table, names)
        values, events = self._watch(table, kinds.astype(self.dtype_, copy=False))
        score, limit, t2, q = values.T.astype(float, order="C")
        return Readings(score, limit, score > limit, t2, q, events)

    def update(self, x: Any, names: Sequence[str] | None = None) -> Reading:
        """Score and learn one sample of shape (n,).

        This is fastest with an array of the model's dtype, and no names.
        """
        with self._lock:
            is_plain = type(x) is np.ndarray and names is None and "_kernel" in self.__dict__
            if is_plain and x.dtype is self.dtype_ and x.shape == (self.n_features_in_,):
                rows = np.ascontiguousarray(x)[None]
            else:
                table, names = inputs.row_of(x, names)
                self.admit(table, names)
                (rows,) = inputs.pieces(table, self.dtype_)
            values = _UNSCORED[rows.itemsize].copy()
            is_quiet = self._kernel(self._state.address, rows, _NORMAL[rows.itemsize], values)
            return _reading(values, [] if is_quiet else self._closed_events())

    @exclusive
    def accept(self) -> list[Event]:
        """Make the state that is in alarm now a normal one, beside those that were.

        Returns its events, which close as ``new_regime``. With no alarm it does nothing.
        """
        if self.open_event is None:
            return []
        compiled(accept, Detector, self.dtype_)(self.state.address)
        return self._closed_events()

    @exclusive
    def with_channels(self, names: Sequence[str]) -> Self:
        """A copy that watches these channels, in this order, and keeps what it knows of each.

        A new channel is judged once it has been seen enough: see ``unjudged_channels``. An input
        that is left out is no longer one, and an event that has no channel left is dropped.
        """
        old, names = self.channel_names_, list(names)
        choice = np.array(names, object)[:, None] == np.array(old, object)
        if not choice.any() or len(set(names)) < len(names):
            raise ValueError(
                f"The channels {names} must differ from each other, and include one of {old}."
            )
        are_inputs = choice @ self.state.channels.is_input > 0
        monitor = type(self)(**self.get_params())
        monitor.inputs = np.array(names)[are_inputs].tolist() or None
        monitor.n_components = settings.same_layout(self.n_components, len(old), len(names))
        select_channels(self._state, monitor.start(len(names), names)._state, choice * 1.0)
        return monitor

    @exclusive
    def score_one(self, x: Any, names: Sequence[str] | None = None) -> Reading:
        """What ``update`` would return, without events. Nothing is learnt or changed."""
        table, names = inputs.row_of(x, names)
        if not self.ready:
            return _reading(np.full((1, 4), np.nan), [])
        self._check_columns(table, names)
        return _reading(*self._watch(table, np.full(1, TRIED, self.dtype_)))

    @exclusive
    def impute(self, X: Any, names: Sequence[str] | None = None) -> np.ndarray:
        """A copy of ``X`` with each gap replaced by what the rest of its row implies.

        Blank out a channel to see what was expected of it. Nothing is learnt or changed.
        """
        table, names = inputs.table_of(X, names)
        state = self._ready_state()
        self._check_columns(table, names)
        filled = np.vstack([*inputs.pieces(table, self.dtype_), np.empty((0, table.shape[1]))])
        filled = filled.astype(self.dtype_, order="C")
        compiled(impute_rows, Detector, self.dtype_)(state.address, filled)
        return filled

    @property
    def ready(self) -> bool:
        """Whether samples are scored: after the warm-up, or after ``fit``."""
        return self.is_started and bool(self._state.age >= self._state.warmup)

    @property
    def warming_up(self) -> bool:
        """Whether the next sample will go unscored."""
        return not self.ready

    @property
    @exclusive
    def open_events(self) -> list[Event]:
        """The events in progress, of any kind, as far as they have come. The oldest is first."""
        return events_of(self._state, self.channel_names_, are_open=True) if self.ready else []

    @property
    def open_event(self) -> Event | None:
        """The oldest alarm in progress."""
        return next((event for event in self.open_events if event.kind == "alarm"), None)

    @property
    def channel_names_(self) -> list[str]:
        """The channels' names, or else x0, x1 and so on."""
        return self._feature_names or [f"x{i}" for i in range(self.n_features_in_)]

    @property
    @exclusive
    def unjudged_channels(self) -> list[str]:
        """The channels that the present regime has yet to see enough of, having started late."""
        bank = self._ready_state().bank
        regime = bank.regimes[bank.current]
        is_unjudged = regime.weights < enough_readings(regime)
        return [self.channel_names_[i] for i in np.flatnonzero(is_unjudged)]

    @property
    def n_components_(self) -> int:
        """The number of rows of ``components_``."""
        return len(self._spectrum().variances)

    @property
    def components_(self) -> np.ndarray:
        """Orthonormal rows of shape (k, n), in the current regime's standardised innovations."""
        return self._spectrum().components

    @property
    def explained_variance_(self) -> np.ndarray:
        """The variance along each component, where a channel has 1."""
        return self._spectrum().variances

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """Each component's share of the variance."""
        spectrum = self._spectrum()
        return spectrum.variances / spectrum.total

    @exclusive
    def to_saved(self) -> modelfile.SavedModel:
        """All that the monitor is, as plain data. Arrays that are still zero are left out."""
        saved = super().to_saved()
        saved.arrays = {
            name: array
            for name, array in saved.arrays.items()
            if array.any() or name == "channels.count"  # one array vouches for the width
        }
        return saved

    @classmethod
    def from_saved(cls, saved: modelfile.SavedModel) -> Self:
        """The inverse of ``to_saved``. Rows under ``pending.`` are still to be learnt."""
        monitor = super().from_saved(saved)
        if pending := with_prefix(saved.arrays, "pending."):
            monitor.process(np.where(pending["gaps"], np.nan, pending["rows"]))
        return monitor

    def _restored(self, n_features: int, dtype: np.dtype, arrays: Any) -> Detector:
        state = self._new_state(n_features, dtype)
        zeros = {name: np.zeros_like(array) for name, array in state.arrays().items()}
        state.restore(zeros | {k: v for k, v in arrays.items() if not k.startswith("pending.")})
        settings.check_places(state)
        return state

    def _apply_new_parameters(self) -> None:
        if self._state.age < min(self.warmup, self._state.warmup):  # its end has not been reached
            self._fixed_values["warmup"] = self.warmup
        super()._apply_new_parameters()

    def _check_parameters(self, n_features: int) -> None:
        super()._check_parameters(n_features)
        settings.check_parameters(self, n_features)

    def _model_dtype(self, data: np.dtype) -> np.dtype:
        dtype = parameters.model_dtype(self.dtype, np.dtype(float))
        if dtype.kind == "c":
            raise ValueError(f"dtype={self.dtype!r} is not valid. Choose float32 or float64.")
        return dtype

    def _new_state(self, n_features: int, dtype: np.dtype) -> Detector:
        return settings.new_detector(self, n_features, dtype)

    def _start(self, table: Table, names: list[str] | None) -> bool:
        self._check_parameters(table.shape[1])
        flags = settings.input_flags(self.inputs, names, table.shape[1])
        has_gaps = super()._start(table, names)
        self._state.channels.is_input = flags
        return has_gaps

    def _check_values(self, table: Table, dtype: np.dtype) -> bool:
        return True  # any real number is a reading or a gap

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _parameters_changed(self) -> None:
        self.__dict__.pop("_kernel", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_kernel"}

    def _ready_state(self) -> Detector:
        if not self.ready:
            raise NotFittedError(
                f"This Monitor is still in its warm-up of {self.warmup} samples. "
                "Give it more with process or update, or call fit."
            )
        state: Detector = self.state
        return state

    @exclusive
    def _spectrum(self) -> Spectrum:
        state = self._ready_state()
        if state.derived is None or state.derived[0] != state.seen:
            innovations = state.bank.regimes[state.bank.current].innovations
            state.derived = state.seen, spectrum_of(innovations, self.n_components)
        spectrum: Spectrum = state.derived[1]
        return spectrum

    @cached_property
    def _kernel(self) -> Any:
        return compiled(monitor_rows, Detector, self.dtype_, read_only=2)

    def _closed_events(self) -> list[Event]:
        return events_of(self._state, self.channel_names_, are_open=False)

    def _watch(self, table: Table, kinds: np.ndarray) -> tuple[np.ndarray, list[Event]]:
        """Go through a checked table. Return each row's four values, and the events it closed."""
        values = np.full((table.shape[0], 4), np.nan, self.dtype_)
        kernel, address = self._kernel, self._state.address
        events: list[Event] = []
        done = 0
        for rows in inputs.pieces(table, self.dtype_):
            while (last := kernel(address, rows, kinds[done:], values[done:])) < len(rows):
                events += self._closed_events()
                rows, done = rows[last + 1 :], done + last + 1
            done += len(rows)
        return values, events


def checked_kinds(kinds: Any, table: Table, dtype: Any) -> np.ndarray:
    """The rows' kinds, as the kernels take them."""
    if kinds is None:
        return np.zeros(table.shape[0], dtype)
    known = [kind + after for kind in range(IGNORE + 1) for after in (0, AFTER_BREAK)]
    if np.shape(kinds) != table.shape[:1] or not np.isin(kinds, known).all():
        raise ValueError(f"kinds must have one of {sorted(known)} for each of the rows.")
    return np.array(kinds, dtype)


def _learn_in_stack(state: Any, table: Table, kinds: np.ndarray) -> None:
    (stack := Stack(state)).grow(1)
    kernel = compiled(monitor_fleet, state.compiled_class(), state.dtype, read_only=2)
    for rows in inputs.pieces(table, state.dtype):
        places, values = np.zeros(len(rows), state.dtype), np.empty((len(rows), 4), state.dtype)
        while len(rows):
            done = min(kernel(stack.address, places, rows, kinds, values) + 1, len(rows))
            rows, kinds = rows[done:], kinds[done:]
    state.restore(stack.arrays_of(0))


def _reading(values: np.ndarray, events: list[Event]) -> Reading:
    score, limit, t2, q = values.tolist()[0]
    return tuple.__new__(Reading, (score, limit, score > limit, t2, q, events))  # twice as fast
