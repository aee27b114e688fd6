"""A checkpoint: a model, and the place in the stream that it has reached, saved as one file."""

import glob
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import eigenstream
from eigenstream import modelfile
from eigenstream.atomic import remove_drafts, replacing
from eigenstream.io.source import Notify
from eigenstream.runtime.bookmark import Bookmark
from eigenstream.runtime.options import RunOptions
from eigenstream.runtime.position import Position, Undo, to_json
from eigenstream.windows import Windower


class Checkpoint:
    """Loads and saves the model. Without a path it saves nothing."""

    def __init__(self, options: RunOptions, notify: Notify) -> None:
        self.path = None if options.model is None else Path(options.model)
        #: What messages name as the origin of the columns and windows: this file or a baseline.
        self.origin = str(self.path)
        self._notify = notify
        #: The model that was resumed, or None.
        self.resumed: Any = None
        self.position = Position()
        self._metadata: dict[str, Any] = {}
        self._interval = options.checkpoint_every
        self._last_try = time.monotonic()
        if self.path is not None and self.path.exists() and not options.overwrite:
            if not options.resume:
                raise ValueError(
                    f"{self.path} exists. Add `resume=True` to carry on from it, or "
                    "`overwrite=True` to replace it."
                )
            self._load(self.path)
        elif options.resume:
            self._notify(f"{self.path} does not exist yet: starting a new model.")

    @property
    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() - self._last_try >= self._interval

    def wait(self) -> None:
        """Put off the next save for one interval."""
        self._last_try = time.monotonic()

    def save(self, model: Any) -> None:
        """Replace the file in one step.

        People share models, so raw readings go first into a file beside it, which it names.
        """
        if self.path is None:
            return
        history, machines = self.position.history, self.position.machines
        public = replace(self.position, private=None, history=history.without_readings())
        public.machines = {key: own.without_readings() for key, own in machines.items()}
        windower, tables = public.windower, public.tables or []
        private = {"windower": windower, "tables": tables, "history": history, "machines": machines}
        has_rows = (windower and len(windower.state()["tail"])) or any(t.unwritten for t in tables)
        if has_rows or public.history is not history or public.machines != machines:
            public.private = secrets.token_hex(4)
            with self._blaming_model(), replacing(self._beside(public.private)) as file:
                file.write(json.dumps(to_json(private)).encode())
            public.windower = windower and Windower(windower.window, windower.hop)
            public.tables = [replace(end, unwritten=b"") for end in tables]
        try:
            self._write(model, self.path, public)
        except OSError:
            if public.private:
                self._beside(public.private).unlink()
            raise
        kept = [public.private, public.undo and public.undo.token]
        target = self.path.resolve()
        for old in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.private"):
            if old.name.split(".")[-2] not in kept:
                old.unlink()

    def save_undo(self, model: Any) -> None:
        """Keep the model as it is now, for `roll_back`."""
        undo = Undo(secrets.token_hex(4), [])
        with self._blaming_model():
            self._write(model, self._beside(undo.token), replace(self.position, undo=None))
        self.position.undo = undo

    def bookmarks_at(self, undo: Undo) -> list[Bookmark]:
        if not (path := self._beside(undo.token)).exists():
            return []
        return Position.from_json(modelfile.read_metadata(path)["position"]).bookmarks

    def roll_back(self, undo: Undo) -> None:
        if self._beside(undo.token).exists():
            self._load(self._beside(undo.token))

    def _beside(self, token: str) -> Path:
        target = Path(self.path or "").resolve()
        return target.with_name(f".{target.name}.{token}.private")

    @contextmanager
    def _blaming_model(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from error

    def _write(self, model: Any, path: Path, position: Position) -> None:
        model.save(path, metadata={**self._metadata, "position": to_json(position)})

    def _with_private(self, position: Position, saved: dict[str, Any]) -> Position:
        if position.private is None:
            return position
        if not (path := self._beside(position.private)).exists():
            self._notify(
                f"{path.name} is missing, with the events' evidence or the last few rows: "
                "carrying on without."
            )
            return replace(position, private=None)
        return Position.from_json(saved | json.loads(path.read_bytes()) | {"private": None})

    def _load(self, path: Path) -> None:
        self.resumed = eigenstream.load(path)
        self._metadata = modelfile.read_metadata(path)
        if "position" in self._metadata:
            with modelfile.blaming(path):
                saved = self._metadata["position"]
                self.position = self._with_private(Position.from_json(saved), saved)
        elif hasattr(self.resumed, "feature_names_in_"):
            self.position.columns = list(self.resumed.feature_names_in_)
        timeline = self.position.history.timeline
        if timeline.count == 0:
            timeline.first = int(getattr(self.resumed, "n_samples_seen_", 0))


@contextmanager
def open_checkpoint(options: RunOptions, notify: Notify) -> Iterator[Checkpoint]:
    """The checkpoint, locked against another run for as long as this one lasts."""
    if options.resume and options.overwrite:
        raise ValueError(
            "`resume=True` keeps the model and `overwrite=True` replaces it. Choose one."
        )
    if options.model is None:
        if options.resume:
            raise ValueError("`resume=True` needs `model`, the file to carry on from.")
        yield Checkpoint(options, notify)
        return

    from filelock import FileLock, Timeout

    target = Path(options.model).resolve()
    lock = target.with_name(f".{target.name}.lock")
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another run is using {options.model}. Stop it, or give this one its own `model`."
        ) from None
    with held:
        try:
            remove_drafts(target)
            yield Checkpoint(options, notify)
        finally:
            with suppress(OSError):  # Windows will not remove an open file
                lock.unlink()
