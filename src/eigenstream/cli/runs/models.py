"""The model that the options ask for: a new one, or the resumed one if they agree with it."""

import inspect
import json
from typing import Any

import eigenstream
from eigenstream.cli.messages import note
from eigenstream.cli.options import forgetting_factor
from eigenstream.cli.runs.request import MonitorRequest, Request, TrackRequest
from eigenstream.trackers.base import Tracker

DEFAULT_METHOD = "streamingpca"
DEFAULT_COMPONENTS = 5
#: Keywords that govern what comes next, and so may change when a model is resumed.
_ADJUSTABLE = {"forgetting_factor", "missing", "threshold", "smoothing", "memory", "relearn_after"}
_WITH_OPTIONS = {
    "n_components",
    "forgetting_factor",
    "standardize",
    "center",
    "missing",
    "random_state",
    "subspace",
}


def choose_tracker(request: TrackRequest, resumed: Any, n_features: int) -> Any:
    if resumed is not None and not isinstance(resumed, Tracker):
        raise ValueError(f"{request.model} holds a monitor. Resume it with `eigenstream monitor`.")
    method = _method(
        request.method or (DEFAULT_METHOD if resumed is None else type(resumed).__name__)
    )
    half_life = request.half_life
    given = _given(
        n_components=_count_or_share(request.components),
        forgetting_factor=None if half_life is None else forgetting_factor(half_life),
        standardize=request.standardize,
        center=request.center,
        missing=request.missing and request.missing.value,
        random_state=request.seed if "random_state" in _keywords(method) else None,
    )
    if request.minor and "subspace" in _keywords(method):
        given["subspace"] = "minor"
    given |= dict(_setting(text, method) for text in request.settings or ())

    if resumed is None:
        defaults = {"n_components": min(DEFAULT_COMPONENTS, n_features), "missing": "fill"}
        if "random_state" in _keywords(method):
            defaults["random_state"] = 0
        tracker = method(**defaults | given)
    else:
        if type(resumed) is not method:
            raise _conflict(request, "method", type(resumed).__name__, method.__name__)
        if resumed.missing == "raise":  # the default in Python, which the command does not offer
            resumed.missing = "fill"
        tracker = _agreeing(request, resumed, given)

    if request.minor and not is_minor(tracker):
        raise ValueError(
            f"{method.__name__} tracks only principal components. With --minor, choose a "
            f"--method from: {', '.join(_minor_methods())}."
        )
    if isinstance(tracker.n_components, int) and tracker.n_components > n_features:
        raise ValueError(
            f"-k {tracker.n_components} exceeds the {n_features} channels of the input. Choose at "
            f"most {n_features}, or make longer samples with --window."
        )
    return tracker


def choose_monitor(request: MonitorRequest, resumed: Any) -> Any:
    given = _given(
        n_components=_count_or_share(request.components),
        threshold=request.threshold,
        warmup=request.warmup,
        smoothing=request.smoothing,
        memory=request.memory,
    )
    if request.relearn_after is not None:
        given["relearn_after"] = request.relearn_after or None
    if resumed is None:
        return eigenstream.Monitor(**given)
    if isinstance(resumed, Tracker):
        raise ValueError(f"{request.model} holds a tracker. Resume it with `eigenstream track`.")
    return _agreeing(request, resumed, given)


def is_minor(tracker: Tracker) -> bool:
    return bool(tracker.is_minor)


def _method(name: str) -> Any:
    if name.lower() not in eigenstream.METHODS:
        raise ValueError(
            f"There is no --method {name}. Choose from: {', '.join(eigenstream.METHODS)}."
        )
    return getattr(eigenstream, eigenstream.METHODS[name.lower()])


def _minor_methods() -> list[str]:
    methods = {name: _method(name) for name in eigenstream.METHODS}
    return [
        name for name, kind in methods.items() if "subspace" in _keywords(kind) or is_minor(kind())
    ]


def _keywords(method: type) -> list[str]:
    return list(inspect.signature(method).parameters)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _count_or_share(k: float | None) -> float | None:
    if k is None or 0 < k < 1:
        return k
    if not (k >= 1 and float(k).is_integer()):
        raise ValueError(f"-k {k:g} is neither a count, from 1, nor a share between 0 and 1.")
    return int(k)


def _setting(text: str, method: type) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    name = name.replace("-", "_")
    own = [keyword for keyword in _keywords(method) if keyword not in _WITH_OPTIONS]
    if not equals or name not in own:
        raise ValueError(
            f"--set {text} is not NAME=VALUE with a keyword of {method.__name__} that has no "
            f"option of its own. Those are: {', '.join(own)}."
        )
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def _agreeing(request: Request, model: Any, given: dict[str, Any]) -> Any:
    for name, value in given.items():
        if (saved := getattr(model, name)) != value:
            if name not in _ADJUSTABLE:
                raise _conflict(request, name, saved, value)
            note(f"{request.model} had {name}={saved}, and goes on with {value}.")
            setattr(model, name, value)
    return model


def _conflict(request: Request, name: str, saved: object, asked: object) -> ValueError:
    return ValueError(
        f"{request.model} was learnt with {name}={saved}, and the options ask for {asked}. Leave "
        "that option out to carry on, or start again with --overwrite."
    )
