"""Accepting an alarm: a request is left beside the model, and whoever holds its lock answers.

That is the run, or else the command itself. A request is a file of its own because the store may
belong to the service's user, while the folder is open to the person on call.
"""

import os
import secrets
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from eigenstream import modelfile
from eigenstream.atomic import replacing
from eigenstream.fleet import Fleet
from eigenstream.io.read_report import listed
from eigenstream.io.source import Notify
from eigenstream.monitoring import Monitor
from eigenstream.runtime.delivery import event_id
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import MAX_EVENTS, History, event_name
from eigenstream.runtime.jobs.machine import FLEET_EVENTS, fields_of
from eigenstream.runtime.members import member, template_of
from eigenstream.runtime.options import RunOptions
from eigenstream.runtime.saving.checkpoint import Checkpoint, InUseError, lock_of, open_checkpoint
from eigenstream.runtime.saving.position import LONE, Position

POLL_SECONDS = 0.25
#: How long a request holds. The run may have to compile first.
WAIT_SECONDS = 120


@dataclass
class Request:
    key: str | None
    #: When it was made, in seconds since 1970, and the ids of the saved model's alarms then.
    asked: float
    saved_alarms: list[str]
    #: The answer: the events that were closed, or else what went wrong.
    closed: list[dict[str, Any]] | None = None
    error: str | None = None
    #: Whether a run gave the answer, and so tells its receivers now.
    is_told: bool = False

    @property
    def is_answered(self) -> bool:
        return self.closed is not None or self.error is not None


def accept(model: Path, key: str | None, asked: float, notify: Notify) -> Request:
    """Accept what was in alarm at the time ``asked``. Give the answered request."""
    _check_exists(model, or_is_locked=True)  # a new run may not have saved yet
    metadata = modelfile.read_metadata(model) if model.exists() else {}
    with modelfile.blaming(model):
        histories = Position.from_json(metadata.get("position", {})).histories
    saved = [event["id"] for history in histories.values() for event in _alarms(history)]
    path = _request_path(model, secrets.token_hex(4))
    try:
        _write(path, Request(key, asked, saved))
    except OSError as error:
        raise ValueError(
            f"Cannot write in {path.parent} ({error.strerror}). Run this as a user who can."
        ) from None
    try:
        request = _await_answer(model, path, asked + WAIT_SECONDS, notify)
    finally:
        path.unlink(missing_ok=True)
    if request.error is not None:
        raise ValueError(request.error)
    return request


def _check_exists(model: Path, or_is_locked: bool = False) -> None:
    if not (model.is_file() or (or_is_locked and lock_of(model).exists())):
        raise ValueError(f"{model} is not a saved model. Give the run's `model`.")


def _await_answer(model: Path, path: Path, deadline: float, notify: Notify) -> Request:
    options = RunOptions(sources=[], model=model, resume=True)
    while not ((request := _read(path)) and request.is_answered):
        if time.time() > deadline:
            raise ValueError(
                f"The run that is using {model} has not answered in {WAIT_SECONDS} seconds. "
                "Check that it is a monitor, or stop it, and try again."
            )
        with suppress(InUseError), open_checkpoint(options, notify) as checkpoint:
            _check_exists(model)
            answer_requests(checkpoint, checkpoint.resumed, checkpoint.save, is_run=False)
        time.sleep(POLL_SECONDS)
    return request


