"""The interface that files and live streams share."""

from collections.abc import Iterator, Sequence
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from eigenstream.io.context import Context
from eigenstream.io.context import Notify as Notify
from eigenstream.io.labels import Labels
from eigenstream.io.markers import Markers
from eigenstream.io.options import ReadOptions
from eigenstream.io.schema.guess import LongTable, Schema

#: The longest that a live source keeps its consumer waiting.
IDLE_SECONDS = 0.2
#: Values in a block, where the format leaves the choice to us.
BLOCK_VALUES = 1 << 18


class Block(NamedTuple):
    """Consecutive samples."""

    #: Shape (n_rows, n_channels), floating point, with NaN for gaps. It may be read-only.
    values: np.ndarray
    #: Each row's time as the source gave it, or None without a time column.
    times: pa.Array | None = None
    #: Each row's machine, as strings, if ``ReadOptions.by`` names their column.
    keys: pa.Array | None = None
    #: Each row's tag, on its way from a long table to the pivot. None for users.
    tags: pa.Array | None = None
    #: The values before markers such as -9999 were guessed to be gaps, if any were.
    raw: np.ndarray | None = None


class Piece(NamedTuple):
    """What a reader gives: some rows of the channels, and of the columns in `Schema.labels`."""

    values: np.ndarray
    labels: Sequence[pa.Array]
    progress: float | None = None
    is_unfinished: bool = False

    @property
    def has_row_of_gaps(self) -> bool:
        """Whether a row has no number, and so may be no sample."""
        return bool(np.isnan(self.values[np.isnan(self.values[:, 0])]).all(axis=1).any())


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
    machine_column : str or None
        Without ``by``, a column that has been seen to hold several machines. It may be set only
        by the block in which the second appears.
    account : ReadReport
        What was left out, missing or malformed in the current pass.
    """

    live = is_unfinished = False
    named = True
    machine_column: str | None = None
    #: Set by a source that gives single readings, which `open_source` then pivots.
    long: LongTable | None = None
    #: Whether numbers such as -9999 may stand for lost readings, unless the user names some.
    _has_markers = True
    sample_rate: int | None = None

    def __init__(
        self,
        name: object,
        options: ReadOptions | None = None,
        notify: Notify | None = None,
        stop: Event | None = None,
    ) -> None:
        self.name, self.options, self._stop = str(name), options or ReadOptions(), stop or Event()
        notify = notify or (lambda _: None)
        self._context = Context(self.name, self.options, notify, self._stop, self.live)
        self.account = self._context.account
        self.columns: list[str] = []
        self.time_name: str | None = None
        self.progress = None if self.live else 0.0
        with self._context.resources as resources:
            self._open()
            self._context.resources = resources.pop_all()

    def _open(self) -> None:
        """Look at the start of the input, and name its `columns`."""
        raise NotImplementedError

    def _pieces(self) -> Iterator[Piece]:
        """Read the input from its start. A live source watches for the stop signal itself."""
        raise NotImplementedError

    def _blocks(self) -> Iterator[Block]:
        """The pieces, with each label in its role."""
        labels = Labels(self._schema, self._context)
        for values, cells, progress, is_unfinished in self._pieces():
            self.progress, self.is_unfinished = progress, is_unfinished
            if self.long and values.shape[1] > 1:  # a column for each type of value
                values = np.fmax.reduce(values, axis=1, keepdims=True)
            block = Block(values, *labels.read(cells))
            self.machine_column = labels.machine_column or self.machine_column
            yield block

    def _adopt(self, schema: Schema) -> None:
        self._schema, self.columns, self.time_name = schema, schema.names, schema.time_name
        self.named, self.long, self.machine_column = schema.named, schema.long, schema.machine_name
        self.account.left_out = dict(schema.left_out)
        self.account.set_columns(self.columns)

    def __iter__(self) -> Iterator[Block]:
        if not self.live:
            self.account.restart(self.columns)
        given = self.options.na_values
        markers = Markers(
            given if self._has_markers or given else (), self.columns, self._context.doubt
        )
        for raw, times, keys, *_ in self._blocks():
            had_markers = bool(self.account.markers)
            values = markers.clear(raw, self.account.markers)
            if self.account.markers and not had_markers:
                marker = next(iter(self.account.markers))
                self._context.tell(f"took {marker} for a lost reading; see `na_values`.")
            if len(values) or self.live:
                guessed = raw if markers.is_guess and values is not raw else None
                yield Block(self.account.add_rows(values), times, keys, raw=guessed)
            if self._stop.is_set() and not self.live:
                return

    @property
    def needs_checkpoint(self) -> bool:
        """Whether the sender may be waiting for `acknowledge`."""
        return False

    @property
    def sends_again(self) -> bool:
        """Whether the rows that followed ``ReadOptions.resume_state`` in an earlier run return."""
        return not self.live

    def resume_state(self) -> dict[str, Any] | None:
        """What a live source needs, as JSON, to carry on after the last block that it gave.

        Save it in one step with the model, and give it back as ``ReadOptions.resume_state``.
        """
        return None

    def acknowledge(self) -> None:
        """Declare that every block so far is safe in a saved model."""

    def close(self) -> None:
        """Release files and connections."""
        self._context.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
