"""Numbers such as -9999 that stand for a lost reading."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from eigenstream.io.schema.cells import readings
from eigenstream.io.schema.vocabulary import SET_POINT, words_of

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
CUSTOMARY = (
    *_EITHER_SIGN,
    *(-number for number in _EITHER_SIGN),
    *(-127, -200, -888, -7777, -8888, -9900, -999.25),
    *(-32768, -(2**31), 65535, 2**32 - 1, 9.96921e36),
)
#: Smaller numbers than this are plausible as settings.
_IMPLAUSIBLE = 9999
_LONG_ROW = 256


class Markers:
    """Turns markers into gaps: those ``given``, or else customary ones that come from nowhere.

    A customary marker is a reading once its channel has read something at least half as far from
    zero, on the same side. Only earlier rows count, so no later one changes a verdict.
    """

    def __init__(self, given: Sequence[str | float] | None, names: Sequence[str]) -> None:
        self._names, self.is_guess = names, given is None
        self._markers = CUSTOMARY if given is None else tuple(map(_number, given))
        #: Each channel's lowest and highest reading so far, apart from markers.
        self._low = self._high = np.array(np.nan)

    def clear(self, values: np.ndarray, found: Counter[str]) -> np.ndarray:
        """``values`` with gaps for its markers, which are counted in ``found``."""
        if not len(values) or values.dtype.kind != "f":
            return values
        markers, table = _lookup(self._markers, values.dtype)
        if not len(markers):
            return values
        flat = np.ascontiguousarray(values).ravel()
        places = np.flatnonzero(table.take(_fingerprints(flat), mode="wrap"))  # the quickest mode
        places = places[
            markers.take(markers.searchsorted(flat[places]), mode="clip") == flat[places]
        ]
        cleared = values
        if len(places):
            cleared = values.copy()
            cleared.flat[places] = np.nan
        earlier = self._low, self._high
        self._low = np.fmin(self._low, _by_channel(np.fmin, cleared))
        self._high = np.fmax(self._high, _by_channel(np.fmax, cleared))
        if self.is_guess and len(places):
            is_real = self._are_readings(cleared, places, flat[places], *earlier)
            cleared.flat[places[is_real]] = flat[places[is_real]]
            places = places[~is_real]
        for marker, count in zip(*np.unique(flat[places], return_counts=True), strict=True):
            found[str(marker).removesuffix(".0")] += int(count)
        return cleared if len(places) else values

    def _are_readings(
        self, others: np.ndarray, places: np.ndarray, markers: np.ndarray, *earlier: np.ndarray
    ) -> np.ndarray:
        rows, channels = np.divmod(places, others.shape[1])
        shown, column = np.unique(channels, return_inverse=True)
        low, high = (
            extreme(
                extreme.accumulate(others[:, shown]), np.resize(before, len(self._names))[shown]
            )
            for extreme, before in zip((np.fmin, np.fmax), earlier, strict=True)
        )
        low, high = low[rows, column], high[rows, column]
        is_set = np.array([bool(re.fullmatch(SET_POINT, words_of(self._names[i]))) for i in shown])
        is_setting = is_set[column] & (abs(markers) < _IMPLAUSIBLE)
        is_switch = (markers == 99) & (low == 0) & (high == 0)
        return np.asarray(
            (np.where(markers > 0, high, low) / markers >= 0.5) | is_setting | is_switch
        )


def _by_channel(extreme: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Each column's extreme. NumPy is quick only along long rows, so narrow ones are joined."""
    count, width = _LONG_ROW // values.shape[1] + 1, values.shape[1]
    cut = len(values) // count * count
    joined = extreme.reduce(values[:cut].reshape(-1, count * width), initial=np.nan)
    return np.asarray(extreme.reduce(np.concatenate([joined.reshape(count, width), values[cut:]])))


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