def answer_requests(
    checkpoint: Checkpoint,
    model: Any,
    save: Callable[[Any], None],
    opened_at: Callable[[str], Mapping[str, float]] = lambda key: {},
    is_run: bool = True,
) -> list[str]:
    """Carry out the requests that wait, and give the keys whose `History.untold` has grown.

    ``opened_at`` gives the times at which this run opened a machine's events, by their ids.
    """
    if checkpoint.path is None:
        return []
    keys, pattern = [], _request_path(checkpoint.path, "*")
    for path in sorted(pattern.parent.glob(pattern.name)):
        if (request := _read(path)) is None:
            continue
        if time.time() > request.asked + WAIT_SECONDS:  # its command was killed
            with suppress(OSError):
                path.unlink()
        elif not request.is_answered:
            request.is_told = is_run
            try:
                key = _key_of(request, checkpoint, model)
                request.closed = _carry_out(request, checkpoint, model, key, opened_at(key))
                if request.closed:
                    keys.append(key)
                    save(model)
            except ValueError as error:
                request.error = str(error)
            except (OSError, MemoryError) as error:
                request.error = (
                    f"Could not save {checkpoint.path} ({error}), so the alarm may come back at "
                    "the next start. Check the disk, and who may write its hidden files."
                )
            with suppress(OSError):
                _write(path, request)
    return keys


def _key_of(request: Request, checkpoint: Checkpoint, model: Any) -> str:
    name, histories = checkpoint.path, checkpoint.position.histories
    if not isinstance(template_of(model), Monitor):
        raise ValueError(f"{name} holds a tracker, which has no alarms. Give a monitor's model.")
    if not isinstance(model, Fleet):
        # A lone monitor's events have a key too, which a script may pass on.
        own = [event.get("key") for event in checkpoint.position.history.all_events]
        if request.key not in [None, *own]:
            raise ValueError(f"{name} holds one monitor, not a fleet. Leave out `key`.")
        return LONE
    if request.key is not None and request.key in model:
        return request.key
    named = listed(repr(key) for key, history in histories.items() if _alarms(history))
    problem = "holds a fleet" if request.key is None else f"has no machine {request.key!r}"
    raise ValueError(f"{name} {problem}. Name a machine with `key`. In alarm: {named or 'none'}.")


def _carry_out(
    request: Request, checkpoint: Checkpoint, model: Any, key: str, opened_at: Mapping[str, float]
) -> list[dict[str, Any]]:
    position = checkpoint.position
    history = position.histories.get(key, History())
    when = datetime.fromtimestamp(request.asked, UTC).isoformat(timespec="milliseconds")
    if done := [event for event in history.untold if event.get("accepted_time") == when]:
        return done  # a crash came between the save and the answer
    for alarm in _alarms(history):
        id = alarm["id"]
        if opened_at[id] > request.asked if id in opened_at else id not in request.saved_alarms:
            raise ValueError(
                "Nothing was accepted, because this alarm may be newer than the request. Look at "
                f"it, and try again if it is normal too. {wording.message(alarm)}"
            )
    monitor = member(model, key)
    if not (events := monitor.accept()):
        return []
    entries = monitor.channel_names_
    standing = {event_name(e["kind"], e["start"]): e for e in history.open_events}
    closed = []
    for event in events:
        # A model that was saved from Python has no record of its open events.
        name = key or Path(checkpoint.origin).name
        unrecorded: dict[str, Any] = dict.fromkeys(["start_time", "end_time", "peak_time"])
        unrecorded["id"] = event_id(name, event.kind, event.start, None)
        known = standing.pop(event_name(event.kind, event.start), unrecorded)
        fields = known | fields_of(event, False, entries, position.columns or entries)
        fields |= {"key": known.get("key", name), "accepted_time": when}
        closed.append(fields | {"message": wording.message(fields)})
    history.open_events = list(standing.values())
    history.add_events(closed, FLEET_EVENTS if key else MAX_EVENTS)
    history.untold += closed
    position.histories[key] = history
    position.fallback = None  # starting from that earlier save would undo this
    return closed


def _alarms(history: History) -> list[dict[str, Any]]:
    return [event for event in history.open_events if event["kind"] == "alarm"]


def _request_path(model: Path, token: str) -> Path:
    """Of one length, because the model's name may be as long as a name can be."""
    model = model.resolve()
    return model.with_name(f".{zlib.crc32(os.fsencode(model.name)):08x}.{token}.accept")


def _read(path: Path) -> Request | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Request)
    except (OSError, msgspec.DecodeError):  # no reason to stop watching
        return None


def _write(path: Path, request: Request) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.encode(request))
