"""Why a column is not a sensor. `RULES` is the whole list, and the first that applies counts."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from eigenstream.io import vocabulary
from eigenstream.io.cells import Kind
from eigenstream.io.profile import Column

TIME, COUNTER, DATE_PART = "a time column", "a row number", "part of a date"
MACHINE = "names a machine; see `by`"
_SETTINGS = "settings beside the readings"
#: In place of a reason: the later rules do not apply.
_SENSOR = None

#: Steps from which a column's course can be told, and the share that must agree.
_ENOUGH_STEPS, _MOST = 4, 0.8
#: Steps that all rise by chance too seldom to matter.
_MANY_STEPS = 21
#: A shorter cycle under a name of its own may be the steps of a process.
_SHORTEST_WRAP = 15
#: A date has at most six parts, and may follow an identifier.
_MAX_PARTS = 7
_PART_RANGES = ((1900, 2100), (1, 12), (1, 31), (0, 24), (0, 59), (0, 60))
#: Dates are sought among this many columns, which spares a very wide table the search.
_MAX_DATE_START = 100
#: Where hours, days, months, minutes and days of the year start again.
_CALENDAR_ENDS = {12, 23, 24, 28, 29, 30, 31, 59, 60, 365, 366}


def _rises(column: Column) -> bool:
    """Whether it rises as a clock does, with ties, and restarts that are few and large."""
    ups, falls = column.steps[column.steps > 0], -column.steps[column.steps < 0]
    if not len(falls) or not len(ups):
        return len(ups) > 0
    return len(ups) >= 3 * len(falls) and falls.min() >= 2 * np.median(ups)


def _wanders(column: Column) -> bool:
    """Whether it goes up and down as readings do, and as no clock does."""
    numbers, steps = column.numbers, column.steps
    if not len(numbers) or numbers.max() >= 1e9:
        return False
    if _is_short(column):  # the first live records
        return not column.is_whole and not column.name.islower()
    # A lower-case ts is a time even if its rows are a little out of order, or the newest first.
    return not _rises(column) and (column.name != "ts" or abs(steps).sum() > 4 * np.ptp(numbers))


def _is_even(steps: np.ndarray, step: float | None = None) -> bool:
    """Whether most steps are one positive step, with ``step`` or any."""
    if len(steps) < _ENOUGH_STEPS or not (steps[:_ENOUGH_STEPS] > 0).any():
        return False
    step = step or float(np.median(steps))
    is_usual = abs(steps - step) <= 0.02 * step
    # A short cycle restarts often, but always by the same fall.
    falls = steps[steps < -step]
    restarts = len(falls) if len(falls) > 2 and np.ptp(falls) == 0 else 0
    return step > 0 and is_usual.sum() + restarts >= _MOST * len(steps)


def _counts(column: Column) -> bool:
    """Whether it goes up by one, apart from wrapping round, restarting and lost rows."""
    if not column.is_whole or not _is_even(steps := column.steps, 1):
        return False
    is_hinted = not column.words or column.is_called(
        rf"{vocabulary.TIME_HINT}|.*(count|cnt|seq|idx)"
    )
    return not ((steps <= 0) & (steps > -(2 if is_hinted else _SHORTEST_WRAP))).any()


def _counts_with_losses(column: Column) -> bool:
    """Whether it numbers messages of which many were lost: it hardly ever stands still."""
    steps = column.steps
    if not column.is_whole or len(steps) < _MANY_STEPS:
        return False
    return bool(np.mean(steps > 0) > 0.95 and np.mean(steps == 1) > 0.25)


def _is_unix_time(column: Column) -> bool:
    numbers = column.numbers
    if not len(numbers) or max(numbers[0], numbers[-1]) < 1e9:
        return False
    shares = (np.mean((numbers >= unit) & (numbers < 4 * unit)) for unit in (1e9, 1e12, 1e15, 1e18))
    if max(shares) < _MOST:
        return False
    steps = column.steps
    if not column.words or column.is_called(vocabulary.TIME_HINT):
        return _rises(column) or not steps.any()
    # Under a name of its own it may be a meter's total, which stands still at irregular times.
    return len(steps) >= _ENOUGH_STEPS and (bool((steps > 0).all()) or _is_even(steps[steps != 0]))


def _is_packed_time(column: Column) -> bool:
    """Whether its digits are a time of day, HHMM or HHMMSS, or a date such as 20240131."""
    if not column.is_whole or not 0 <= column.numbers[0] < 3e13:
        return False
    numbers = column.numbers
    if numbers[0] > 1e7:
        date = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){0,2})?"
        return all(re.fullmatch(date, f"{number:.0f}") for number in numbers)
    if _is_short(column) or not 100 <= numbers.max() <= 240_000 or (numbers % 100 >= 60).any():
        return False
    units = numbers // 10_000 * 3600 + numbers // 100 % 100 * 60 + numbers % 100
    steps = np.diff(units)
    # Unlike a ramp, it jumps from 59 to 100, or starts again at midnight.
    jumps = np.ptp(column.steps) > np.ptp(steps) and _rises(column)
    return bool(jumps and (numbers // 100 % 100 < 60).all()) and _is_even(steps)


def _is_an_axis(column: Column) -> bool:
    """Whether a first column is a time by its course alone, or is a spreadsheet's serial date."""
    steps = column.steps
    if not _is_rising(column):
        return False
    is_serial_date = not column.words and 30_000 < column.numbers[0] < 70_000 and steps.max() < 1
    if column.words:  # one that restarts may be a sawtooth
        return _is_even(steps) and not (steps < 0).any()
    is_uptime = column.is_whole and len(steps) >= _MANY_STEPS and bool(np.mean(steps > 0) > 0.95)
    return is_serial_date or is_uptime or _is_even(steps)


