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

from eigenstream.atomic import replacing
from eigenstream.io.options import InputError, ReadOptions


class _Saved(TypedDict, total=False):
    name: str
    purpose: str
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

    Until a run first saves its model, a marker file beside it stands in. A new model's run that
    is killed before then thus finds its messages again.
    """

    def __init__(self, topic: str, options: ReadOptions) -> None:
        model = None if options.checkpoint is None else Path(os.path.realpath(options.checkpoint))
        saved = checked(options.resume_state or {}, _Saved)
        self.is_named = bool(model or options.client_id)
        self.is_expected = self.is_named and options.resume_state is not None
        # The saved name holds in another folder or on another host, but not for a copy of the
        # model under another name, which may run beside the original.
        self._purpose = _digest(topic, options.client_id or (model and model.name))
        is_same = saved.get("purpose", self._purpose) == self._purpose
        unique = _digest(socket.gethostname(), str(model), topic) if model else secrets.token_hex(6)
        self.name = options.client_id or (is_same and saved.get("name")) or f"eigenstream{unique}"

        self._marker = model and model.with_name(f".{model.name[:100]}.session")
        marked = self._read_marker()
        if options.resume_state is None:
            self.is_ours = bool(marked)
        else:  # another run's marker means that it has started the session afresh
            self.is_ours = is_same and (not marked or marked["run"] == saved.get("run", ""))
        self._follows = _digest(saved.get("run"), saved.get("taken"), saved.get("last_id"))
        if marked.get("follows") == self._follows:
            saved = saved | marked
        #: What was last noted of the session, in the model or after it in the marker.
        self.saved = saved if self.is_ours else {}
        self._run = self.saved.get("run", "" if self.is_ours else secrets.token_hex(6))

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "purpose": self._purpose, "run": self._run}

    def mark(self, **place: Any) -> bool:
        """Note what no saved model knows yet, and say whether that worked."""
        if self._marker:
            content = self.state() | place | {"follows": self._follows}
            try:
                with replacing(self._marker) as file:
                    file.write(json.dumps(content).encode())
            except OSError:  # saving the model will report the cause
                return False
        return True

    def unmark(self) -> None:
        if self._marker:
            self._marker.unlink(missing_ok=True)
            self._marker = None

    def _read_marker(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            marked = json.loads(self._marker.read_text()) if self._marker else {}
            if marked.get("purpose") == self._purpose:
                return marked
        return {}


def _digest(*identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
