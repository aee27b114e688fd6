"""Why a column is not a sensor.

A name or a date says so, and the numbers must bear a name out. By numbers alone, only Unix times,
dates in digits and plain counts are known. Anything else that looks like a clock is refused.
"""

import re
from collections.abc import Sequence

import numpy as np

from eigenstream.io.schema import vocabulary
from eigenstream.io.schema.cells import Kind
from eigenstream.io.schema.head import ENOUGH_STEPS, Column

TIME, COUNTER, DATE_PART = "a time column", "a row number", "part of a date"
MACHINE, IDENTIFIER = "names a machine; see `by`", "an identifier"

#: The share of a column's steps that must agree.
_MOST = 0.8
#: A shorter cycle under a name of its own may be the steps of a process.
_SHORTEST_WRAP = 15
#: The ranges of year, month, day, hour, minute and second.
_PART_RANGES = ((1900, 2100), (1, 12), (1, 31), (0, 24), (0, 59), (0, 60))
#: Dates are sought among this many columns, which spares a very wide table the search.
_MAX_DATE_START = 100
_DATE_IN_DIGITS = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){0,2})?"


def reasons_against(columns: Sequence[Column], seeks_time: bool) -> dict[int, str]:
    """Why each column that is no sensor is none, by position."""
    reasons = _side_header(columns)
    first = next((i for i, c in enumerate(columns) if i not in reasons and c.kind != Kind.GAP), 0)
    parts = _date_parts(columns)
    if all(columns[i].is_called(vocabulary.PART) for i in parts):
        reasons |= dict.fromkeys(parts, DATE_PART)
    for i, column in enumerate(columns):
        if i not in reasons and (reason := _reason(column, reasons.get(i - 1))):
            reasons[i] = reason
    free = [i for i, c in enumerate(columns) if i not in reasons and c.kind is not Kind.GAP]
    if seeks_time and TIME not in reasons.values():  # one time column is enough
        times = (i for i in free if _is_the_time(columns[i], i == first))
        if (time := next(times, None)) is not None:
            reasons[time] = TIME
    if free[:1] == [0] and len(columns) > 2 and _numbers_runs(*columns[:2]):
        reasons = {1: COUNTER} | reasons | {0: MACHINE}
    return reasons


def unexplained_clock(columns: Sequence[Column], reasons: dict[int, str]) -> list[int]:
    """In a table with no time, the columns that look like one though nothing says so."""
    if TIME in reasons.values() or DATE_PART in reasons.values():
        return []
    if any(columns[i].distinct > 1 for i in _date_parts(columns)):
        return _date_parts(columns)
    is_leading = True
    for i, column in enumerate(columns):
        if i not in reasons and not column.is_called(vocabulary.QUANTITY):
            is_candidate = is_leading and not column.words and (i == 0 or column.is_whole)
            # A slow sensor that warms up stands still more often than a clock with decimals does.
            least = ENOUGH_STEPS if column.is_whole else max(len(column.steps) / 2, ENOUGH_STEPS)
            is_candidate = is_candidate or (_is_in_unix_range(column) and all(column.steps))
            if is_candidate and _rises(column) and (column.steps > 0).sum() >= least:
                return [i]
        is_leading &= i < len(_PART_RANGES) and (column.is_whole or i in reasons)
    return []


def spelt_by_parts(columns: Sequence[Column], parts: Sequence[int]) -> list[int]:
    """Those of ``parts`` that are year, month and day, and any of hour, minute and second."""
    fits = all(_is_within(columns[i], *span) for i, span in zip(parts, _PART_RANGES, strict=False))
    return list(parts[: len(_PART_RANGES)]) if fits and len(parts) >= 3 else []


def _reason(column: Column, to_the_left: str | None) -> str | None:
    is_finer = to_the_left == DATE_PART and column.is_called(vocabulary.FINER_PART)
    if is_finer and column.is_whole and not _wanders(column):
        return DATE_PART
    return _stated(column) or _counted(column, after_date=to_the_left in (TIME, DATE_PART))


