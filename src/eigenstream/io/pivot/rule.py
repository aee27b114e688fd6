"""Readings (time, tag, value) into samples, for files and live sources alike.

Each machine has one open row. Readings fill it in the order of their times, and it is written when
its interval or its scan is over, or when one of its tags comes again. So no reading takes the place
of an earlier one, unless the user has chosen the interval. Times are in nanoseconds.
"""

import base64
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from eigenstream.io.pivot.spacing import Spacing, find_spacings
from eigenstream.io.pivot.times import SECOND
from eigenstream.io.source import BLOCK_VALUES

#: ``key`` numbers the machine and ``tag`` the channel; ``arrived`` is by the wall clock.
READING = np.dtype(
    [("time", "<i8"), ("value", "<f8"), ("key", "<i4"), ("tag", "<i4"), ("arrived", "<i8")]
)
ROW = np.dtype([("time", "<i8"), ("key", "<i8")])
FOREVER = 2**62

# A machine's open row (``time``, ``number`` and how many tags have ``filled`` it, been ``late`` for
# it or been ``replaced`` in it), the time and arrival of its newest reading, and its spacing.
_PLACE = ("time", "number", "filled", "late", "newest", "arrived", "replaced", "is_spaced")
_MACHINE = np.dtype([(name, "<i8") for name in (*_PLACE, *Spacing._fields)])
# A tag's last ``value`` and its ``time``; the row in which it last counted (``number``, and
# ``seen`` on the rows' clock) or was ``late``; and its intervals, which set ``hold``.
_COUNTS = ("time", "number", "seen", "late", "hold", "count", "longest")
_TAG = np.dtype([*((name, "<i8") for name in _COUNTS), ("value", "<f8")])
# In place of a tag: time has passed, or the open row is to be written as it is.
_TICK, _CLOSE = -1, -2

#: Once this many of a tag's intervals are known, it is stale after so many times the longest.
_KNOWN_INTERVALS, _HOLD = 8, 10
#: A tag that has been in this share of the scans was lost from one that lacks it. To hold its old
#: value beside the others' new ones would look like a fault.
_FULL_SHARE = 0.75
#: A longer silence of every tag is an outage or a wrong clock, and is not filled with rows.
_MAX_EMPTY_ROWS = 10_000
#: How long a live reading waits for earlier ones that are still on their way.
_WAIT = SECOND
#: Readings and values from which loading Numba takes less time than running as plain Python.
_WORTH_COMPILING = 30_000

_LATE, _LOST, _REPLACED, _SKIPPED, _SET_BACK, _DOUBLED = range(6)
EVENTS = (
    "Readings that came after their row was made, and were held for the next: {}.",
    "Readings that came after a newer one of their tag, and were dropped: {}.",
    "Readings replaced by another value of their tag for the same row: {}.",
    "Rows not made, as every tag was silent for long: {}.",
    "Times that the source's clock was set back: {}.",
)
REPLACED = EVENTS[_REPLACED]


def _unread_tags(n_machines: int, width: int) -> np.ndarray:
    tags = np.zeros((n_machines, width), _TAG)
    tags["value"], tags["time"] = np.nan, -FOREVER
    return tags


