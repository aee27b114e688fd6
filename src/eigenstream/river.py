"""Trackers and the monitor as river estimators, which take one dict of features at a time."""

import copy
import inspect
import math
import pickle
import warnings
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from eigenstream.extras import require
from eigenstream.monitoring.monitor import Monitor
from eigenstream.monitoring.results import Reading
from eigenstream.trackers.base import Tracker
from eigenstream.trackers.parameters import check_number
from eigenstream.trackers.streaming_pca import StreamingPCA

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")

#: A feature that first appears within this many samples joins the model.
DISCOVERY = 100
_ORDINARY = 1e14  # a sample of smaller norm is one that no tracker refuses

Features = Mapping[Hashable, Any]


class _Adapter:
    """Turns dicts, whose keys may come and go, into rows for a model of fixed width."""

    def _begin(self, template: Any, features: Sequence[Hashable] | None) -> None:
        self.features = features
        self._template = template
        if hasattr(template, "feature_names_in_"):
            features = template.feature_names_in_.tolist()
        width = getattr(template, "n_features_in_", None)
        if width is not None and (features is None or len(features) != width):
            raise ValueError(f"The model has learnt {width} unnamed features. Name them: features=")
        self._early: list[Features] | None = [] if features is None else None
        self._has_warned = False
        self._restart(list(features or ()))

    def _restart(self, names: list[Hashable]) -> None:
        self.features_ = names
        self._known = frozenset(names)
        self._model = copy.deepcopy(self._template)

    def _learn(self, values: list[Any]) -> None:
        raise NotImplementedError

    @property
    def _raw_memory_usage(self) -> int:
        """river would follow a compiled kernel into Numba, and count all of that."""
        return len(pickle.dumps(self))

    def _is_wide_enough(self) -> bool:
        size = self._model.n_components
        return len(self.features_) >= (size if isinstance(size, int) else 1)

    def learn_one(self, x: Features) -> None:
        """Learn a sample. A feature that is absent, None or NaN is a gap, and is filled."""
        if self._early is not None:
            self._discover(x, self._early)
            return
        if not (self._known.issuperset(x) or self._has_warned or self.features is not None):
            self._has_warned = True
            warnings.warn(
                f"{sorted(map(str, x.keys() - self._known))} are not among the model's features, "
                "so they and any other new ones are left out. List all that matter in features=.",
                stacklevel=2,
            )
        self._learn(list(map(x.get, self.features_)))

    def _discover(self, x: Features, early: list[Features]) -> None:
        """Start again on the samples so far whenever a new feature appears."""
        _row(list(x), list(x.values()))
        samples = [x]
        if not self._known.issuperset(x):
            self._restart(sorted(self._known.union(x), key=str))
            samples = [*early, x]
        if self._is_wide_enough() or len(early) + 1 >= DISCOVERY:
            for sample in samples:
                self._learn(list(map(sample.get, self.features_)))
        early.append(dict(x))
        if len(early) >= DISCOVERY:
            self._early = None


