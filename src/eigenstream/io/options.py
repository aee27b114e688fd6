"""What a user can say about their input, and the limits on it."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal

from eigenstream.options import Help

MAX_COLUMNS = 100_000
MAX_NPY_COLUMNS = 10_000_000
MAX_LINE_BYTES = 4 << 20

_SECONDS = {"d": 86_400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
_OTHER_UNITS = {"": "s", "sec": "s", "m": "min", "µs": "us"}
_MAX_SECONDS = 1e9


class InputError(ValueError):
    """Input or an output path cannot be used. The message names the cause and the remedy."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. Everything is optional.

    Parameters
    ----------
    expected : sequence of str
        A model's channels. They are found by name and put in this order.
    checkpoint : path
        Where the consumer saves its model. MQTT messages are then acknowledged only by
        `Source.acknowledge`, and the session is named after this path.
    resume_state : dict
        What `Source.resume_state` gave when the model was saved. None starts afresh, and an
        empty dict carries on from wherever the sender is.
    row_groups : sequence of int
        Read only these row groups of a Parquet file.
    """

    columns: Annotated[
        Sequence[str] | None,
        Help("NAMES", "Use only these columns or patterns (TI*), in this order.", commas=True),
    ] = None
    exclude: Annotated[
        Sequence[str] | None, Help("NAMES", "Leave out these columns.", commas=True)
    ] = None
    expected: Sequence[str] | None = None
    time: Annotated[
        str | None, Help("NAME", "The time column, or those of its parts; '' if there is none.")
    ] = None
    header: Annotated[bool | None, Help("", "Whether a row names the columns.")] = None
    decimal: Annotated[str | None, Help("MARK", "The decimal mark, if it is ambiguous.")] = None
    encoding: Annotated[str, Help("NAME", "The encoding of text.")] = "utf-8"
    sheet: Annotated[str | None, Help("NAME", "The sheet of a workbook.")] = None
    client_id: Annotated[
        str | None, Help("ID", "The name of the MQTT session.", runs_only=True)
    ] = None
    ca_file: Annotated[
        str | PathLike[str] | None,
        Help("FILE", "Certificates to trust for mqtts://. [default: the system's]", runs_only=True),
    ] = None
    cert_file: Annotated[
        str | PathLike[str] | None,
        Help("FILE", "A client certificate for mqtts://.", runs_only=True),
    ] = None
    key_file: Annotated[
        str | PathLike[str] | None,
        Help("FILE", "That certificate's key, if it is in another file.", runs_only=True),
    ] = None
    rebirth: Annotated[
        bool, Help("", "Command Sparkplug nodes to name their metrics, if need be.", runs_only=True)
    ] = False
    checkpoint: str | PathLike[str] | None = None
    resume_state: dict[str, Any] | None = None
    by: Annotated[
        str | None,
        Help("COLUMN", "The column, or 'topic', that names each row's machine.", runs_only=True),
    ] = None
    long: Annotated[
        Sequence[str] | None,
        Help(
            "TAG,VALUE",
            "A long table's tag and value columns; '' if not long.",
            commas=True,
        ),
    ] = None
    every: Annotated[
        str | float | None,
        Help("TIME", "The spacing of rows made from single readings, such as 10s."),
    ] = None
    stale: Annotated[
        str | float | None,
        Help("TIME", "How long a tag's last value is held. [default: found per tag]"),
    ] = None
    na_values: Annotated[
        Sequence[str | float] | None,
        Help("LIST", "The markers of a lost reading, in place of -9999 and the like.", commas=True),
    ] = None
    good: Annotated[
        Sequence[str] | None,
        Help("CODES", "The quality codes or patterns that mark good readings.", commas=True),
    ] = None
    dates: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Help("", "The order of a date such as 01/02/03.")
    ] = None
    row_groups: Sequence[int] | None = None

    def __post_init__(self) -> None:
        nanoseconds(self.every, "every")
        nanoseconds(self.stale, "stale")
        for name in ("long", "na_values", "good"):
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(
                    self, name, [part.strip() for part in text.split(",") if part.strip()]
                )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal={self.decimal!r}` is no decimal mark. Choose '.' or ','.")
        if self.dates not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f"`dates={self.dates!r}` is no order. Choose 'dmy', 'mdy' or 'ymd'.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"`encoding={self.encoding!r}` is unknown. Try utf-8, cp1252 or utf-16."
            ) from None


def nanoseconds(duration: str | float | None, option: str) -> int | None:
    """A duration such as "10s", or a number of seconds."""
    if duration is None:
        return None
    found = re.fullmatch(r"(\d*\.?\d+(?:e-?\d\d?)?) ?([a-zµ]*)", str(duration).strip())
    seconds = found and float(found[1]) * _SECONDS.get(_OTHER_UNITS.get(found[2], found[2]), 0)
    if not seconds or not _SECONDS["us"] <= seconds <= _MAX_SECONDS:
        raise InputError(
            f"`{option}={duration!r}` is no duration from 1us to 10000d. "
            "Give one like 500ms, 10s, 5min, 1h or 1d."
        )
    return round(seconds * 1e9)


def spelt_duration(nanoseconds: int) -> str:
    """A duration as `nanoseconds` takes it."""
    seconds = nanoseconds / 1e9
    fits = (
        u for u, size in _SECONDS.items() if seconds >= size and (size <= 1 or not seconds % size)
    )
    unit = next(fits, "us")
    return f"{seconds / _SECONDS[unit]:g}{unit}"


def check_width(name: str, width: int, limit: int = MAX_COLUMNS) -> None:
    """Refuse a table with too many columns."""
    if width > limit:
        raise InputError(
            f"{name} has {width:,} columns, over the limit of {limit:,}. "
            "If its rows are sensors, transpose it."
        )
