"""What a user can say about their input, and the limits on it."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

MAX_COLUMNS = 100_000
MAX_NPY_COLUMNS = 10_000_000
MAX_LINE_BYTES = 4 << 20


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

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal={self.decimal!r}` is no decimal mark. Choose '.' or ','.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"`encoding={self.encoding!r}` is unknown. Try utf-8, cp1252 or utf-16."
            ) from None


def check_width(name: str, width: int, limit: int = MAX_COLUMNS) -> None:
    """Refuse a table with too many columns."""
    if width > limit:
        raise InputError(
            f"{name} has {width:,} columns, over the limit of {limit:,}. "
            "If its rows are sensors, transpose it."
        )
