"""Numbers such as -9999 that stand for a lost reading."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from eigenstream.io.cells import readings

_NINES = [
    number
    for digits in range(2, 9)
    for whole in [10**digits - 1]
    for number in (whole, float(f"{whole}.9"), float(f"{whole}.99"), float(f"{whole}.999"))
]
_EITHER_SIGN = [*_NINES, 6999, 7999, 32767, 2**31 - 1, 1e20, 1e30, 9.9e37, 9.91e37, 3.4028235e38]
#: Besides nines and the ends of integer types: -127 from one-wire thermometers, -200 and -888 from
#: air-quality and weather records, -999.25 from well logs, 6999 and 7999 from field loggers,
#: 9.9e37 from laboratory instruments and 9.97e36 from netCDF.
CUSTOMARY = np.array(
    [
        *_EITHER_SIGN,
        *(-number for number in _EITHER_SIGN),
        *(-127, -200, -888, -8888, -999.25, -32768, -(2**31), 65535, 2**32 - 1, 9.96921e36),
    ]
)
#: Earlier values that are kept to judge by, at most this many rows of them.
_HISTORY_VALUES, _HISTORY_ROWS = 1 << 16, 512
#: With fewer other readings, a channel's range is not known.
_ENOUGH = 8
#: A reading within this share of a marker shows that the channel really goes there.
_NEAR = 0.25


class Markers:
    """Turns markers into gaps: those ``given``, or else customary ones far from other readings."""

    def __init__(self, given: Sequence[str | float] | None) -> None:
        self._is_given = given is not None
        numbers = [_number(marker) for marker in given or ()]
        self._markers = CUSTOMARY if given is None else np.array(numbers, float)
        self._history: np.ndarray | None = None
        self._verdicts: dict[tuple[int, float], bool] = {}

    def clear(self, values: np.ndarray, found: Counter[str]) -> np.ndarray:
        """``values`` with gaps for its markers, which are counted in ``found``."""
        if not len(values) or not np.isfinite(self._markers).any() or values.dtype.kind != "f":
            return values
        values = np.ascontiguousarray(values)
        markers, table = _lookup(tuple(self._markers), values.dtype)
        flat = values.ravel()
        places = np.flatnonzero(table.take(_fingerprints(flat)))
        if len(places) and len(places := places[np.isin(flat[places], markers)]):
            values = self._judge(values, places, markers, found)
        kept = min(max(_HISTORY_VALUES // values.shape[1], 2 * _ENOUGH), _HISTORY_ROWS)
        recent = values[:: -(-len(values) // kept)]
        earlier = recent[:0] if self._history is None else self._history
        self._history = np.concatenate(
            [earlier[max(len(earlier) + len(recent) - kept, 0) :], recent]
        )
        return values

    def _judge(
        self, values: np.ndarray, places: np.ndarray, markers: np.ndarray, found: Counter[str]
    ) -> np.ndarray:
        cleared = values
        for channel in np.unique(places % values.shape[1]).tolist():
            own = values[:, channel]
            others = own if self._history is None else np.append(self._history[:, channel], own)
            others = others[np.isfinite(others) & ~np.isin(others, markers)].astype(float)
            present, counts = np.unique(own[np.isin(own, markers)], return_counts=True)
            for marker, count in zip(present, counts.tolist(), strict=True):
                if self._is_given or self._is_lost(channel, float(marker), others):
                    cleared = cleared.copy() if cleared is values else cleared
                    cleared[own == marker, channel] = np.nan
                    found[str(marker).removesuffix(".0")] += count
        return cleared

    def _is_lost(self, channel: int, marker: float, others: np.ndarray) -> bool:
        if (abs(others - marker) <= _NEAR * abs(marker)).any():
            verdict = False
        elif len(others) < _ENOUGH:
            return self._verdicts.get((channel, marker), marker <= -127 or marker >= 9999)
        else:
            low, high = np.quantile(others, [0.01, 0.99]).tolist()
            distance = max(low - marker, marker - high)
            is_far = distance > max(high - low, abs(marker) / 2) or marker < 0 <= low
            # A switch or a setting may well go between 0 and 99.
            verdict = is_far and (abs(marker) > 100 or marker < 0 or len(np.unique(others)) > 2)
        self._verdicts[channel, marker] = verdict
        return verdict


def _number(marker: str | float) -> float:
    values = readings(marker.strip()) if isinstance(marker, str) else {".": marker}
    return values.get(".", next(iter(values.values()), np.nan))


def _fingerprints(flat: np.ndarray) -> np.ndarray:
    """Sixteen bits of each value, in which few readings agree with any marker."""
    return np.ndarray(len(flat), "<u2", flat, offset=flat.itemsize - 3, strides=flat.itemsize)


@cache
def _lookup(numbers: tuple[float, ...], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The markers in ``dtype``, as they are and by way of float32, and their fingerprints."""
    with np.errstate(over="ignore"):
        markers = np.unique(np.append(numbers, np.array(numbers, np.float32)).astype(dtype))
    markers = markers[np.isfinite(markers)]
    table = np.zeros(1 << 16, bool)
    table[_fingerprints(markers)] = True
    return markers, table
