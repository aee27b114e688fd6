"""What a user can say about their input, and the limits on it."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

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
    columns : sequence of str
        Use exactly these columns, in this order. Patterns such as ``TI*`` are allowed.
    exclude : sequence of str
        Leave these out.
    expected : sequence of str
        A model's channels. They are found by name and put in this order.
    time : str
        The column to carry through as the time.
    by : str
        The column that says which machine a row is of. It fills `Block.keys`.
    long : sequence of str
        A long table's column of tags (or several), then its column of values. Empty if the table
        is not long.
    every : str or float
        The spacing of the rows made from single readings, such as ``"10s"``, or in seconds.
    stale : str or float
        How long a tag's last value is held, in the same form.
    na_values : sequence of str or float
        The markers of a lost reading, in place of the customary ones.
    header : bool
        Whether a table has a row of names.
    decimal : {".", ","}
        The decimal mark.
    encoding : str
        The encoding of text.
    sheet : str
        The sheet of a workbook.
    client_id : str
        The name of the MQTT session.
    ca_file : path
        Certificates that vouch for the MQTT broker, in place of the system's.
    cert_file, key_file : path
        A client certificate for the broker, and its key if that is in another file.
    rebirth : bool
        Whether a Sparkplug node whose metrics are unknown may be sent the command to name them.
    checkpoint : path
        Where the consumer saves its model. MQTT messages are then acknowledged only by
        `Source.acknowledge`, and the session is named after this path.
    resume_state : dict
        What `Source.resume_state` gave when the model was saved. None starts afresh, and an
        empty dict carries on from wherever the sender is.
    """

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    expected: Sequence[str] | None = None
    time: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    client_id: str | None = None
    ca_file: str | PathLike[str] | None = None
    cert_file: str | PathLike[str] | None = None
    key_file: str | PathLike[str] | None = None
    rebirth: bool = False
    checkpoint: str | PathLike[str] | None = None
    resume_state: dict[str, Any] | None = None
    by: str | None = None
    long: Sequence[str] | None = None
    every: str | float | None = None
    stale: str | float | None = None
    na_values: Sequence[str | float] | None = None

    def __post_init__(self) -> None:
        nanoseconds(self.every, "every")
        nanoseconds(self.stale, "stale")
        for name in ("long", "na_values"):
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(
                    self, name, [part.strip() for part in text.split(",") if part.strip()]
                )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal={self.decimal!r}` is no decimal mark. Choose '.' or ','.")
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