class Pivot:
    """Turns readings into rows. The rows do not depend on how a file's readings are cut up.

    Parameters
    ----------
    every : int
        The interval that the user has chosen, or 0.
    is_stamped : bool
        Whether readings have times of their own. If not, their times are those of their arrival.
    hold : int
        How long a value is held; 0 to find that for each tag.
    events : Counter
        Where to count `EVENTS`.
    """

    def __init__(
        self, width: int, every: int, is_stamped: bool, hold: int, events: Counter[str]
    ) -> None:
        self._every, self._is_stamped, self._hold, self._events = every, is_stamped, hold, events
        self._machines, self._tags = np.zeros(0, _MACHINE), np.zeros((0, width), _TAG)
        self._waiting = np.zeros(0, READING)
        self._work = 0
        #: Whether most tags of any row have had a second reading for the same time.
        self.has_doubled_rows = False

    def add(self, readings: np.ndarray) -> None:
        """Take readings in. They must be in order of time, unless `live_rows` follows."""
        self._waiting = np.append(self._waiting, readings) if len(self._waiting) else readings
        known = len(self._machines)
        if (needed := readings["key"].max(initial=-1) + 1) > known:
            more = max(needed - known, known // 4)
            tags, machines = _unread_tags(more, self._tags.shape[1]), np.zeros(more, _MACHINE)
            machines["newest"] = -FOREVER
            self._machines = np.concatenate([self._machines, machines])
            self._tags = np.concatenate([self._tags, tags])
        is_new = (self._machines["is_spaced"] == 0)[readings["key"]] & (readings["tag"] >= 0)
        if is_new.any():
            self._space(readings.compress(is_new))

    def spacings(self) -> list[Spacing]:
        """The machines' different spacings, the quickest first."""
        spaced = self._machines[self._machines["is_spaced"] > 0][list(Spacing._fields)]
        return [Spacing(*row) for row in spaced[np.unique(spaced["step"], True)[1]].tolist()]

    def _space(self, readings: np.ndarray) -> None:
        """Give each new machine the spacing that its first readings show."""
        for keys, spacing in find_spacings(readings, self._every, self._is_stamped):
            # Scans neither lose a reading nor invent a row, whatever the pace proves to be.
            step, pause = (self._machines[name].max() for name in ("step", "pause"))
            self._machines[list(Spacing._fields)][keys] = spacing or Spacing(step, pause=pause)
            self._machines["is_spaced"][keys] = 1

    def rows(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The values, and the `ROW` records, of the rows that the readings so far have ended."""
        return self._run(len(self._waiting), is_live=False)

    def last_rows(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The remaining rows, when no reading will follow."""
        self._sort()
        self.add(self._signals(_CLOSE, np.arange(len(self._machines)), 0))
        return self.rows()

    def live_rows(self, now: int, is_idle: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that are due by the wall clock. ``is_idle`` says that no backlog is waiting."""
        yield from self._run(self._release(now), is_live=True)
        machines = self._machines
        is_free = machines["number"] > 0
        is_free[self._waiting["key"]] = False
        if self._every and not self._is_stamped:
            is_due = now >= machines["time"] + self._every
            signals = self._signals(_TICK, np.flatnonzero(is_free & is_due), now)
        else:
            patience = _WAIT + np.where(machines["is_grid"], machines["step"], machines["pause"])
            is_due = (machines["filled"] > 0) & (now > machines["arrived"] + patience)
            signals = self._signals(_CLOSE, np.flatnonzero(is_free & is_due & is_idle), now)
        self._waiting = np.concatenate([signals, self._waiting])
        yield from self._run(len(signals), is_live=True)

    def state(self) -> dict[str, Any]:
        """All that `restore` needs to carry on after the last rows that were yielded, as JSON."""
        arrays = {"machines": self._machines, "tags": self._tags, "waiting": self._waiting}
        return {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}

    def restore(self, state: dict[str, Any], now: int, places: list[int]) -> None:
        """Carry on from a `state`. The time since it was taken does not count as waiting.

        ``places`` gives the channel that each of its tags is now, or -1.
        """

        def array(name: str, dtype: np.dtype) -> np.ndarray:
            return np.frombuffer(bytearray(base64.b64decode(state[name])), dtype)

        self._machines, self._waiting = array("machines", _MACHINE), array("waiting", READING)
        self._machines["arrived"] = self._waiting["arrived"] = now
        saved, now_at = array("tags", _TAG).reshape(-1, len(places)), np.array(places)
        self._tags = _unread_tags(len(self._machines), self._tags.shape[1])
        self._tags[:, now_at[now_at >= 0]] = saved[:, now_at >= 0]
        tags = self._waiting["tag"].copy()  # a signal's is negative
        self._waiting["tag"][tags >= 0] = now_at[tags[tags >= 0]]
        self._waiting = self._waiting[(tags < 0) | (self._waiting["tag"] >= 0)]
        if self._every:  # which may not be what the earlier run was given
            is_other = (self._machines["step"] != self._every) | (self._machines["is_grid"] == 0)
            self._machines[list(Spacing._fields)][is_other] = Spacing(self._every, True)

    @staticmethod
    def _signals(signal: int, keys: np.ndarray, now: int) -> np.ndarray:
        signals = np.zeros(len(keys), READING)
        signals["key"], signals["tag"], signals["time"] = keys, signal, now
        return signals

    def _sort(self) -> None:
        if self._is_stamped:
            self._waiting = self._waiting[np.argsort(self._waiting["time"], kind="stable")]

    def _release(self, now: int) -> int:
        """Move to the front the readings before which no other is expected, and count them."""
        if not self._is_stamped:
            return len(self._waiting)
        self._sort()
        waiting = self._waiting
        keys, owner = np.unique(waiting["key"], return_inverse=True)
        newest = self._tags["time"][keys]
        np.maximum.at(newest, (owner, np.maximum(waiting["tag"], 0)), waiting["time"])
        frontier = newest.min(axis=1)
        has_waited = abs(now - waiting["arrived"]) >= _WAIT
        np.maximum.at(frontier, owner[has_waited], waiting["time"][has_waited])
        must_wait = waiting["time"] > frontier[owner]
        self._waiting = waiting[np.argsort(must_wait, kind="stable")]
        return len(waiting) - int(must_wait.sum())

    def _run(self, count: int, is_live: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width = self._tags.shape[1]
        self._work += count
        while count:
            values = np.empty((max(BLOCK_VALUES // width, 2), width))
            rows, events = np.empty(len(values), ROW), np.zeros(_DOUBLED + 1, np.int64)
            settings = (self._every > 0, self._is_stamped, is_live, self._hold)
            state = (self._machines, self._tags, events)
            arguments, fold = (self._waiting[:count], *settings, *state, values, rows), _fold
            if self._work >= _WORTH_COMPILING:
                from eigenstream.kernels.compiling import compiled_loop

                fold = compiled_loop(_fold, (_write_row, _note_interval), *arguments)
            used, made = fold(*arguments)
            self._work += made * width
            self._waiting, count = self._waiting[used:], count - used
            self._events += Counter(dict(zip(EVENTS, events.tolist(), strict=False)))
            self.has_doubled_rows |= bool(events[_DOUBLED])
            if made:
                yield values[:made].copy(), rows[:made].copy()


def _fold(
    readings: np.ndarray,
    is_chosen: bool,
    is_stamped: bool,
    is_live: bool,
    hold: int,
    machines: np.ndarray,
    all_tags: np.ndarray,
    events: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int]:
    """Apply readings until ``values`` is full. Returns how many, and the number of rows made."""
    made = 0
    # Scans without times of their own are counted, so that a backlog gives the same rows.
    is_counted = not (is_chosen or is_stamped)
    for used in range(len(readings)):
        reading = readings[used]
        key, index, time = reading["key"], reading["tag"], reading["time"]
        machine, tags = machines[key], all_tags[key]
        step, is_grid, offset = machine["step"], machine["is_grid"] > 0, machine["offset"]
        full = _FULL_SHARE if is_stamped and not (is_grid or hold) else np.inf
        row_time = time
        if index == _CLOSE:
            if not machine["filled"]:
                continue
            row_time = (machine["time"] - offset) // max(step, 1) * step + offset + step
        elif is_grid:
            row_time = (time - offset + machine["lead"]) // step * step + offset
        if not machine["number"]:
            machine["number"], machine["time"] = 1, row_time

        # Write the rows that end before this reading.
        while True:
            is_repeat = index >= 0 and not is_chosen and tags[index]["number"] == machine["number"]
            is_repeat = is_repeat and (is_counted or time > tags[index]["time"])
            if is_grid:
                has_ended = row_time > machine["time"] or is_repeat
            elif not machine["filled"] or index < 0:
                has_ended = index == _CLOSE and machine["filled"] > 0
            else:
                has_paused = is_stamped and time > machine["newest"] + machine["pause"]
                has_ended = is_repeat or has_paused
            if made + 2 > len(values):
                return used, made
            if not has_ended:
                break
            is_news = machine["filled"] > 0
            held = _write_row(machine, tags, key, is_counted, full, values[made], rows[made])
            if is_grid and row_time <= machine["time"]:  # one more row in this interval
                machine["time"] = max(time, machine["time"])
            elif is_grid:
                machine["time"] = (machine["time"] - offset) // step * step + offset + step
                empty_rows = (row_time - machine["time"]) // step
                # While the wall clock ticks, a row of gaps tells a monitor that sensors are lost.
                is_news |= held > 0 or (index == _TICK and empty_rows * step <= _WAIT)
                if not is_news or empty_rows > _MAX_EMPTY_ROWS:
                    events[_SKIPPED] += empty_rows + (not is_news)
                    machine["time"] = row_time
            made += is_news
        if index < 0:
            continue

        tag = tags[index]
        is_late = is_stamped and max(row_time, time) < machine["time"]
        is_late |= is_stamped and not (is_grid or machine["filled"]) and time <= machine["newest"]
        if is_late and tag["late"] == machine["number"] and 2 * machine["late"] > len(tags):
            # Most tags are late, and this one twice: it is the clock that has gone back.
            events[_SET_BACK] += 1
            if machine["filled"]:
                _write_row(machine, tags, key, is_counted, full, values[made], rows[made])
                made += 1
            for other in range(len(tags)):
                tags[other]["time"], tags[other]["seen"] = -FOREVER, row_time
            machine["time"], machine["newest"], machine["late"], is_late = row_time, time, 0, False
        if is_late:
            machine["late"] += tag["late"] != machine["number"]
            tag["late"] = machine["number"]
            events[_LATE if time > tag["time"] else _LOST] += 1
            if time <= tag["time"]:
                continue
        else:
            if not (is_grid or machine["filled"]):
                machine["time"] = time
            if tag["number"] != machine["number"]:
                machine["filled"] += 1
            elif tag["value"] != reading["value"] and tag["value"] == tag["value"]:
                events[_REPLACED] += 1
                machine["replaced"] += 1
                events[_DOUBLED] += 2 * machine["replaced"] > len(tags) > 1
            tag["number"], machine["newest"] = machine["number"], max(time, machine["newest"])
        _note_interval(tag, machine["number"] if is_counted else machine["time"])
        if hold:
            tag["hold"] = max(hold // step, 1) if is_counted and step else hold
        tag["time"], tag["value"], machine["arrived"] = time, reading["value"], reading["arrived"]
        if is_live and not is_grid and machine["filled"] == len(tags):
            _write_row(machine, tags, key, is_counted, full, values[made], rows[made])
            made += 1
    return len(readings), made


def _write_row(
    machine: Any,
    tags: np.ndarray,
    key: int,
    is_counted: bool,
    full: float,
    values: np.ndarray,
    row: Any,
) -> int:
    """Write the open row and open the next. Returns how many of its tags have a value."""
    now, held = machine["number"] if is_counted else machine["time"], 0
    for index in range(len(tags)):
        tag = tags[index]
        limit = 0 if tag["count"] + 1 >= full * machine["number"] else tag["hold"]
        value = tag["value"] if now - tag["seen"] <= limit else np.nan
        values[index] = value
        if tag["count"] >= _KNOWN_INTERVALS:  # a lost tag stays so, though its share falls
            tag["value"] = value
        held += value == value
    row["time"], row["key"] = machine["time"], key
    machine["number"] += 1
    machine["filled"] = machine["late"] = machine["replaced"] = 0
    return held


def _note_interval(tag: Any, now: int) -> None:
    """Learn from the time since a tag's last row how long its value may be held."""
    interval, tag["seen"] = now - tag["seen"], now
    if not tag["hold"]:  # its first reading
        tag["hold"] = FOREVER
    elif interval > 0:
        tag["count"] += 1
        tag["longest"] = min(max(interval, tag["longest"]), FOREVER // _HOLD)
        if tag["count"] >= _KNOWN_INTERVALS:
            tag["hold"] = _HOLD * tag["longest"]
