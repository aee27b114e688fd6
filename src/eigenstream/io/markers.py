"""Numbers such as -9999 that stand for a lost reading."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from eigenstream.columns import extremes_of
from eigenstream.io.read_report import quoted
from eigenstream.io.schema.cells import rough_value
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
#: Smaller numbers than this are plausible as settings, and positive ones as first readings.
_IMPLAUSIBLE = 9999


class Markers:
    """Turns markers into gaps: those ``given``, or else customary ones that come from nowhere.

    A customary marker is a reading once its channel has read something at least half as far from
    zero, on the same side. Only earlier rows count, so no later one changes a verdict. Before any
    other reading, a plausible one such as 99 is kept, and ``doubt`` hears if the next is far off.
    """

    def __init__(
        self,
        given: Sequence[str | float] | None,
        names: Sequence[str],
        doubt: Callable[[str], None],
    ) -> None:
        self._names, self._doubt, self.is_guess = names, doubt, given is None
        self._markers = CUSTOMARY if given is None else tuple(map(rough_value, given))
        #: Each channel's lowest and highest reading so far, apart from markers.
        self._low = self._high = np.array(np.nan)
        #: The marker that a channel began with, until it has read something else.
        self._openings: dict[int, float] = {}

    def clear(self, values: np.ndarray, found: Counter[str]) -> np.ndarray:
        """``values`` with gaps for its markers, which are counted in ``found``."""
        if not len(values) or values.dtype.kind != "f":
            return values
        markers, table = _lookup(self._markers, values.dtype)
        if not len(markers):
            return values
        flat, (low, high) = np.ascontiguousarray(values).ravel(), extremes_of(values)
        # Often no channel's range holds a marker, which spares a look at each reading.
        has_marker = markers.searchsorted(low) < markers.searchsorted(high, "right")
        places = _places_of(flat, markers, table) if has_marker.any() else np.empty(0, int)
        cleared = values
        if len(places):
            cleared = values.copy()
            cleared.flat[places] = np.nan
            low, high = extremes_of(cleared)
        earlier = self._low, self._high
        self._low, self._high = np.fmin(self._low, low), np.fmax(self._high, high)
        if not (len(places) or self._openings):
            return values
        is_real = np.zeros(len(places), bool)
        if self.is_guess and len(places):
            is_real = self._are_readings(cleared, places, flat[places], *earlier)
        for marker, count in zip(
            *np.unique(flat[places[~is_real]], return_counts=True), strict=True
        ):
            found[_spelt(marker)] += int(count)
        if self._openings:
            self._check_openings(cleared, found)
        if is_real.all():
            return values
        cleared.flat[places[is_real]] = flat[places[is_real]]
        return cleared

    def _are_readings(
        self, others: np.ndarray, places: np.ndarray, markers: np.ndarray, *earlier: np.ndarray
    ) -> np.ndarray:
        rows, channels = np.divmod(places, others.shape[1])
        shown, column = np.unique(channels, return_inverse=True)
        low, high = (
            extreme(
                extreme.accumulate(others[:, shown]), np.resize(before, len(self._names))[shown]
            )[rows, column]
            for extreme, before in zip((np.fmin, np.fmax), earlier, strict=True)
        )
        is_set = np.array([bool(re.fullmatch(SET_POINT, words_of(self._names[i]))) for i in shown])
        is_setting = is_set[column] & (abs(markers) < _IMPLAUSIBLE)
        is_opening = np.isnan(low) & (markers > 0) & (markers < _IMPLAUSIBLE) & ~is_setting
        self._openings |= zip(channels[is_opening].tolist(), markers[is_opening], strict=True)
        return np.asarray(_is_in_reach(markers, low, high) | is_setting | is_opening)

    def _check_openings(self, others: np.ndarray, found: Counter[str]) -> None:
        """Only the user can tell a lost first reading from a channel that began saturated."""
        ended = {
            i: self._openings.pop(i) for i in [*self._openings] if self._low[i] == self._low[i]
        }
        firsts = {i: others[np.isnan(others[:, i]).argmin(), i] for i in ended}
        if far := [i for i, first in firsts.items() if not _is_in_reach(ended[i], first, first)]:
            markers = ",".join(dict.fromkeys([*(_spelt(ended[i]) for i in far), *found]))
            self._doubt(
                f"{quoted(self._names[far[0]])} begins with {_spelt(ended[far[0]])} and then reads "
                f"{firsts[far[0]]:g}. Pass `na_values={markers!r}` if such numbers mark lost "
                "readings, or `na_values=''` if they are real."
            )


def _is_in_reach(markers: Any, low: Any, high: Any) -> Any:
    """Whether readings from ``low`` to ``high`` come half way, or are those of a switch."""
    is_switch = (markers == 99) & (low == 0) & (high == 0)
    return (np.where(markers > 0, high, low) / markers >= 0.5) | is_switch


def _spelt(marker: float) -> str:
    return str(marker).removesuffix(".0")


def _places_of(flat: np.ndarray, markers: np.ndarray, table: np.ndarray) -> np.ndarray:
    places = np.flatnonzero(table.take(_fingerprints(flat)))
    found = flat[places]
    return places[markers.take(markers.searchsorted(found), mode="clip") == found]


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