def _stated(column: Column) -> str | None:
    """The role that a column's name or its kind of cell gives it."""
    called, numbers = column.is_called, column.numbers
    if column.kind is Kind.TIME or (called(vocabulary.CLOCK) and not _wanders(column)):
        return TIME
    if called(vocabulary.AXIS) and (column.kind is Kind.GAP or _leaves_zero(column)):
        return TIME
    if column.obstacle:
        return TIME if called(vocabulary.TIME) else column.obstacle
    if column.kind is Kind.GAP:
        return "empty" if called(vocabulary.REMARK) else None
    if column.is_whole:
        if called(vocabulary.LABEL) or (called("target") and abs(numbers).max() < 10):
            return "a label"
        if called(r"(.* )?(quality|status|q)") and column.is_mostly_good:
            return "a quality code"
        if called(vocabulary.MACHINE):
            return MACHINE
        if called(vocabulary.DATE_PART):
            return DATE_PART
        if called(vocabulary.ID) and numbers.min() < -1:  # a motor's current
            return None
        if called(vocabulary.COUNTER) or _is_an_index(column):
            return COUNTER
        if called(vocabulary.ID) and (not _wanders(column) or 2 * column.distinct < len(numbers)):
            return IDENTIFIER
    # A capital T is a temperature, and H a humidity.
    is_hinted = called(vocabulary.TIME_HINT) and not re.match(r"[TH](s|\W|_|$)", column.name)
    if is_hinted and (_is_rising(column) or _is_in_unix_range(column)):
        return COUNTER if _counts(column) and not called(vocabulary.TIME) else TIME
    return None


def _counted(column: Column, after_date: bool) -> str | None:
    """The role that a column's numbers give it, where they have only one reading."""
    if not len(numbers := column.numbers) or column.is_called(vocabulary.QUANTITY):
        return None
    if not column.words and _is_in_unix_range(column) and (_rises(column) or not np.ptp(numbers)):
        return TIME
    if not column.is_whole:
        return None
    if numbers[0] > 1e7 and all(re.fullmatch(_DATE_IN_DIGITS, f"{n:.0f}") for n in numbers):
        return TIME
    is_time_of_day = after_date and 100 <= numbers.max() <= 240_000 and (numbers % 100 < 60).all()
    if is_time_of_day and _is_rising(column) and np.median(column.steps) > 0:  # HHMM or HHMMSS
        return DATE_PART
    return COUNTER if _counts(column) else None


def _is_the_time(column: Column, is_first: bool) -> bool:
    """Whether a column is the time of a table that has no other."""
    if column.is_called(vocabulary.TIME_OR_READING) or column.name == "t":
        if len(column.steps) < ENOUGH_STEPS:  # the first live records
            return column.name.islower() or (column.is_whole and column.name[:2] != "T_")
        return _rises(column) and (column.words != "t min" or _is_even(column.steps))
    if column.is_called(vocabulary.TIME):
        return True
    if column.is_called(vocabulary.QUANTITY):
        return False
    if _is_in_unix_range(column):
        return _is_even(column.steps[column.steps != 0])
    # A count in steps other than one. Under a name of its own, one that restarts is a sawtooth.
    return is_first and _is_even(column.steps) and not (column.words and (column.steps < 0).any())


def _rises(column: Column, sign: int = 1) -> bool:
    """Whether it rises as a clock does, with ties, and restarts that are few and large."""
    steps = sign * column.steps
    ups, falls = steps[steps > 0], -steps[steps < 0]
    if not len(falls) or not len(ups):
        return len(ups) > 0
    return len(ups) >= 3 * len(falls) and falls.min() >= 2 * np.median(ups)


def _is_rising(column: Column) -> bool:
    return len(column.steps) >= ENOUGH_STEPS and _rises(column)


def _leaves_zero(column: Column) -> bool:
    return _is_rising(column) or (_rises(column) and column.numbers[0] == 0)