class Rule(NamedTuple):
    """A reason that holds if the name, in lower-case words, fits and the content passes."""

    reason: str | None
    name: str = ".*"
    content: Callable[[Column], object] = lambda column: True
    #: Whether it applies only to the first column that holds anything.
    is_for_first: bool = False


def _is_whole(column: Column) -> bool:
    return column.is_whole


def _all_differ(column: Column) -> bool:
    return not _is_short(column) and column.distinct == len(column.cells)


def _is_rising(column: Column) -> bool:
    return not _is_short(column) and _rises(column)


def _leaves_zero(column: Column) -> bool:
    return len(column.steps) > 0 and column.numbers[0] == 0 and bool((column.steps > 0).all())


def _is_short(column: Column) -> bool:
    return len(column.steps) < _ENOUGH_STEPS


RULES = (
    Rule(TIME, content=lambda c: c.kind is Kind.TIME),
    Rule(_SENSOR, vocabulary.TIME_OR_TEMPERATURE, _wanders),
    Rule(TIME, vocabulary.TIME),
    Rule(TIME, vocabulary.AXIS, lambda c: c.kind is Kind.GAP or _is_rising(c) or _leaves_zero(c)),
    Rule("empty", vocabulary.REMARK, lambda c: c.kind is Kind.GAP),
    Rule("a label", vocabulary.LABEL, _is_whole),
    Rule("a label", "target", lambda c: c.is_whole and abs(c.numbers).max() < 10),
    Rule("a quality code", r"(.* )?(quality|status|q)", lambda c: c.is_mostly_good),
    Rule(MACHINE, vocabulary.MACHINE, _is_whole),
    Rule(DATE_PART, vocabulary.DATE_PART, _is_whole),
    Rule(_SENSOR, "id", lambda c: c.is_whole and c.numbers.min() < -1),  # a motor's current
    Rule(COUNTER, vocabulary.COUNTER, _is_whole),
    # pandas and R leave the index without a name, and R reads that back as X.
    Rule(COUNTER, "", lambda c: c.name == "column 1" and c.is_whole, is_for_first=True),
    Rule(COUNTER, "", lambda c: c.name[:6] == "column" and c.is_whole and _all_differ(c)),
    Rule(COUNTER, "x", lambda c: c.is_whole and not _is_short(c) and (c.steps > 0).all(), True),
    Rule(COUNTER, "counter|cycle|frame|packet|sample|scan", lambda c: c.is_whole and _is_short(c)),
    Rule(TIME, rf".*\b{vocabulary.TIME_WORD}\b.*", _is_rising),
    Rule(_SENSOR, vocabulary.QUANTITY),
    Rule(TIME, content=_is_unix_time),
    Rule(TIME, content=_is_packed_time),
    Rule(COUNTER, content=_counts),
    Rule(COUNTER, "", _counts_with_losses),
    # The first live records. A capital T is a temperature, and H a humidity.
    Rule(TIME, "t", lambda c: c.name == "t" and _is_short(c) and (c.steps >= 0).all()),
    Rule(TIME, vocabulary.TIME_HINT, lambda c: c.name not in ("T", "H") and _is_rising(c)),
    Rule(TIME, content=_is_an_axis, is_for_first=True),
)
_NAMES = [None if rule.name == ".*" else re.compile(rule.name).fullmatch for rule in RULES]


def reasons_against(columns: Sequence[Column]) -> dict[int, str]:
    """Why each column that is no sensor is none, by position."""
    reasons = _side_header(columns)
    first = next((i for i, c in enumerate(columns) if i not in reasons and c.kind != Kind.GAP), 0)
    for i, column in enumerate(columns):
        applying = (
            rule.reason
            for rule, fits in zip(RULES, _NAMES, strict=True)
            if (i == first or not rule.is_for_first)
            and (fits is None or fits(column.words))
            and rule.content(column)
        )
        reason = next(applying, None)
        if reason := reason if reason in (TIME, MACHINE) else column.obstacle or reason:
            reasons.setdefault(i, reason)
    times = {i: reason for i, reason in reasons.items() if reason == TIME}
    reasons |= _date_parts(columns, 1) | _date_parts(columns, -1)
    return reasons | _odometer(columns, reasons) | times


