"""A model for each of many machines."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream import modelfile
from eigenstream.kernels import compiled
from eigenstream.kernels.fleet import accept_in_fleet, monitor_fleet, track_fleet
from eigenstream.kernels.stack import Stack
from eigenstream.loading import build
from eigenstream.modelfile.archive import MAX_FILE_BYTES
from eigenstream.modelfile.saved import with_prefix
from eigenstream.monitoring import Event, Monitor, Readings, inputs, settings
from eigenstream.monitoring.monitor import checked_kinds
from eigenstream.monitoring.results import events_of
from eigenstream.trackers import validation
from eigenstream.trackers.lifecycle import Model, exclusive
from eigenstream.trackers.per_sample import PerSampleTracker
from eigenstream.trackers.validation import Table

MAX_KEYS = 1_000_000
MAX_KEY_LENGTH = 1000
#: Numbers in the rows that are grouped by key at once, so that a state is fetched once for all.
PIECE_SIZE = 2**22


class Fleet(Model):
    """A copy of a monitor or a per-sample tracker for each key, made at the key's first row.

    Each key's results are those of a lone copy that is given its rows. Keys are text or numbers,
    and are kept as text, so 7, 7.0 and "7" are one key. There may be 1,000,000, or as many as
    fit a model file. ``fleet[key]`` is a copy of that key's model, as it stands; ``len``, ``in``
    and iteration give the keys, in the order of their first rows.

    Parameters
    ----------
    model : Monitor or per-sample tracker
        What each key starts as, trained or not. It is copied at the first call, and never changed.
        Another of the same shape may be set later: all keys then take its parameters.

    Attributes
    ----------
    n_samples_seen_ : int
        The sum of the keys' own.
    n_features_in_ : int
        The number of channels.
    feature_names_in_ : ndarray of shape (n,)
        Present if the channels were named.
    """

    _fixed_parameters = ()

    def __init__(self, model: Any) -> None:
        self.model = model

    @exclusive
    def process(
        self, keys: Any, X: Any, names: Sequence[str] | None = None, kinds: Any = None
    ) -> Readings:
        """``Monitor.process``, with a key for each row.

        An event has its ``key``, and counts that key's samples. Events come in the order of the
        rows that closed them.
        """
        self._check_kind(Monitor, "partial_fit")
        table, names = inputs.table_of(X, names)
        values, events = self._walk(keys, table, names, checked_kinds(kinds, table, np.uint8))
        score, limit, t2, q = values.T.astype(float, order="C")
        return Readings(score, limit, score > limit, t2, q, events)

    @exclusive
    def accept(self, key: Any) -> list[Event]:
        """``Monitor.accept``, for one key."""
        self._check_kind(Monitor, "partial_fit")
        if key not in self:
            raise KeyError(key)
        stack, place = self.state.stack, self._state.places[encoded([key])[0][0]]
        kernel = compiled(accept_in_fleet, stack.original.compiled_class(), stack.original.dtype)
        return self._events(place, are_open=False) if kernel(stack.address, place) else []

    @exclusive
    def with_channels(self, names: Sequence[str]) -> Self:
        """``Monitor.with_channels``, for every key and for those to come."""
        self._check_kind(Monitor, "partial_fit")
        fleet = self._with_room(self.state.template.with_channels(names), list(self))
        for place, key in enumerate(self):
            fleet._state.stack.put(place, self[key].with_channels(names).state.arrays())
        return fleet

    @exclusive
    def unjudged(self) -> np.ndarray:
        """For each key and channel, whether ``Monitor.unjudged_channels`` would list it."""
        states, template = self.state.stack[: len(self)], self._state.template
        weights, weight = (
            np.choose(
                states.bank.current.reshape(-1, 1),
                [getattr(r, name).reshape(len(self), -1) for r in states.bank.regimes],
            )
            for name in ("weights", "weight")
        )
        enough = np.maximum(np.minimum(template.state.bank.regimes[0].joining, weight / 2), 1)
        return np.asarray((weights < enough) | (states.age < template.warmup)[:, None])

    def partial_fit(self, keys: Any, X: Any) -> Self:
        """A tracker's ``partial_fit``, with a key for each row."""
        self.update(keys, X)
        return self

    @exclusive
    def update(self, keys: Any, X: Any) -> np.ndarray:
        """``partial_fit``, which returns each row's residual energy from before it was learnt."""
        self._check_kind(PerSampleTracker, "process")
        return self._walk(keys, *validation.as_table(X))[0][:, 0]

    @property
    @exclusive
    def open_events(self) -> list[Event]:
        """The monitors' events in progress, key by key."""
        return [event for key in self for event in self.open_events_of(key)]

    @exclusive
    def open_events_of(self, key: str) -> list[Event]:
        """Those of one key, given as text."""
        state = self.states_of(key)
        is_quiet = not (state.event.status or state.outages.n_open)
        return [] if is_quiet else self._events(self._state.places[key], are_open=True)

    def states_of(self, keys: str | list[str]) -> Any:
        """One key's live state to read, or arrays of each field for several. It is not guarded."""
        places = self.state.places
        index = places[keys] if isinstance(keys, str) else np.array([*map(places.get, keys)], int)
        return self._state.stack[index]

    @property
    @exclusive
    def n_samples_seen_(self) -> int:
        """The sum of the keys' own."""
        return int(self._state.stack[: len(self)].seen.sum())

    @exclusive
    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        saved = self.state.template.to_saved()
        saved.arrays = self._state.stack.arrays_of(self._state.places[encoded([key])[0][0]])
        return type(self._state.template).from_saved(saved)

    def __contains__(self, key: Any) -> bool:
        return (
            self.is_started
            and key == key
            and key is not None
            and (encoded([key])[0][0] in self._state.places)
        )

    @exclusive
    def __iter__(self) -> Iterator[str]:
        return iter(list(self._state.keys) if self.is_started else [])

    def __len__(self) -> int:
        return len(self._state.keys) if self.is_started else 0

    def set_params(self, **parameters: Any) -> Self:
        """Set ``model``, or its parameters as ``model__threshold`` and so on, for every key."""
        self.model = deepcopy(parameters.pop("model", self.model))
        super().set_params(**parameters)
        return self

    @exclusive
    def to_saved(self) -> modelfile.SavedModel:
        """All that the fleet is: the saved model that new keys start as, and the keys' states."""
        return self._saved(Stack.arrays)

    @exclusive
    def save(self, path: modelfile.FilePath, metadata: dict[str, Any] | None = None) -> None:
        """Write the fleet atomically to one ``.npz`` file, copying one field at a time."""
        modelfile.write(path, replace(self._saved(Stack.lazy_arrays), metadata=metadata or {}))

    def _saved(self, arrays_of: Callable[[Stack], dict[str, Any]]) -> modelfile.SavedModel:
        members = self.state if self.is_started else None
        saved = (members.template if members else self.model).to_saved()
        details = {"kind": saved.kind, "model": saved.details, "keys": members and list(self)}
        arrays = {f"model.{name}": array for name, array in saved.arrays.items()}
        if members:
            arrays |= {f"keys.{name}": array for name, array in arrays_of(members.stack).items()}
        return modelfile.SavedModel("Fleet", saved.parameters, details, arrays)

    @classmethod
    def from_saved(cls, saved: modelfile.SavedModel) -> Self:
        """The inverse of ``to_saved``."""
        kind, details, keys = (saved.details[name] for name in ("kind", "model", "keys"))
        arrays = with_prefix(saved.arrays, "model.")
        fleet = cls(build(modelfile.SavedModel(kind, saved.parameters, details, arrays)))
        if keys is not None:
            fleet._begin(fleet._copy_of_model())
            fleet._state.restore(keys, with_prefix(saved.arrays, "keys."))
        return fleet

    @classmethod
    def joined(cls, fleets: Sequence[modelfile.SavedModel], keys: list[str]) -> Self:
        """One fleet of several saved ones, which began as one model and share out these keys."""
        templates = (
            cls.from_saved(replace(saved, details=saved.details | {"keys": None})).model
            for saved in fleets
        )
        # One may have gone on in double precision.
        fleet = cls._with_room(max(templates, key=lambda model: model.state.dtype.itemsize), keys)
        for saved in fleets:
            places = np.array([fleet._state.places[key] for key in saved.details["keys"]], np.intp)
            fleet._state.stack.extend(with_prefix(saved.arrays, "keys."), places)
        return fleet

    @classmethod
    def _with_room(cls, model: Any, keys: list[str]) -> Self:
        """A fleet of these keys, whose states are yet to be put in."""
        (fleet := cls(model))._begin(deepcopy(model))
        fleet._state.add(keys)
        fleet._state.stack.reserve(len(keys))
        return fleet

    def _check_kind(self, kind: type, other: str) -> None:
        if not isinstance(self.model, kind) and isinstance(self.model, Monitor | PerSampleTracker):
            raise ValueError(f"A fleet of {type(self.model).__name__} takes its rows by {other}.")

    def _copy_of_model(self) -> Any:
        if not isinstance(self.model, Monitor | PerSampleTracker):
            raise ValueError(
                f"A Fleet takes a Monitor or a per-sample tracker, not {self.model!r}. Choose ISVD "
                "in place of StreamingPCA."
            )
        return deepcopy(self.model)

    def _begin(self, template: Any, earlier: "_Members | None" = None) -> None:
        members = _Members(template)
        if earlier is not None:
            members.add(earlier.keys)
            members.stack.take_over(earlier.stack)
        names = getattr(template, "feature_names_in_", None)
        self._install(members, template.n_features_in_, template.dtype_, names)

    def _start(self, table: Table, names: list[str] | None) -> bool:
        template = self._copy_of_model()
        has_gaps: bool = template.admit(table, names)
        self._begin(template)
        return has_gaps

    def _check_values(self, table: Table, dtype: np.dtype) -> bool:
        return bool(self._state.template.admit(table))

    @exclusive
    def _apply_new_parameters(self) -> None:
        old, new = self._state.template, self._copy_of_model()
        new.admit(np.empty((0, self.n_features_in_), self.dtype_), self._feature_names)
        # A lone model knows which of its parameters may change in mid-stream.
        changed = type(new) is type(old) and deepcopy(old).set_params(**new.get_params())
        if isinstance(new, Monitor) and isinstance(old, Monitor) and new.warmup != old.warmup:
            ages = self._state.stack[: len(self)].age
            if ages.max(initial=0) >= min(new.warmup, old.warmup):
                raise ValueError("warmup cannot change once a key has reached it. Set it back.")
        if not changed or _shapes_of(changed) != _shapes_of(old):
            raise ValueError(f"{new!r} does not fit what {old!r} learnt. Set the model back.")
        if new.state.dtype.itemsize < old.state.dtype.itemsize:
            new.widen()
        self._begin(new, self._state)

    def _walk(
        self, keys: Any, table: Table, names: Any, kinds: Any = None
    ) -> tuple[np.ndarray, list[Event]]:
        """Learn the rows. Return the values that the kernel gives for each, and closed events."""
        distinct, codes = encoded(keys)
        if len(codes) != table.shape[0]:
            raise ValueError(
                f"There are {len(codes):,} keys for {table.shape[0]:,} rows. Give one for each."
            )
        if not self.is_started:
            _check_keys(distinct, len(distinct), MAX_KEYS)
        self.admit(table, names)
        places = self._state.places_of(distinct)
        is_monitor = isinstance(self._state.template, Monitor)
        if not is_monitor:
            self._widen_if_due(places)
        stack = self._state.stack
        state, dtype = stack.original, stack.original.dtype
        real = np.finfo(dtype).dtype
        function = monitor_fleet if is_monitor else track_fleet
        kernel = compiled(function, state.compiled_class(), dtype, read_only=2)

        values = np.empty((len(codes), 4 if is_monitor else 1), real)
        closed = []
        step = max(1, PIECE_SIZE // table.shape[1])
        for start in range(0, len(codes), step):
            part = slice(start, start + step)
            order = grouped(codes[part], len(distinct))
            taken = table[part].take(order, 0) if type(table) is np.ndarray else table[part][order]
            owners = places[codes[part][order]].astype(real)
            more = [kinds[part][order].astype(real)] if is_monitor else []
            out, done = np.full_like(values[part], np.nan), 0
            for rows in (inputs if is_monitor else validation).pieces(taken, self.dtype_):
                rows = rows.astype(dtype, copy=False)
                while len(rows):
                    rest = (array[done:] for array in (*more, out))
                    if (last := kernel(stack.address, owners[done:], rows, *rest)) == len(rows):
                        break
                    events = self._events(int(owners[done + last]), are_open=False)
                    closed.append((start + order[done + last], events))
                    rows, done = rows[last + 1 :], done + last + 1
                done += len(rows)
            whole_row = f"V{out[0].nbytes}"  # which NumPy moves several times faster than numbers
            values[part].view(whole_row)[:, 0][order] = out.view(whole_row)[:, 0]
        return values, [event for _, events in sorted(closed) for event in events]

    def _widen_if_due(self, places: np.ndarray) -> None:
        """Go on in double precision once one key would, as all share a state."""
        stack = self._state.stack
        if 0 < stack.original.most_samples <= stack[places].seen.max(initial=0):
            self._begin(deepcopy(self._state.template).widen(), self._state)

    def _events(self, place: int, are_open: bool) -> list[Event]:
        members = self._state
        events = events_of(members.stack[place], members.template.channel_names_, are_open)
        return [replace(event, key=members.keys[place]) for event in events]


class _Members:
    """A fleet's state: the model that new keys start as, and the keys with their states."""

    def __init__(self, template: Any) -> None:
        self.template, self.stack = template, Stack(template.state)
        self.keys: list[str] = []
        self.places: dict[str, int] = {}

    def add(self, keys: Sequence[str]) -> None:
        count = len(self.keys) + len(keys)
        _check_keys(keys, count, min(MAX_KEYS, MAX_FILE_BYTES // self.stack.item_bytes))
        self.places.update(zip(keys, range(len(self.keys), count), strict=True))
        self.keys += keys

    def restore(self, keys: Sequence[str], arrays: dict[str, np.ndarray]) -> None:
        """Take in what a model file holds."""
        self.add(keys)
        if len(self.places) < len(keys) or not all(isinstance(key, str) for key in keys):
            raise ValueError("its keys are not distinct texts")
        self.stack.extend(arrays, np.arange(len(keys)))
        if isinstance(self.template, Monitor):
            settings.check_places(self.stack[: len(keys)])

    def places_of(self, keys: list[str]) -> np.ndarray:
        """The places of distinct keys. New ones are added."""
        places = np.fromiter(map(self.places.get, keys, repeat(-1)), np.intp, len(keys))
        if len(new := np.flatnonzero(places < 0)):
            self.add([keys[index] for index in new.tolist()])
            places[new] = self.stack.size + np.arange(len(new))
            self.stack.grow(len(new))
        return places


def grouped(codes: np.ndarray, count: int) -> np.ndarray:
    """The order that brings together equal codes, of those below ``count``, and keeps theirs."""
    # NumPy sorts 16 bits in linear time.
    digits = [codes, codes >> 16] if count > 2**16 else [codes]
    return np.lexsort([digit.astype(np.uint16) for digit in digits])


def _shapes_of(model: Any) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in model.state.arrays().items()}


def _check_keys(keys: Sequence[str], count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(
            f"There would be {count:,} keys, and this fleet's limit is {limit:,}. Check that the "
            "keys are names of machines, or share them among several fleets."
        )
    if len(longest := max(keys, key=len, default="")) > MAX_KEY_LENGTH:
        raise ValueError(
            f"The key {longest[:40]!r}... has {len(longest):,} characters, and the limit is "
            f"{MAX_KEY_LENGTH:,}. Check that the keys are names of machines."
        )


def encoded(keys: Any) -> tuple[list[str], np.ndarray]:
    """The distinct keys as text, in the order of their first rows, and each row's index in them."""
    if isinstance(keys, str | bytes) or not hasattr(keys, "__len__"):
        raise ValueError(f"keys={keys!r} is one key. Give one for each row.")
    try:
        array = keys if isinstance(keys, pa.Array) else pa.array(keys, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # text among numbers
        array = pa.array([encoded([key])[0][0] if len(keys) > 1 else str(key) for key in keys])
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count:
        row = pc.index(array.is_null(), True).as_py()
        raise ValueError(f"Row {row} has no key. Give it one, or leave it out.")
    if pa.types.is_nested(array.type):
        raise ValueError(f"Keys are text or numbers, not {array.type}. Join their parts as text.")
    coded = array.dictionary_encode()
    texts = coded.dictionary.cast(pa.string()).to_numpy(zero_copy_only=False)
    return texts.tolist(), coded.indices.to_numpy()
