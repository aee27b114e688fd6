"""The model that the options ask for: a new one, or the resumed one if they agree with it."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import eigenstream
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.source import Notify
from eigenstream.runtime.options import MonitorOptions, RunOptions, TrackOptions
from eigenstream.trackers.base import Tracker

DEFAULT_METHOD, DEFAULT_FLEET_METHOD = "streamingpca", "isvd"
DEFAULT_COMPONENTS = 5
#: Keywords that govern what comes next, and so may change when a model is resumed.
_ADJUSTABLE = {"forgetting_factor", "missing"}
_ADJUSTABLE |= {"adapt", "threshold", "smoothing", "memory", "relearn_after"}


def new_tracker(options: TrackOptions, n_features: int) -> Any:
    usual = DEFAULT_FLEET_METHOD if options.reading.by else DEFAULT_METHOD
    method = _method(options.method or usual)
    defaults = {"n_components": min(DEFAULT_COMPONENTS, n_features), "missing": "fill"}
    tracker = method(**defaults | _tracker_parameters(options, method, random_state=0))
    if isinstance(tracker.n_components, int) and tracker.n_components > n_features:
        raise ValueError(
            f"{tracker.n_components} components exceed the {n_features} channels of the input. "
            f"Choose at most {n_features}, or make longer samples with `window`."
        )
    return tracker


def choose_tracker(options: TrackOptions, tracker: Any, n_features: int, notify: Notify) -> Any:
    if tracker is None:
        tracker = new_tracker(options, n_features)
        return eigenstream.Fleet(tracker) if options.reading.by else tracker
    if _is_fleet(options, tracker):
        tracker.model = choose_tracker(alone(options), tracker.model, n_features, notify)
        return tracker
    if not isinstance(tracker, Tracker):
        raise ValueError(f"{options.model} holds a monitor. Resume it with monitor, not track.")
    method = type(tracker)
    if options.method and (asked := _method(options.method)) is not method:
        raise _conflict(options, "method", method.__name__, asked.__name__)
    if tracker.missing == "raise":  # a tracker's default, which would end a run at the first gap
        tracker.missing = "fill"
    return _agreeing(options, tracker, _tracker_parameters(options, method), notify)


def choose_monitor(options: MonitorOptions, resumed: Any, notify: Notify) -> Any:
    _check_keywords(eigenstream.Monitor, options.parameters)
    times = options.durations()  # which become counts once the source shows its spacing
    given = {name: value for name, value in options.parameters.items() if name not in times}
    given |= {"adapt": False} if options.frozen else {}
    if resumed is None:
        return eigenstream.Monitor(**given)
    if _is_fleet(options, resumed):
        resumed.model = choose_monitor(alone(options), resumed.model, notify)
        return resumed
    if isinstance(resumed, Tracker):
        raise ValueError(f"{options.model} holds a tracker. Resume it with track, not monitor.")
    own = resumed.inputs or []
    if {*(asked := given.pop("inputs", own) or [])} != {*own}:
        raise ValueError(
            f"`inputs` names {listed(map(quoted, asked))}, and {options.model} has "
            f"{listed(map(quoted, own)) or 'none'}. An input cannot be added, and a dropped tag is "
            "no longer one. Make `inputs` match, or start again with `overwrite=True`."
        )
    return _agreeing(options, resumed, given, notify)


def _is_fleet(options: RunOptions, resumed: Any) -> bool:
    is_fleet = isinstance(resumed, eigenstream.Fleet)
    if is_fleet and not options.reading.by:
        raise ValueError(f"{options.model} holds a fleet. Name the machines' column with `by`.")
    if options.reading.by and not is_fleet:
        raise ValueError(
            f"{options.model} holds one model, not a fleet. Leave out `by`, or choose another "
            "`model`. A monitor can be the fleet's `baseline`."
        )
    return is_fleet


def alone(options: Any) -> Any:
    """The options for one of a fleet's models."""
    return replace(options, reading=replace(options.reading, by=None))


def _tracker_parameters(options: TrackOptions, method: Any, **defaults: Any) -> dict[str, Any]:
    given = {**defaults, **options.parameters}
    if "random_state" not in _keywords(method):
        given.pop("random_state", None)
    if options.minor and not _can_be_minor(method):
        able = [name for name in eigenstream.METHODS if _can_be_minor(_method(name))]
        raise ValueError(
            f"{method.__name__} tracks only principal components. With `minor=True`, choose a "
            f"`method` from: {', '.join(able)}."
        )
    if options.minor and "subspace" in _keywords(method):
        given["subspace"] = "minor"
    _check_keywords(method, given)
    return given


def _method(name: str) -> Any:
    if name.lower() not in eigenstream.METHODS:
        raise ValueError(
            f"There is no `method` {name}. Choose from: {', '.join(eigenstream.METHODS)}."
        )
    return getattr(eigenstream, eigenstream.METHODS[name.lower()])


def _can_be_minor(method: Any) -> bool:
    return "subspace" in _keywords(method) or method().is_minor


def _keywords(method: type) -> list[str]:
    return list(inspect.signature(method).parameters)


def _check_keywords(method: type, given: Mapping[str, Any]) -> None:
    if unknown := [name for name in given if name not in _keywords(method)]:
        raise ValueError(
            f"{unknown[0]!r} is no keyword of {method.__name__}. Those are: "
            f"{', '.join(_keywords(method))}."
        )


def _agreeing(options: RunOptions, model: Any, given: Mapping[str, Any], notify: Notify) -> Any:
    for name, value in given.items():
        if (saved := getattr(model, name)) != value:
            if name not in _ADJUSTABLE:
                raise _conflict(options, name, saved, value)
            if name != "adapt":
                notify(f"{options.model} had {name}={saved}, and goes on with {value}.")
            setattr(model, name, value)
    return model


def _conflict(options: RunOptions, name: str, saved: object, asked: object) -> ValueError:
    return ValueError(
        f"{options.model} was learnt with {name}={saved}, and the options ask for {asked}. Leave "
        "that option out to carry on, or start again with `overwrite=True`."
    )