class Transformer(_Adapter, base.Transformer):
    """Any tracker as a river transformer, whose outputs are ``pc1``, ``pc2`` and so on.

    Parameters
    ----------
    tracker : a tracker, or None for ``StreamingPCA(2)``
        It is copied, with all that it has learnt. The copy fills gaps, unless it skips them.
    features : sequence or None
        The features to use. None takes those of the first 100 samples.
    max_lag : int
        The most samples from one refresh of the components to the next. It is also at most an
        eighth of the samples that the tracker remembers. 1 is always current, and far slower.
    """

    _waiting: list[list[Any]]  # checked rows, which the tracker learns together

    def __init__(
        self,
        tracker: Tracker | None = None,
        features: Sequence[Hashable] | None = None,
        max_lag: int = 256,
    ) -> None:
        _check_kind("tracker", tracker, Tracker)
        check_number("max_lag", max_lag, 1, 100_000)
        self.tracker, self.max_lag = tracker, max_lag
        template = StreamingPCA(2) if tracker is None else copy.deepcopy(tracker)
        if template.missing == "raise":
            template.missing = "fill"
        if getattr(template, "random_state", 0) is None:  # river expects clones to agree
            template.set_params(random_state=0)
        self._begin(template, features)

    @property
    def tracker_(self) -> Tracker:
        """The copy, having learnt every sample so far. Its columns are ``features_``."""
        if self._waiting:
            self._model.partial_fit(np.array(self._waiting, float))
            self._waiting = []
        return self._model

    def transform_one(self, x: Features) -> dict[str, float]:
        """The sample's scores. There are none until something has been learnt."""
        if not self._outputs:
            return {}
        values = list(map(x.get, self.features_))
        if _is_ordinary(values):
            row = np.array(values, float)
        else:
            row = self.tracker_.filled(_row(self.features_, values)[None])[0]
        row -= self._mean
        return dict(zip(self._outputs, row.dot(self._weights).tolist(), strict=True))

    def _restart(self, names: list[Hashable]) -> None:
        super()._restart(names)
        self._waiting = []
        self._outputs: list[str] = []
        self._until_refresh = 1
        self._refresh()

    def _learn(self, values: list[Any]) -> None:
        if self._outputs and _is_ordinary(values):
            self._waiting.append(values)
        else:
            self.tracker_.partial_fit(_row(self.features_, values)[None])
        self._until_refresh -= 1
        if self._until_refresh <= 0:
            self._refresh()

    def _refresh(self) -> None:
        tracker = self.tracker_
        if seen := getattr(tracker, "n_samples_seen_", 0):
            projection = tracker.projection()
            components, self._mean = projection.components, projection.mean
            self._weights = (components / projection.scale).T.copy()
            if projection.score_scale is not None:
                self._weights /= projection.score_scale
            if not tracker.is_minor:
                # A scaler downstream would learn such a component's rounding errors as its unit.
                variances = tracker.explained_variance_
                rounding = 0 if isinstance(tracker, StreamingPCA) else 1e-12 * variances[0]
                self._weights[:, variances <= rounding] = 0
            self._outputs = [f"pc{j + 1}" for j in range(len(components))]
            remembered = seen / (1 + seen * (1 - tracker.forgetting_factor))
            self._until_refresh = int(min(self.max_lag, remembered / 8))


class AnomalyDetector(_Adapter, base.AnomalyDetector):
    """``Monitor`` as a river anomaly detector.

    Parameters
    ----------
    monitor : Monitor, or None for the default one
        It is copied, with all that it has learnt.
    features : sequence or None
        The features to watch. None takes those of the first 100 samples.

    Attributes
    ----------
    reading_ : Reading or None
        That of the last sample learnt, with the events that it closed.
    """

    def __init__(
        self, monitor: Monitor | None = None, features: Sequence[Hashable] | None = None
    ) -> None:
        _check_kind("monitor", monitor, Monitor)
        self.monitor = monitor
        self._is_checked = False
        self.reading_: Reading | None = None
        self._begin(Monitor() if monitor is None else copy.deepcopy(monitor), features)

    @property
    def monitor_(self) -> Monitor:
        """The copy that learns. Its channels are ``features_``."""
        return self._model

    def score_one(self, x: Features) -> float:
        """The sample's score over its limit: above 1 is an alarm, and 0 means warming up."""
        if not self._model.ready:
            return 0.0
        reading = self._model.score_one(_row(self.features_, list(map(x.get, self.features_))))
        return 0.0 if math.isnan(reading.score) else reading.score / reading.limit

    def _learn(self, values: list[Any]) -> None:
        if not self._is_checked:
            _refuse_withholding_filter()
            self._is_checked = True
        names = None if self._model.ready else list(map(str, self.features_))
        self.reading_ = self._model.update(_row(self.features_, values), names)


def _refuse_withholding_filter() -> None:
    """Refuse to be taught by a river filter that withholds alarms. Only the stack can show one."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "learn_one":
            caller = frame.f_locals.get("self")
            if getattr(caller, "protect_anomaly_detector", False):
                raise ValueError(
                    f"{type(caller).__name__} withholds alarming samples, so events would never "
                    "open and a lasting change would alarm for ever. The monitor protects itself: "
                    "give the filter protect_anomaly_detector=False."
                )


def _check_kind(name: str, model: object, kind: type) -> None:
    if model is not None and not isinstance(model, kind):
        raise ValueError(
            f"{name}={model!r} is not an eigenstream {name}. Give one, or None for the default."
        )


def _is_ordinary(values: list[Any]) -> bool:
    try:
        return math.hypot(*values) < _ORDINARY
    except TypeError:
        return False


def _row(names: list[Hashable], values: list[Any]) -> np.ndarray:
    """The values as an array, with NaN for None."""
    if not _is_ordinary(values):
        for name, value in zip(names, values, strict=True):
            if value is not None and not isinstance(value, Real | np.bool_):
                raise ValueError(
                    f"The feature {name!r} is {value!r}, which is not a number. Encode it, or "
                    "leave it out with features= or river's compose.Discard."
                )
    return np.array(values, float)
