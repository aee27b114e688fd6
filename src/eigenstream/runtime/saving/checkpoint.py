"""A checkpoint: a model, and the place in the stream that it has reached, saved in one step."""

import io
import json
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import eigenstream
from eigenstream import modelfile
from eigenstream.atomic import remove_drafts
from eigenstream.io.source import Notify
from eigenstream.loading import build
from eigenstream.modelfile.store import Store
from eigenstream.runtime.options import RunOptions
from eigenstream.runtime.saving.position import Fallback, Position, to_json
from eigenstream.runtime.saving.records import Records

_KINDS = ("saves/", "files/", "hashes/")  # of the items in the store that a save replaces
_PIECE_BYTES = 16 << 20  # SQLite holds no value over a gigabyte


class InUseError(ValueError):
    """Another process holds the model's lock."""


class Checkpoint:
    """Loads and saves the model. Without a path it saves nothing.

    People share models, so readings go first into the `Store`, under names that the model gives.
    """

    def __init__(self, options: RunOptions, notify: Notify) -> None:
        self.path = None if options.model is None else Path(options.model)
        #: What messages name as the origin of the columns and windows: this file or a baseline.
        self.origin = str(self.path)
        #: The model that was resumed, or None.
        self.resumed: Any = None
        self.position, self.store = Position(), Store(self.path)
        self._notify, self._interval = notify, options.checkpoint_every
        self._last_try = time.monotonic()
        self._metadata: dict[str, Any] = {}
        self._records = Records(self.store)
        exists = self.path is not None and self.path.exists() and not options.overwrite
        if exists and not options.resume:
            raise ValueError(
                f"{self.path} exists. Add `resume=True` to carry on from it, or "
                "`overwrite=True` to replace it."
            )
        self.store.upgrade()
        if exists and self.path is not None:
            self.resumed = eigenstream.load(self.path)
            self._metadata = modelfile.read_metadata(self.path)
            self._records.load()
            self.position = self._position(self.resumed, self._metadata)
        elif options.resume:
            notify(f"{self.path} does not exist yet: starting a new model.")

    @property
    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() - self._last_try >= self._interval

    def wait(self) -> None:
        """Put off the next save for one interval."""
        self._last_try = time.monotonic()

    def save(self, model: Any) -> None:
        if self.path is None:
            return
        public, private = self.position.split()
        self._records.save(public.bookmarks)
        if private:
            public.private = secrets.token_hex(4)
            self.store.write([(f"saves/{public.private}/", private)])
        model.save(self.path, metadata=self._with(public))
        saves, files = [public.private], [bookmark.identity for bookmark in public.bookmarks]
        if fallback := public.fallback:
            saves, files = [*saves, fallback.token], [*files, fallback.record]
        kept = self._records.keep_only(files) | {f"saves/{token}/" for token in saves}
        held = {name[: name.rfind("/") + 1] for name in self.store.names()}
        with suppress(OSError):  # the model is saved, and the next save tries again
            self.store.write(remove=[name for name in held - kept if name.startswith(_KINDS)])

    def save_fallback(self, model: Any) -> None:
        """Keep the model as it is now, in the store alone."""
        fallback = Fallback(secrets.token_hex(4), [], self.position.bookmarks[-1].identity)
        metadata = self._with(replace(self.position, fallback=None))
        with tempfile.TemporaryFile(dir=Path(self.path or "").resolve().parent) as file:
            model.save(file, metadata)
            file.seek(0)
            pieces = enumerate(iter(lambda: file.read(_PIECE_BYTES), b""))
            self.store.write((f"saves/{fallback.token}/{i}", piece) for i, piece in pieces)
        self._records.save(self.position.bookmarks)
        self.position.fallback = fallback

    def at(self, fallback: Fallback) -> tuple[Any, Position] | None:
        """The model and position of that save, unless it is lost."""
        if not (pieces := self.store.read(f"saves/{fallback.token}/")):
            return None
        saved = modelfile.read_from(io.BytesIO(b"".join(pieces.values())), str(self.store.path))
        return (model := build(saved)), self._position(model, saved.metadata)

    def _with(self, position: Position) -> dict[str, Any]:
        return {**self._metadata, "position": to_json(position)}

    def _position(self, model: Any, metadata: dict[str, Any]) -> Position:
        with modelfile.blaming(self.path or ""):
            position = Position.of(model, metadata)
        private = self.store.read(f"saves/{position.private}/") if position.private else {}
        if position.private and not private:
            self._notify(
                f"{Path(self.store.path or '').name} is missing or out of date, so the events' "
                "evidence or the last few rows are lost: carrying on without."
            )
        if private:
            with modelfile.blaming(self.store.path or ""):
                whole = metadata["position"] | json.loads(private[""])
                position = Position.of(model, {"position": whole})
        self._records.give_to(position.bookmarks)
        return replace(position, private=None)


def lock_of(model: Path) -> Path:
    """The file that exists while a run uses the model, and after a crash."""
    target = model.resolve()
    return target.with_name(f".{target.name}.lock")


def _remove_if_stale(lock: Path) -> None:
    """Another user's crash leaves a lock that cannot be opened for writing, but can be tested."""
    if sys.platform != "win32" and lock.exists() and not os.access(lock, os.W_OK):
        import fcntl

        with suppress(OSError), open(lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                lock.unlink()


@contextmanager
def open_checkpoint(options: RunOptions, notify: Notify) -> Iterator[Checkpoint]:
    """The checkpoint, locked against another run for as long as this one lasts."""
    if options.resume and options.overwrite:
        raise ValueError(
            "`resume=True` keeps the model and `overwrite=True` replaces it. Choose one: to start "
            "again, run once with `overwrite=True` in place of `resume=True`."
        )
    if options.model is None:
        if options.resume:
            raise ValueError("`resume=True` needs `model`, the file to carry on from.")
        yield Checkpoint(options, notify)
        return

    from filelock import FileLock, Timeout

    target = Path(options.model).resolve()
    lock = lock_of(target)
    _remove_if_stale(lock)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except (Timeout, PermissionError) as error:
        if not (isinstance(error, Timeout) or lock.exists()):  # it may be another user's
            raise
        raise InUseError(
            f"Another run is using {options.model}. Stop it, or give this one its own `model`."
        ) from None
    with held:
        try:
            remove_drafts(target)
            yield Checkpoint(options, notify)
        finally:
            with suppress(OSError):  # Windows will not remove an open file
                lock.unlink()
