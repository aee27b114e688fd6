"""Which MQTT session belongs to a model."""

import hashlib
import json
import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from eigenstream.io.options import InputError, ReadOptions
from eigenstream.modelfile.store import Store


class _Saved(TypedDict, total=False):
    name: str
    purpose: str
    home: str
    run: str
    taken: str
    last_id: int | None
    ids_show_loss: bool


def checked(saved: object, kind: Any) -> Any:
    """Part of a saved state, which anyone may have edited, as the type ``kind``."""
    try:
        return msgspec.convert(saved, kind)
    except msgspec.ValidationError as error:
        raise InputError(
            f"The saved MQTT session is damaged ({error}). Start a new model."
        ) from None


class Session:
    """The session's name, and whether what the broker holds under it is meant for this model.

    A marker in the model's hidden file tells a folder that has moved from a model that was copied,
    which must not take the original's messages. It also stands in until a run first saves its
    model, so that one which is killed before then finds its messages again.
    """

    def __init__(self, topic: str, options: ReadOptions) -> None:
        model = None if options.checkpoint is None else Path(os.path.realpath(options.checkpoint))
        saved, given = checked(options.resume_state or {}, _Saved), options.client_id
        self.is_named = bool(model or given)
        self._store = model and Store(model)
        noted = self._read_marker()
        # Of what the session is for; and of the host and path at which the model lies.
        self._topic_digest = _digest(topic, given or (model and model.name))
        self._location_digest = _digest(socket.gethostname(), str(model), topic)
        #: The name that was made for the model in this place.
        self._own = noted.get("own") or f"eigenstream{secrets.token_hex(6)}"
        #: The name that the model was saved with, if it is a copy and so may not use it.
        self.original = None
        is_same = saved.get("purpose", self._topic_digest) == self._topic_digest
        if given:
            by_name = _digest(topic, model and model.name)
            is_same |= (saved.get("name"), saved.get("purpose")) == (given, by_name)
        elif model and is_same and options.resume_state is not None:
            name = saved.get("name", f"eigenstream{self._location_digest}")  # format 1 saved none
            if saved.get("home", self._location_digest) == self._location_digest:
                self._own = name
            elif name != self._own:
                self.original, is_same = name, False
        self.name = given or self._own
        self.is_expected = self.is_named and options.resume_state is not None and not self.original

        marked = noted if noted.get("purpose") == self._topic_digest else {}
        # Identifies the save that a marker came after.
        self._save_digest = _digest(saved.get("run"), saved.get("taken"), saved.get("last_id"))
        is_followed = marked.get("follows") == self._save_digest
        if options.resume_state is None or (is_followed and saved.get("run")):
            self.is_ours = bool(marked)
        else:  # another run's marker means that it has started the session afresh
            self.is_ours = is_same and (not marked or marked.get("run") == saved.get("run", ""))
        if is_followed:
            saved = (saved if is_same else {}) | marked
        #: What was last noted of the session, in the model or after it in the marker.
        self.saved = saved if self.is_ours else {}
        self._run = self.saved.get("run", "" if self.is_ours else secrets.token_hex(6))

    def state(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "purpose": self._topic_digest,
            "home": self._location_digest,
            "run": self._run,
        }

    def mark(self, **place: Any) -> bool:
        """Note what no saved model knows yet, and say whether that worked."""
        return self._write_marker(self.state() | place | {"follows": self._save_digest})

    def unmark(self) -> None:
        if self._write_marker({}):
            self._store = None

    def _write_marker(self, content: dict[str, Any]) -> bool:
        if self._store:
            try:
                self._store.write([("session", json.dumps(content | {"own": self._own}).encode())])
            except OSError:  # saving the model will report the cause
                return False
        return True

    def _read_marker(self) -> Any:
        with suppress(OSError, msgspec.DecodeError):
            if self._store:
                self._store.upgrade()
                return msgspec.json.decode(self._store.read("session").get("", b""), type=dict)
        return {}


def _digest(*identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
