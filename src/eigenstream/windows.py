"""Windows of signals as samples: from a stream of readings to a stream of vectors, and back."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from eigenstream.checks import check_count

#: The most values in one window, over all its signals.
MAX_WIDTH = 100_000


class Windower:
    """Cut one or several signals into windows as they arrive.

    Window ``i`` covers readings ``i * hop`` to ``i * hop + window - 1``, however the stream is
    cut into calls. Fewer than ``window`` readings are kept between calls.

    Parameters
    ----------
    window : int
        Readings of each signal in a window.
    hop : int, optional
        Readings from the start of one window to the start of the next; ``window`` by default.

    Attributes
    ----------
    ends : ndarray of shape (n_windows,)
        For each window of the latest ``push``, the index in its input of the window's last row.

    Examples
    --------
    >>> windower = Windower(window=3, hop=2)
    >>> windower.push([0, 1, 2, 3])
    array([[0., 1., 2.]])
    >>> windower.push([4, 5, 6])
    array([[2., 3., 4.],
           [4., 5., 6.]])
    """

    def __init__(self, window: int, hop: int | None = None) -> None:
        self.window = check_count("window", window)
        self.hop = self.window if hop is None else check_count("hop", hop)
        self.ends = np.empty(0, np.int64)
        self._tail = np.empty((0, 0))  # its width is 0 until the first readings arrive
        self._skip = 0  # readings to pass over, where the hop exceeds the window

    def push(self, X: ArrayLike) -> np.ndarray:
        """Take readings and return the windows that they complete.

        ``X`` has shape (n_rows,) or (n_rows, n_signals). The result has shape
        (n_windows, n_signals * window): signal by signal, each with its oldest reading first.
        With a small hop it is up to ``window / hop`` times the size of ``X``.
        """
        readings = self._checked(X)
        fresh = readings[self._skip :]
        held = len(self._tail)
        stream = np.concatenate([self._tail, fresh]) if held else fresh
        starts = np.arange(0, len(stream) - self.window + 1, self.hop)
        windows = np.empty((len(starts), stream.shape[1], self.window), stream.dtype)
        if len(starts):
            windows[:] = sliding_window_view(stream, self.window, axis=0)[:: self.hop]
        self.ends = starts + (self.window - 1 + self._skip - held)
        used = len(starts) * self.hop
        self._skip = max(self._skip - len(readings), 0) + max(used - len(stream), 0)
        self._tail = stream[used:].copy()
        return windows.reshape(len(starts), stream.shape[1] * self.window)

    def names(self, signals: Sequence[str]) -> list[str]:
        """Name each entry of a window by its signal and lag, such as ``flow[-2]``."""
        self._check_width(len(signals))
        return [f"{signal}[{lag}]" for signal in signals for lag in range(1 - self.window, 1)]

    def state(self) -> dict[str, np.ndarray]:
        """The settings and pending readings, as arrays that ``numpy.savez`` can store."""
        counts = {"window": self.window, "hop": self.hop, "skip": self._skip}
        return {"tail": self._tail.copy()} | {name: np.array(n) for name, n in counts.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> "Windower":
        """Carry on from where ``state`` was taken."""
        windower = cls(int(state["window"]), int(state["hop"]))
        tail, skip = np.array(state["tail"]), int(state["skip"])
        if tail.ndim != 2 or len(tail) >= windower.window or not 0 <= skip < windower.hop:
            raise ValueError(
                f"The saved readings (shape {tail.shape}, {skip} to skip) do not fit "
                f"window={windower.window} and hop={windower.hop}. Use an undamaged state."
            )
        windower._tail, windower._skip = tail, skip
        return windower

    def _checked(self, X: ArrayLike) -> np.ndarray:
        readings = np.asarray(X)
        if readings.dtype.kind not in "fc":
            readings = readings.astype(np.float64)
        signals = self._tail.shape[1]
        if readings.ndim == 1:
            readings = readings[:, None] if len(readings) else readings.reshape(0, signals)
        if readings.ndim != 2 or signals not in (0, readings.shape[1]):
            raise ValueError(
                f"X has shape {np.shape(X)}, not (n_rows, {signals or 'n_signals'}). "
                "Give a column for each signal, the same in every call."
            )
        self._check_width(readings.shape[1])
        return readings

    def _check_width(self, signals: int) -> None:
        if signals * self.window > MAX_WIDTH:
            raise ValueError(
                f"window={self.window:,} over {signals:,} signals exceeds the limit of "
                f"{MAX_WIDTH:,} values a sample. Choose a shorter window or fewer signals."
            )


def overlap_add(windows: ArrayLike, window: int, hop: int | None = None) -> np.ndarray:
    """Rebuild signals from consecutive windows, averaging where they overlap.

    ``windows`` has shape (n_windows, n_signals * window), as `Windower.push` returns them. The
    result has shape (n_rows, n_signals), with NaN for readings that no window covers.
    """
    window = check_count("window", window)
    hop = window if hop is None else check_count("hop", hop)
    rows = np.asarray(windows)
    if rows.ndim != 2 or rows.shape[1] % window:
        raise ValueError(
            f"windows has shape {rows.shape}, but needs rows whose length is a multiple of "
            f"window={window}. Pass the window that they were cut with."
        )
    pieces = rows.reshape(len(rows), rows.shape[1] // window, window)
    length = (len(rows) - 1) * hop + window if len(rows) else 0
    total = np.zeros((length, pieces.shape[1]), np.result_type(rows, np.float32))
    cover = np.zeros((length, 1), np.float32)
    for lag in range(window):
        places = slice(lag, lag + len(rows) * hop, hop)
        total[places] += pieces[:, :, lag]
        cover[places] += 1
    return np.divide(total, cover, out=np.full_like(total, np.nan), where=cover > 0)