def spelt_by_parts(columns: Sequence[Column], reasons: dict[int, str]) -> list[int]:
    """The columns of year, month and day, and any of hour, minute and second, in that order."""
    parts = sorted(i for i, reason in reasons.items() if reason == DATE_PART)
    found = []
    for i, (low, high) in zip(parts, _PART_RANGES, strict=False):
        numbers = columns[i].numbers
        if not (columns[i].is_whole and low <= numbers.min() and numbers.max() <= high):
            return []
        found.append(i)
    return found if len(found) >= 3 else []


def may_be_a_state(column: Column) -> bool:
    """Whether a column's one word so far may be what a sensor says before its first reading."""
    if column.kind is not Kind.TEXT or column.distinct > 1 or re.search(r"\d", column.texts[0]):
        return False
    text_name = rf".*\b(mode|state|status|name|id|type|label|topic|location|{vocabulary.ASSET})"
    return not column.is_called(text_name)


def _side_header(columns: Sequence[Column]) -> dict[int, str]:
    """Unnamed columns of labels and values that end after a few rows, as oscilloscopes write."""
    found: dict[int, str] = {}
    for i, column in enumerate(columns):
        starts = column.kind is Kind.TEXT or i - 1 in found
        if starts and not column.named and not any(column.texts[len(column.texts) // 2 :]):
            found[i] = _SETTINGS
    return found


def _date_parts(columns: Sequence[Column], direction: int) -> dict[int, str]:
    """A year, and the columns after it that go in ``direction`` with it, read as one number."""
    for start, year in enumerate(columns[:_MAX_DATE_START]):
        if not year.is_whole or not (_is_year(year) or year.words in ("y", "yy", "yr", "year")):
            continue
        course, parts = direction * np.sign(year.steps), [start]
        for i, column in enumerate(columns[start + 1 : start + _MAX_PARTS], start + 1):
            numbers, is_named = column.numbers, column.words and column.is_called(vocabulary.PART)
            if len(numbers) != len(year.numbers) or not 0 <= numbers.min() <= numbers.max() <= 2400:
                break
            if column.is_called(vocabulary.QUANTITY):
                break
            finer = np.where(course == 0, direction * np.sign(column.steps), course)
            is_needed = (course == 0).sum() > len(course) / 4 or (
                is_named and not column.steps.any()
            )
            if not is_needed or not (column.is_whole or i - start == 5):
                break
            if (finer < 0).sum() > min(len(course) / 20, (finer > 0).sum() / 4):
                break
            course = finer
            if is_named or column.steps.any():  # a constant at the end may be a sensor
                parts = list(range(start, i + 1))
        has_names = all(columns[i].words for i in parts) and year.is_called(vocabulary.PART)
        if len(parts) >= (3 if has_names or (course > 0).sum() > len(course) / 10 else 5):
            return dict.fromkeys(parts, DATE_PART)
    return {}


def _odometer(columns: Sequence[Column], reasons: dict[int, str]) -> dict[int, str]:
    """Columns that move on only when a counter to their right starts again, and that counter.

    Such are year, month, day, hour and minute, or a unit and its cycle.
    """
    found: dict[int, str] = {}
    for last in range(1, min(len(columns), 2 * _MAX_PARTS)):
        fastest = columns[last]
        is_known = reasons.get(last) == DATE_PART and fastest.steps.any()
        if not (
            fastest.is_whole and (is_known or _is_even(fastest.steps) or _is_packed_time(fastest))
        ):
            continue
        restarts = fastest.steps < 0
        left = range(last - 1, max(last - _MAX_PARTS, 0) - 1, -1)
        slower = left[: [*(_waits_for(columns[i], restarts) for i in left), False].index(False)]
        is_date = any(_is_year(columns[i]) for i in slower) and len(slower) > 1 and restarts.any()
        is_leading = all(i in reasons for i in range(last - len(slower)))
        for i in slower:
            column, changes = columns[i], columns[i].steps != 0
            is_named_so = column.is_called(vocabulary.PART)
            is_in_step = changes.any() and (changes == restarts).all()
            # A constant among sensors, or under a name of its own, is a sensor or a setting.
            if not (is_date or is_in_step or (is_named_so and (is_leading or changes.any()))):
                break
            ends = set(fastest.numbers[:-1][restarts])
            if is_in_step and not is_date and _counts(fastest) and not ends <= _CALENDAR_ENDS:
                found[i] = MACHINE
            else:
                is_sure = is_date or column.words or changes.any()
                found[i] = reasons.get(i, DATE_PART if is_sure else "an id or part of a date")
            found[last] = reasons.get(last, DATE_PART)
    return found


def _waits_for(column: Column, restarts: np.ndarray) -> bool:
    if not column.is_whole or len(column.steps) != len(restarts) or column.numbers.min() < 0:
        return False
    return not column.steps[~restarts].any()


def _is_year(column: Column) -> bool:
    is_in_range = column.numbers.min() >= 1970 and column.numbers.max() <= 2100
    return bool(is_in_range) and not column.is_called(vocabulary.QUANTITY)
