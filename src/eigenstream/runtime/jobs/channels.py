"""Channels that a saved monitor gains or loses, when `columns` or `exclude` changes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.fleet import Fleet
from eigenstream.io import ReadOptions, open_source
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.schema.choice import Finder
from eigenstream.io.source import Notify
from eigenstream.monitoring import Monitor
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.events.history import event_name
from eigenstream.runtime.locations import is_live
from eigenstream.runtime.members import member, template_of
from eigenstream.runtime.saving.position import Position
from eigenstream.windows import Windower

#: Samples of each machine between looks at the new channels; later, a twentieth of those so far.
_STEP, _SLOWING = 10, 20


def change_channels(
    model: Any, position: Position, reading: ReadOptions, location: str, notify: Notify
) -> Any:
    """A monitor with the channels that ``reading`` asks for. Its position is changed to match."""
    choice, old = (tuple(reading.columns or ()), tuple(reading.exclude or ())), position.columns
    if (not reading.columns and reading.exclude is None) or choice == position.choice:
        return model
    earlier, position.choice = position.choice, choice
    if old is None or not isinstance(template_of(model), Monitor):
        return model
    # Only the options drop a channel, never its absence from the source.
    kept = _matching(choice[0] or old, old) - _matching(choice[1], old)
    if not (new := [name for name in old if name in kept]):
        raise ValueError(
            "`columns` and `exclude` leave none of the model's channels, "
            f"{listed(map(quoted, old))}. Keep some, or start again with `overwrite=True`."
        )
    wanted = [name for name in choice[0] or earlier[1] if name not in earlier[0] + choice[1]]
    new += _added(wanted, replace(reading, expected=new[:]), location, notify)
    if new == old:
        return model
    if position.windower is not None:  # a window in progress has no rows of the new channels
        position.windower = Windower(**position.windower.settings)
    model = model.with_channels(position.windower.names(new) if position.windower else new)
    _close_dropped_events(model, position)
    for bookmark in position.bookmarks:
        bookmark.change_channels([old.index(name) if name in old else None for name in new])
    position.columns, position.fallback = new, None
    position.unjudged = [name for name in new if name in position.unjudged or name not in old]
    if dropped := [quoted(name) for name in old if name not in new]:
        notify(f"Dropped {listed(dropped)}. The other channels keep what they have learnt.")
    if added := [quoted(name) for name in new if name not in old]:
        notify(f"Added {listed(added)}, to be judged once enough has been seen.")
    return model


def _added(wanted: list[str], reading: ReadOptions, location: str, notify: Notify) -> list[str]:
    """The new channels among names and patterns that `columns` has gained, or `exclude` lost."""
    known = [*(reading.expected or ()), reading.by or "", reading.time or "time"]
    wanted = [name for name in wanted if _is_pattern(name) or not _matching([name], known)]
    named = [name for name in wanted if reading.columns and not _is_pattern(name)]
    if is_live(location) or not wanted:  # it cannot be looked at and then read again
        if others := [quoted(name) for name in wanted if name not in named]:
            notify(f"On a live source, {listed(others)} adds nothing. Name new tags in `columns`.")
        return named
    with open_source(location, reading) as source:
        reasons = {k: why for k, why in source.account.left_out.items() if k != source.time_name}
    usable = [name for name, reason in reasons.items() if reason == "not in the model"]
    found = _matching(named, list(reasons)) | _matching(wanted, usable)
    found -= _matching(reading.exclude or (), list(reasons))
    return [name for name in reasons if name in found]


def _matching(patterns: Sequence[str], names: list[str]) -> set[str]:
    finder = Finder("", names)
    return {names[index] for pattern in patterns for index in finder.matches(pattern)}


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def _close_dropped_events(model: Any, position: Position) -> None:
    """The run that starts tells of them, as of those that were accepted."""
    for key, history in position.histories.items():
        names = {event_name(event.kind, event.start) for event in member(model, key).open_events}
        gone = [
            event
            for event in history.open_events
            if event["kind"] != "silence" and event_name(event["kind"], event["start"]) not in names
        ]
        history.open_events = [event for event in history.open_events if event not in gone]
        closed = [event | {"open": False, "returned": False, "dropped": True} for event in gone]
        history.add_events(closed)
        history.untold += closed


class Newcomers:
    """Says when each channel that was added begins to be judged."""

    def __init__(self, model: Any, position: Position, notify: Notify) -> None:
        self._model, self._position, self._notify = model, position, notify
        self._rows, self._begun = 0, set[str]()

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """The batch, cut so that the time can be told. Judge each before taking the next."""
        start, count = 0, len(self._model) if isinstance(self._model, Fleet) else 1
        while self._position.unjudged and start < len(batch):
            piece = batch[start : start + max(_STEP * count, self._rows // _SLOWING, 1)]
            yield piece
            start, before, self._rows = start + len(piece), self._rows, self._rows + len(piece)
            if self._rows // max(count, 1) > before // max(count, 1):
                self._tell(piece.time_of(-1))
        if start < len(batch):
            yield batch[start:] if start else batch

    def _tell(self, time: str | None) -> None:
        position, model = self._position, self._model
        if isinstance(model, Fleet):
            waiting = model.unjudged()
        else:
            unjudged = model.unjudged_channels if model.ready else model.channel_names_
            waiting = np.isin(model.channel_names_, unjudged)[None]
        columns = position.columns or []
        # A signal has several entries in a window.
        entries = waiting.reshape(len(waiting), len(columns), -1)
        for name in position.unjudged[:]:
            count = np.count_nonzero(~entries[:, columns.index(name)].any(axis=1))
            if count == len(waiting):
                position.unjudged.remove(name)
            elif not count or name in self._begun:
                continue
            self._begun.add(name)
            where = f" on {count:,} of {len(waiting):,} machines" * isinstance(model, Fleet)
            self._notify(f"{quoted(name)} is now judged{where}{f', by {time}' * bool(time)}.")
