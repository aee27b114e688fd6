"""Checks of what a monitor is given: its parameters and its samples."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from eigenstream.trackers import parameters, validation
from eigenstream.trackers.validation import Table

SHORTEST_WARMUP = 20
LONGEST_SPAN = 10_000_000  # float32 counts samples exactly up to here


class Settings(NamedTuple):
    """A monitor's parameters."""

    n_components: Any
    warmup: Any
    threshold: Any
    smoothing: Any
    memory: Any
    relearn_after: Any
    dtype: Any

    @classmethod
    def of(cls, monitor: Any) -> Self:
        """The parameters as they now stand."""
        return cls._make(_read_settings(monitor))

    @property
    def precision(self) -> np.dtype:
        """The type that the model works in."""
        return parameters.model_dtype(self.dtype, np.dtype(float))

    def checked(self, n_channels: int) -> Self:
        """Refuse parameters that cannot work on so many channels."""
        parameters.check_width(n_channels)
        _check_span("warmup", self.warmup, SHORTEST_WARMUP)
        _check_span("smoothing", self.smoothing, 1)
        _check_span("memory", self.memory, SHORTEST_WARMUP)
        if self.relearn_after is not None:
            _check_span("relearn_after", self.relearn_after, 1)
        parameters.check_number("threshold", self.threshold, 0, 20, open_low=True)
        if self.precision.kind == "c":
            raise ValueError(f"dtype={self.dtype!r} is not valid. Choose float32 or float64.")
        if self.warmup * n_channels > parameters.MAX_BASIS_SIZE:
            raise ValueError(
                f"warmup={self.warmup} rows of {n_channels:,} channels are past the limit of "
                f"{parameters.MAX_BASIS_SIZE:,} numbers. Shorten it, or watch fewer channels."
            )
        if not isinstance(self.n_components, Integral):
            parameters.check_number("n_components", self.n_components, 0, 1, open_low=True)
            return self
        parameters.check_n_components(self.n_components, n_channels)
        if 2 * self.n_components > self.warmup:
            raise ValueError(
                f"warmup={self.warmup} is too short to learn n_components={self.n_components}. "
                f"Choose a warmup of at least {2 * self.n_components}, or fewer components."
            )
        return self

    def check_change(self, wanted: Self) -> None:
        """Refuse a change to what the first samples fixed."""
        for name in ("n_components", "warmup", "precision"):
            old, new = getattr(self, name), getattr(wanted, name)
            if old != new:
                raise ValueError(
                    f"The {name} cannot change from {old} to {new} in mid-stream. "
                    "Set it back, or start a new Monitor."
                )

    def for_kernel(self, n_channels: int) -> dict[str, float]:
        """The settings of a ``Detector``, but for k."""
        memory = int(max(self.memory, self.warmup))
        return {
            "least_noise": 1e-4 + 2 / memory,
            "n": n_channels,
            "chance": 2 / n_channels,
            "warmup": int(self.warmup),
            "threshold": float(self.threshold),
            "smoothing": int(self.smoothing),
            "memory": memory,
            "relearn_after": int(self.relearn_after or 0),
        }


_read_settings = attrgetter(*Settings._fields)


def table_of(X: Any, names: Sequence[str] | None) -> tuple[Table, list[str] | None]:
    """Rows of real numbers, and their columns' names."""
    return _named(*validation.as_table(X), names)


def row_of(x: Any, names: Sequence[str] | None) -> tuple[Table, list[str] | None]:
    """One sample as a table, and its columns' names."""
    if names is None and type(x) is np.ndarray and x.ndim == 1 and x.dtype.kind == "f" and x.size:
        return x[None], None
    if np.ndim(x) != 1:
        raise ValueError(
            f"One sample has shape (n_features,), not {np.shape(x)}. Pass rows to process."
        )
    return _named(*validation.sample_as_table(x), names)


def checked_names(names: Sequence[str] | None, n_channels: int) -> list[str] | None:
    """Refuse anything but one name for each channel."""
    if names is None:
        return None
    if isinstance(names, str) or len(names) != n_channels:
        raise ValueError(f"names={names!r} does not fit {n_channels} channels. Give one for each.")
    return list(map(str, names))


def pieces(table: Table, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Bounded pieces of ``dtype``, in which a reading too large for it is not made a gap."""
    if table.dtype.kind != "f" or table.dtype.itemsize <= dtype.itemsize:
        return validation.pieces(table, dtype)
    largest = np.finfo(dtype).max
    return (
        np.where(np.isfinite(piece), piece.clip(-largest, largest), np.nan).astype(dtype)
        for piece in validation.pieces(table, table.dtype)
    )


def _named(
    table: Table, own: list[str] | None, given: Sequence[str] | None
) -> tuple[Table, list[str] | None]:
    if table.dtype.kind == "c":
        raise ValueError("X is complex, and a Monitor takes real readings. Pass abs(X) or X.real.")
    names = checked_names(given, table.shape[1])
    if own is not None:
        validation.check_names(own, names)
    return table, names or own


def _check_span(name: str, value: Any, shortest: int) -> None:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or not shortest <= int(value) <= LONGEST_SPAN:
        raise ValueError(
            f"{name}={value!r} is not valid. "
            f"Choose a whole number of samples from {shortest} to {LONGEST_SPAN:,}."
        )
