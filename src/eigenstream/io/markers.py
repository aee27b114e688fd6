"""Numbers such as -9999 that stand for a lost reading."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from eigenstream.io.cells import readings
from eigenstream.io.vocabulary import SET_POINT, words_of

_NINES = [
    number
    for digits in range(2, 9)
    for whole in [10**digits - 1]
    for number in (whole, float(f"{whole}.9"), float(f"{whole}.99"), float(f"{whole}.999"))
]
_EITHER_SIGN = [*_NINES, 6999, 7999, 32767, 2**31 - 1, 1e20, 1e30, 9.9e37, 9.91e37, 3.4028235e38]
#: Besides nines and the ends of integer types: -127 from one-wire thermometers, -200 to -9900 from
#: air-quality and weather records, -999.25 from well logs, 6999 and 7999 from field loggers,
#: 9.9e37 from laboratory instruments and 9.97e36 from netCDF.
CUSTOMARY = np.array(
    [
        *_EITHER_SIGN,
        *(-number for number in _EITHER_SIGN),
        *(-127, -200, -888, -7777, -8888, -9900, -999.25),
        *(-32768, -(2**31), 65535, 2**32 - 1, 9.96921e36),
    ]
)
#: Earlier values that are kept to judge by, at most this many rows of them.
_HISTORY_VALUES, _HISTORY_ROWS = 1 << 16, 512
#: So many readings near a marker, or of nothing else, show that it is a reading.
_ENOUGH = 8
#: Smaller numbers than this are plausible as settings, and positive ones as steady readings.
_IMPLAUSIBLE = 9999
#: A reading within this share of a marker shows that the channel really goes there.
_NEAR = 0.25


class Markers:
    """Turns markers into gaps: those ``given``, or else customary ones far from other readings."""

    def __init__(
        self, given: Sequence[str | float] | None, names: Sequence[str], is_live: bool
    ) -> None:
        self._names, self._is_live = names, is_live
        self._is_given = given is not None
        self._markers = tuple(CUSTOMARY if given is None else map(_number, given))
        self._history: np.ndarray | None = None
        # By pair of channel and marker: the last verdict, and those that are readings for good.
        self._verdicts: dict[int, bool] = {}
        self._real: set[int] = set()
        # The markers that some channel has shown to be markers.
        self._in_use: set[float] = set()

    def clear(self, values: np.ndarray, found: Counter[str]) -> np.ndarray:
        """``values`` with gaps for its markers, which are counted in ``found``."""
        if not len(values) or values.dtype.kind != "f":
            return values
        markers, table = _lookup(self._markers, values.dtype)
        if not len(markers):
            return values
        cleared = values = np.ascontiguousarray(values)
        flat, width = values.ravel(), values.shape[1]
        places = np.flatnonzero(table.take(_fingerprints(flat), mode="wrap"))  # the quickest mode
        which = markers.searchsorted(suspects := flat[places])
        is_marker = markers.take(which, mode="clip") == suspects
        pairs = which[is_marker] * width + places[is_marker] % width
        pairs = set(np.unique(pairs).tolist()) - self._real
        # Channels with nothing but a marker come last, as they go by the others.
        for pair in sorted(pairs, key=lambda pair: np.ptp(values[:, pair % width]) == 0):
            marker, own = markers[pair // width], values[:, pair % width]
            if self._is_given or self._is_lost(pair, float(marker), own, markers):
                cleared = values.copy() if cleared is values else cleared
                cleared[own == marker, pair % width] = np.nan
                found[str(marker).removesuffix(".0")] += int(np.count_nonzero(own == marker))
        kept = min(max(_HISTORY_VALUES // width, 2 * _ENOUGH), _HISTORY_ROWS)
        recent = values[:: -(-len(values) // kept)]
        earlier = recent[:0] if self._history is None else self._history
        self._history = np.concatenate([earlier, recent])[-kept:]
        return cleared

    def _is_lost(self, pair: int, marker: float, own: np.ndarray, markers: np.ndarray) -> bool:
        channel = pair % len(self._names)
        if abs(marker) < _IMPLAUSIBLE and re.fullmatch(SET_POINT, words_of(self._names[channel])):
            self._real.add(pair)
            return False
        if self._history is not None:
            own = np.append(self._history[:, channel], own)
        is_start = self._is_live and len(own) < _ENOUGH
        own = own[np.isfinite(own) & (own != marker)]
        others = own[markers.take(markers.searchsorted(own), mode="clip") != own].astype(float)
        if near := np.count_nonzero(abs(others - marker) <= _NEAR * abs(marker)):
            verdict = False
            if near >= _ENOUGH:
                self._real.add(pair)
        elif not len(others):
            # At the start of a stream, a gap too many does less harm than a wild reading.
            is_usual = is_start or not 0 < marker < _IMPLAUSIBLE or marker in self._in_use
            return self._verdicts.get(pair, is_usual)
        else:
            low, high = np.quantile(others[:: len(others) // 2000 + 1], [0.01, 0.99]).tolist()
            distance = max(low - marker, marker - high)
            is_far = distance > max(high - low, abs(marker) / 2) or marker < 0 <= low
            # A switch or a setting may well go between 0 and 99.
            is_switch = 0 < marker < 100 and len(np.unique(others)) <= 2 and not (others % 1).any()
            verdict = is_far and not is_switch
        self._verdicts[pair] = verdict
        if verdict:
            self._in_use.add(marker)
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
    if len(markers):
        table[_fingerprints(markers)] = True
    return markers, table