def _wanders(column: Column) -> bool:
    """Whether it goes up and down as readings do, and as no clock does."""
    is_steady = not column.steps.any() or _rises(column) or _rises(column, -1)
    return not is_steady and not _is_in_unix_range(column)


def _is_even(steps: np.ndarray, step: float | None = None) -> bool:
    """Whether most steps are one positive step, with ``step`` or any."""
    if len(steps) < ENOUGH_STEPS or not (steps[:ENOUGH_STEPS] > 0).any():
        return False
    step = step or float(np.median(steps))
    return step > 0 and bool(np.mean(abs(steps - step) <= 0.02 * step) >= _MOST)


def _counts(column: Column) -> bool:
    """Whether it goes up by one, apart from wrapping round, restarting and lost rows."""
    if not column.is_whole or not _is_even(steps := column.steps, 1):
        return False
    is_hinted = not column.words or column.is_called(vocabulary.COUNT_HINT)
    return not ((steps <= 0) & (steps > -(2 if is_hinted else _SHORTEST_WRAP))).any()


def _is_an_index(column: Column) -> bool:
    """pandas and R leave the index without a name, and R reads that back as X."""
    if len(column.steps) < ENOUGH_STEPS:  # the first live records
        return column.name == "column 1" or column.is_called(
            "counter|cycle|frame|packet|sample|scan"
        )
    if column.name.startswith("column ") and not column.named:
        return column.name == "column 1" or column.distinct == len(column.cells)
    return column.name == "X" and bool((column.steps > 0).all())


def _is_in_unix_range(column: Column) -> bool:
    numbers = column.numbers
    if not len(numbers) or max(numbers[0], numbers[-1]) < 1e9:
        return False
    shares = (np.mean((numbers >= unit) & (numbers < 4 * unit)) for unit in (1e9, 1e12, 1e15, 1e18))
    return bool(max(shares) >= _MOST)


def _is_within(column: Column, low: int, high: int) -> bool:
    return column.is_whole and low <= column.numbers.min() and column.numbers.max() <= high


def _numbers_runs(first: Column, count: Column) -> bool:
    """Whether a first column moves on only when the count beside it starts again."""
    if not (first.is_whole and first.is_called("|engine|run") and count.is_whole):
        return False
    if not (count.is_called(f"|{vocabulary.COUNT_HINT}") and _is_even(count.steps)):
        return False
    return len(first.steps) == len(count.steps) and not first.steps[count.steps >= 0].any()


def _side_header(columns: Sequence[Column]) -> dict[int, str]:
    """Unnamed columns of labels and values that end after a few rows, as oscilloscopes write."""
    found: dict[int, str] = {}
    for i, column in enumerate(columns):
        starts = column.kind is Kind.TEXT or i - 1 in found
        if starts and not column.named and not any(column.texts[len(column.texts) // 2 :]):
            found[i] = "settings beside the readings"
    return found


def _date_parts(columns: Sequence[Column]) -> list[int]:
    """Neighbours that could be a date, in any order, and after them the time of day."""

    def is_year(column: Column) -> bool:
        return _is_within(column, 0 if column.is_called(vocabulary.YEAR) else 1970, 2100)

    for start in range(min(len(columns) - 2, _MAX_DATE_START)):
        date = columns[start : start + 3]
        if not all(c.is_whole and not c.is_called(vocabulary.QUANTITY) for c in date):
            continue
        others = date[1:] if is_year(date[0]) else date[:2] if is_year(date[2]) else []
        if not others or not all(_is_within(column, 1, 31) for column in others):
            continue
        for column, span in zip(columns[start + 3 :], _PART_RANGES[3:], strict=False):
            # A finer part is one that tells rows apart, or never changes.
            has_ties = len(set(zip(*(c.texts for c in date), strict=True))) < len(column.cells)
            is_part = column.is_called(vocabulary.PART) or not date[0].is_called(vocabulary.PART)
            if not (is_part and _is_within(column, *span) and (has_ties or column.distinct == 1)):
                break
            date = [*date, column]
        return list(range(start, start + len(date)))
    return []
