"""A checkpoint: a model, and the place in the stream that it has reached."""

import base64
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import eigenstream
from eigenstream import modelfile
from eigenstream.atomic import remove_drafts
from eigenstream.io.source import Notify
from eigenstream.runtime.bookmark import Bookmark
from eigenstream.runtime.history import History
from eigenstream.runtime.options import RunOptions
from eigenstream.windows import Windower


@dataclass
class Position:
    """Everything besides the model that a resumed run needs."""

    columns: list[str] | None = None
    windower: Windower | None = None
    bookmarks: list[Bookmark] = field(default_factory=list)
    #: For each table that grows with the stream, its size and a checksum of its end.
    outputs: dict[str, list[int]] = field(default_factory=dict)
    history: History = field(default_factory=History)
    #: The channels, by number, that a tracker has had no reading of.
    unread: list[int] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "windower": None if self.windower is None else _pack(self.windower.state()),
            "bookmarks": [vars(bookmark) for bookmark in self.bookmarks],
            "outputs": self.outputs,
            "history": self.history.to_json(),
            "unread": self.unread,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Position":
        return cls(
            saved["columns"],
            None if saved["windower"] is None else Windower.from_state(_unpack(saved["windower"])),
            [Bookmark(**bookmark) for bookmark in saved["bookmarks"]],
            saved["outputs"],
            History.from_json(saved["history"]),
            saved["unread"],
        )


class Checkpoint:
    """Loads and saves the model. Without a path it saves nothing."""

    def __init__(self, options: RunOptions, notify: Notify) -> None:
        self.path = None if options.model is None else Path(options.model)
        self._notify = notify
        #: The model that was resumed, or None.
        self.resumed: Any = None
        self.position = Position()
        self._metadata: dict[str, Any] = {}
        self._interval = options.checkpoint_every
        self._last_try = time.monotonic()
        self._failing = False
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

    def save(self, model: Any) -> None:
        if self.path is not None:
            model.save(self.path, metadata={**self._metadata, "position": self.position.to_json()})

    def try_to_save(self, model: Any) -> bool:
        """Save in mid-stream, where a full disk is no reason to stop watching."""
        try:
            self.save(model)
        except OSError as error:
            if not self._failing:
                self._notify(
                    f"Could not save {self.path}: {error.strerror}. Carrying on, and retrying."
                )
            self._failing = True
        else:
            if self._failing:
                self._notify(f"Saved {self.path} again.")
            self._failing = False
        self._last_try = time.monotonic()
        return not self._failing

    def _load(self, path: Path) -> None:
        self.resumed = eigenstream.load(path)
        self._metadata = modelfile.read_metadata(path)
        if "position" in self._metadata:
            with modelfile.blaming(path):
                self.position = Position.from_json(self._metadata["position"])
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


def _pack(arrays: dict[str, Any]) -> str:
    """Arrays as text, because JSON has neither gaps nor complex numbers."""
    packed = io.BytesIO()
    np.savez(packed, **arrays)
    return base64.b64encode(packed.getvalue()).decode()


def _unpack(text: str) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(base64.b64decode(text))))
