"""The interface that files and live streams share."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from eigenstream.io.arrow import from_texts
from eigenstream.io.columns import Column, choose_columns
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import ReadReport

#: The longest that a live source keeps its consumer waiting.
IDLE_SECONDS = 0.2
#: Values in a block, where the format leaves the choice to us.
BLOCK_VALUES = 1 << 18

Notify = Callable[[str], None]


class Block(NamedTuple):
    """Consecutive samples."""

    #: Shape (n_rows, n_channels), floating point, with NaN for gaps. It may be read-only.
    values: np.ndarray
    #: Each row's time as the source gave it, or None without a time column.
    times: pa.Array | None = None


class Source:
    """Samples in bounded blocks. Get one from `open_source`, and iterate over it.

    A file can be iterated again. A live source yields an empty block every 0.2 s while nothing
    arrives, so that its consumer can attend to other things.

    Attributes
    ----------
    name : str
        What messages call the source.
    columns : list of str
        The channels' names, or their positions from "1" where ``named`` is false.
    time_name : str or None
        The name of the time column.
    live : bool
        Whether samples arrive over time and can be read only once.
    progress : float or None
        The share of a file that has been read.
    is_unfinished : bool
        Whether the latest block rests on a last line with no line end, which may yet grow.
    sample_rate : int or None
        Rows a second, for a recording.
    account : ReadReport
        What was left out, missing or malformed in the current pass.
    """

    live = is_unfinished = False
    named = True
    sample_rate: int | None = None
    progress: float | None = 0.0

    def __init__(
        self,
        name: object,
        options: ReadOptions | None = None,
        notify: Notify | None = None,
        stop: Event | None = None,
    ) -> None:
        self.name = str(name)
        self.options = options or ReadOptions()
        self.account = ReadReport()
        self.columns: list[str] = []
        self.time_name: str | None = None
        self._notify = notify or (lambda message: None)
        self._stop = stop or Event()
        with ExitStack() as self._resources:
            self._open()
            self._resources = self._resources.pop_all()

    def _open(self) -> None:
        """Look at the start of the input, and call `_choose`."""
        raise NotImplementedError

    def _blocks(self) -> Iterator[Block]:
        """Read the input from its start. A live source watches for the stop signal itself."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Block]:
        if not self.live:
            self.account.restart(self.columns)
        for values, times in self._blocks():
            if len(values) or self.live:
                yield Block(self.account.add_rows(values), times)
            if self._stop.is_set() and not self.live:
                return

    @property
    def needs_checkpoint(self) -> bool:
        """Whether the sender may be waiting for `acknowledge`."""
        return False

    def resume_state(self) -> dict[str, Any] | None:
        """What a live source needs, as JSON, to carry on after the last block that it gave.

        Save it in one step with the model, and give it back as ``ReadOptions.resume_state``.
        """
        return None

    def acknowledge(self) -> None:
        """Declare that every block so far is safe in a saved model."""

    def close(self) -> None:
        """Release files and connections."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _choose(self, columns: list[Column]) -> None:
        choice = choose_columns(self.name, columns, self.options, self.named)
        self._channels, self._clocks = choice.channels, choice.clocks
        self.columns = choice.names
        self.time_name = None
        if choice.clocks:
            names = [columns[i].name for i in choice.clocks if columns[i].named]
            self.time_name = " ".join(names) or "time"
        self.account.left_out = choice.left_out
        self.account.set_columns(self.columns)

    def _empty_block(self) -> Block:
        return Block(np.empty((0, len(self.columns))), from_texts([]) if self.time_name else None)

    def _malformed(self, description: str) -> None:
        self.account.add_malformed(description)
        count = self.account.malformed
        # A flood of bad messages must not become a flood of warnings.
        if self.live and (count <= 10 or count.bit_count() == 1):
            self._notify(f"{self.name}: skipped {description} ({count:,} so far).")

    def _check_malformed(self, remedy: str) -> None:
        """Refuse a file in which malformed records are more than accidents."""
        if not self.live and self.account.malformed > max(3, self.account.rows // 20):
            raise InputError(
                f"Too much of {self.name} cannot be read. {self.account.summary()[-1]} {remedy}"
            )
