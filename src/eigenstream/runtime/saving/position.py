"""Everything besides the model that a resumed run needs, and its form as JSON."""

import base64
import io
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec
import numpy as np

from eigenstream.io.periods import Period
from eigenstream.runtime.events.history import Count, History
from eigenstream.runtime.resume.bookmark import Bookmark
from eigenstream.windows import Windower

#: The key of a lone model's one machine.
LONE = ""
#: Part of a name in the store.
Token = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{8}$")]


@dataclass
class Ending:
    """Where a table that grows with the stream ended, when the model was saved."""

    places: list[int]
    size: Count
    checksum: int
    #: Whether rows past this point will come again, and so are to be cut off.
    is_open: bool
    #: The results of rows that were learnt from a pipe, for which the disk had no room.
    unwritten: bytes = b""


@dataclass
class Fallback:
    """The save from just before a last line that may have been half written."""

    token: Token
    #: The files learnt from since: each one's `opening`, and its size if its line was unfinished.
    files: list[tuple[int, int | None]]
    #: The `Bookmark.identity` of the file that had the line.
    record: str = ""


@dataclass
class Position:
    columns: list[str] | None = None
    windower: Windower | None = None
    #: The files that were learnt, the latest last.
    bookmarks: list[Bookmark] = field(default_factory=list)
    fallback: Fallback | None = None
    #: A live source's `resume_state`.
    source: dict[str, Any] | None = None
    #: The time of the last row from a live source. Such rows have no bookmark.
    live_time: str | None = None
    #: None where a live run of format 1 kept no record of them.
    tables: list[Ending] | None = field(default_factory=list)
    #: By key.
    histories: dict[str, History] = field(default_factory=dict)
    #: The channels and guessed markers that the baseline showed.
    markers: list[tuple[str, float]] = field(default_factory=list)
    #: The channels, by number, that a tracker has had no reading of.
    unread: list[Count] = field(default_factory=list)
    #: The time from one sample to the next, once an option has needed it.
    sample_seconds: Annotated[float, msgspec.Meta(ge=1e-9, le=1e10)] | None = None
    #: By key, the last times in seconds, by which a break in the rows is seen.
    latest_times: dict[str, list[float]] = field(default_factory=dict)
    #: The `columns` and `exclude` that chose the channels, and added ones that are not yet judged.
    choice: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    unjudged: list[str] = field(default_factory=list)
    #: A live run's last good periods, for a restart that finds their file damaged.
    periods: list[Period] | None = None
    #: The name under which the store holds what `split` keeps from the model file.
    private: Token | None = None

    def __post_init__(self) -> None:
        if self.unread and self.columns:
            width = len(self.columns) * (self.windower.width if self.windower else 1)
            if max(self.unread) >= width:
                raise ValueError("its position names a channel that it lacks")

    @property
    def history(self) -> History:
        """A lone model's."""
        return self.histories.setdefault(LONE, History())

    def split(self) -> tuple["Position", bytes]:
        """What may be shared with the model, and the fields that hold readings, as JSON."""
        public, tables = replace(self), self.tables or []
        public.histories = {key: own.without_readings() for key, own in self.histories.items()}
        held = ["histories"] * (public.histories != self.histories)
        if self.windower and self.windower.pending:
            public.windower = Windower(**self.windower.settings)
            held.append("windower")
        if any(ending.unwritten for ending in tables):
            public.tables = [replace(ending, unwritten=b"") for ending in tables]
            held.append("tables")
        if self.periods:
            public.periods = None
            held.append("periods")
        private = {name: getattr(self, name) for name in held}
        return public, msgspec.json.encode(private, enc_hook=_pack) if private else b""

    @classmethod
    def of(cls, model: Any, metadata: dict[str, Any]) -> "Position":
        """That of a saved model, which may never have been in a run."""
        position = cls.from_json(metadata.get("position", {}))
        if "position" not in metadata and hasattr(model, "feature_names_in_"):
            position.columns = list(model.feature_names_in_)
        if not hasattr(model, "model") and not position.history.timeline.count:
            position.history.timeline.first = int(getattr(model, "n_samples_seen_", 0))
        return position

    @classmethod
    def from_json(cls, saved: Any) -> "Position":
        try:
            return msgspec.convert(
                saved, cls, dec_hook=lambda _, text: _unpack(text), str_keys=True
            )
        except msgspec.ValidationError as error:
            raise ValueError(f"its position was edited or damaged ({error})") from error


def to_json(part: Any) -> Any:
    """A position, or a part of one."""
    return msgspec.to_builtins(part, enc_hook=_pack, str_keys=True)


def _pack(windower: Windower) -> str:
    """Arrays as text, because JSON has neither gaps nor complex numbers."""
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **windower.state())
    return base64.b64encode(packed.getvalue()).decode()


def _unpack(text: str) -> Windower:
    return Windower.from_state(np.load(io.BytesIO(base64.b64decode(text))))
