"""What a monitor would do, told from parts of a history that it leaves out in turn."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from eigenstream.checks import check_number
from eigenstream.kernels.monitor_rows import AFTER_BREAK, FAULT, IGNORE
from eigenstream.monitoring import inputs
from eigenstream.monitoring.monitor import Monitor, checked_kinds
from eigenstream.monitoring.results import Event

N_PARTS = 5
FEWEST_ROWS = 100
UNUSED = -1  # the part of a row that is ignored, or in a known fault
MARGIN = 0.25  # of a part, on either side: not learnt either, or its faults would be half known
STEP_SMOOTHINGS = 10  # how long a trial step lasts
RELIABLY = 0.75  # the share of trials in which a step must be flagged
PRECISION = 1.2  # the factor to which a step's size is found
BLIND = 0.9  # of a range: a channel that needs a larger step is nearly blind
FEWEST_EVENTS = 3  # a history without events shows, at 95%, only that under this many are due
MOST_ALARM = 0.1  # of the time: beyond it, standing alarms hide the events that are counted
THRESHOLDS = [tenths / 10 for tenths in (*range(10, 40), *range(40, 80, 5), 80, 100, 140, 200)]

Span = tuple[int, int]


class Detection(NamedTuple):
    """A known fault's first event, and how many samples late it opened; negative if before."""

    event: Event
    delay: int


@dataclass(frozen=True)
class Check:
    """What ``check`` found. Samples are numbered as the history's rows.

    Attributes
    ----------
    smallest_fault : dict of str to float
        For each channel, the least lasting step that is flagged, in its units. It is 0 for a
        constant, infinite if four times the range is not enough, and NaN if it could not be tried.
    ranges : dict of str to float
        From each channel's low readings to its high ones.
    blind : list of str
        The channels, other than inputs, that need a step of about their whole range, or more.
    false_events : list of Event
        All events outside the known faults.
    severity : ndarray of shape (m,)
        Each row's ``score / limit`` while it was left out; NaN if empty, ignored or in a fault.
    threshold : float or None
        The lowest that keeps to ``false_alarms``. None if none does, or if ``is_too_short``.
    is_too_short : bool
        Whether ``false_alarms`` allows fewer than three events in the history.
    detections : list of Detection or None
        For each of ``faults``; None if it was missed.
    unhealthy : list of (int, int)
        The first and last rows of the stretches with long or severe events.
    """

    smallest_fault: dict[str, float]
    ranges: dict[str, float]
    blind: list[str]
    false_events: list[Event]
    severity: np.ndarray
    threshold: float | None
    is_too_short: bool
    detections: list[Detection | None]
    unhealthy: list[Span]

    @property
    def n_samples(self) -> int:
        """The rows that were judged as healthy ones."""
        return int(np.isfinite(self.severity).sum())

    @property
    def false_rate(self) -> float:
        """The false events to expect for each sample."""
        return len(self.false_events) / self.n_samples

    @property
    def share_in_alarm(self) -> float:
        """The share of the healthy rows that were in alarm, with no one to accept any."""
        return int((self.severity > 1).sum()) / self.n_samples


def check(
    monitor: Monitor,
    history: Any,
    names: Sequence[str] | None = None,
    *,
    false_alarms: float | None = None,
    faults: Sequence[Span] = (),
    kinds: Any = None,
    lengths: Sequence[int] | None = None,
    signals: Sequence[str] | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> Check:
    """Tell what a monitor with these parameters would do after ``fit(history)``.

    Each fifth of the history is watched by a monitor that was fitted to the rest. A step counts as
    flagged if half of the next ten times ``smoothing`` samples are in alarm, at three in four of
    the places where it is tried, upwards and downwards. ``monitor`` itself is left as it is.

    Parameters
    ----------
    history : array or data frame of shape (m, n)
    false_alarms : float, optional
        A budget of false events for each sample, for which to find the ``threshold``.
    faults : list of (first, last) rows
        Known faults, which are looked for and never learnt.
    kinds : array of shape (m,), optional
        As for ``Monitor.process``: 2 for a row to ignore, say.
    lengths : list of int, optional
        For a fleet, the rows of each machine. Their histories lie end to end.
    signals : list of str, optional
        For a ``Windower``'s plain windows, their signals. A step then moves a whole signal.
    progress : callable, optional
        Takes a task's name, and the share of it that is done.
    """
    table, names = inputs.table_of(history, names)
    rows = np.vstack([np.empty((0, table.shape[1])), *inputs.pieces(table, np.dtype(float))])
    rows[np.isinf(rows)] = np.nan
    if false_alarms is not None:
        check_number("false_alarms", false_alarms, 0, 1, open_low=True)
    if signals and rows.shape[1] % len(signals):
        raise ValueError(f"{rows.shape[1]} columns are not the windows of {len(signals)} signals.")
    kinds = checked_kinds(kinds, rows, int)
    for first, last in faults:
        if not 0 <= first <= last < len(rows):
            raise ValueError(f"({first}, {last}) is no span of the {len(rows):,} rows.")
        kinds[first : last + 1] += FAULT * (kinds[first : last + 1] % AFTER_BREAK == 0)
    progress = progress or (lambda task, share: None)
    trials = _Trials(monitor, rows, kinds, names, lengths or [len(rows)], progress)

    severity, events = np.full(len(rows), np.nan), []
    for stretch, scores, own in trials.watch("Counting false events"):
        severity[stretch] = np.where(trials.is_read[stretch], scores, np.nan)
        events += own

    channels = list(signals or trials.monitor.channel_names_)
    smallest, ranges, blind, places = {}, {}, [], trials.calm_places(len(channels))
    for index, entries in enumerate(np.split(np.arange(rows.shape[1]), len(channels))):
        progress("Trying steps", index / len(channels))
        step, extent = trials.smallest_step(entries, places)
        smallest[channels[index]], ranges[channels[index]] = step, extent
        if step > BLIND * extent and not trials.monitor.state.channels.is_input[entries].any():
            blind.append(channels[index])

    detections = [trials.detect(*fault) for fault in faults]
    unhealthy = _unhealthy(events, monitor.smoothing, trials.starts)
    allowed = (false_alarms or 0) * np.isfinite(severity).sum()
    is_too_short = false_alarms is not None and bool(allowed < FEWEST_EVENTS)
    threshold = None
    if allowed >= FEWEST_EVENTS:
        threshold = trials.threshold_for(allowed, len(events), int((severity > 1).sum()))
    return Check(
        smallest, ranges, blind, events, severity, threshold, is_too_short, detections, unhealthy
    )


class _Place(NamedTuple):
    """Where steps are tried: a state, the rows that come next, and the channels judged in them."""

    state: dict[str, np.ndarray]
    rows: slice
    is_watched: np.ndarray


class _Trials:
    """One monitor, which is put back to what it learnt without a part before each trial on it."""

    def __init__(
        self,
        monitor: Monitor,
        rows: np.ndarray,
        kinds: np.ndarray,
        names: list[str] | None,
        lengths: Sequence[int],
        progress: Callable[[str, float], None],
    ) -> None:
        self.monitor = Monitor(**monitor.get_params()).start(rows.shape[1], names)
        self._rows, self._kinds, self._progress = rows, kinds, progress
        self._span = STEP_SMOOTHINGS * monitor.smoothing
        is_healthy = kinds % AFTER_BREAK == 0
        if sum(lengths) != len(rows):
            raise ValueError(f"`lengths` add up to {sum(lengths):,}, not to {len(rows):,} rows.")
        self.is_read = np.isfinite(rows).any(axis=1)
        if (count := int(self.is_read[is_healthy].sum())) < FEWEST_ROWS:
            raise ValueError(
                f"The history has {count:,} healthy row{'s' * (count != 1)} with a reading, and a "
                f"check needs {FEWEST_ROWS}. Give more of normal running."
            )
        self.starts = np.cumsum([0, *lengths])
        self._parts = _parts(np.split(is_healthy & self.is_read, self.starts[1:-1]), self._span)
        self._used = np.where(is_healthy, self._parts, UNUSED)
        self._stretches = self._runs(self._used)
        self._learnt = [self._fit_without(part, names) for part in range(N_PARTS)]

    def _runs(self, labels: np.ndarray) -> list[slice]:
        """The unbroken runs of used rows that have one label and one machine."""
        edges = np.union1d(self.starts, np.flatnonzero(np.diff(labels)) + 1).tolist()
        return [slice(a, b) for a, b in pairwise(edges) if labels[a] != UNUSED]

    def _fit_without(self, part: int, names: list[str] | None) -> dict[str, np.ndarray]:
        self._progress("Fitting", part / N_PARTS)
        kept = np.minimum(self._used, 0)
        for run in self._runs(np.where(self._used == part, part, UNUSED)):
            margin = int(MARGIN * self.is_read[run].sum())
            kept[max(run.start - margin, 0) : run.stop + margin] = UNUSED
        # An ignored row between two runs hides the jump in readings.
        blocks = [
            block
            for run in self._runs(kept)
            for block in ((self._rows[run], self._kinds[run]), (self._rows[:1], [IGNORE]))
        ]
        n_rows = int(self.is_read[kept != UNUSED].sum())
        self.monitor._fit_blocks(blocks, names, n_rows, for_fleet=False)
        return dict(self.monitor.state.arrays())

    def _run(self, rows: slice, part: int) -> tuple[np.ndarray, list[Event]]:
        """The severities and events of rows that are watched straight after the fit."""
        self.monitor.state.restore(self._learnt[part])
        readings = self.monitor.process(self._rows[rows], kinds=self._kinds[rows])
        events = [
            replace(e, **{key: getattr(e, key) + rows.start for key in ("start", "end", "peak")})
            for e in readings.events + self.monitor.open_events
        ]
        return readings.score / readings.limit, sorted(events, key=lambda event: event.start)

    def watch(self, task: str) -> Iterator[tuple[slice, np.ndarray, list[Event]]]:
        for stretch in self._stretches:
            self._progress(task, stretch.start / len(self._rows))
            yield stretch, *self._run(stretch, self._parts[stretch.start])

    def threshold_for(self, allowed: float, n_events: int, n_alarms: int) -> float | None:
        """The lowest threshold that gives at most so many events, from the counts at this one."""
        most = np.array([allowed, MOST_ALARM * (self._used != UNUSED).sum()])

        def is_enough(threshold: float) -> bool:
            self.monitor.threshold = threshold  # fitting again changes the counts little
            left = most.copy()
            for _, severity, events in self.watch(f"Trying a threshold of {threshold:g}"):
                left -= len(events), (severity > 1).sum()
                if left.min() < 0:
                    return False
            return True

        own = bisect_left(THRESHOLDS, self.monitor.threshold)
        bounds = (0, own) if (most >= [n_events, n_alarms]).all() else (own, len(THRESHOLDS))
        return [*THRESHOLDS, None][bisect_left(THRESHOLDS, True, *bounds, key=is_enough)]

    def detect(self, first: int, last: int) -> Detection | None:
        """Watch a known fault, from a little before it."""
        before = next((s.start for s in self._stretches if s.stop == first), first)
        start = first if first in self.starts else max(before, first - self._span)

        def events_by(row: int) -> list[Event]:
            events = self._run(slice(start, row + 1), self._parts[first])[1]
            return [event for event in events if event.end >= first]

        if not (events := events_by(last)):
            return None
        opened = events[0].start
        if events[0].kind == "sensor":  # which opens long after the start that it is given
            opened = bisect_left(range(last), True, first, key=lambda row: any(events_by(row)))
        return Detection(events[0], opened - first)

    def calm_places(self, n_channels: int) -> list[_Place]:
        """States of the monitor, spread over the history, with the calm rows that come next."""
        wanted = int(np.clip(800 // n_channels, 8, 32))  # more where they cost little
        longest = max(stretch.stop - stretch.start for stretch in self._stretches)
        span = min(self._span, longest * 3 // 4)
        lead = span // 3
        ranges = [np.arange(s.start + lead, s.stop - span + 1) for s in self._stretches]
        starts = (starts := np.concatenate(ranges))[self.is_read[starts]]
        places = []
        for candidates in np.array_split(starts, wanted):
            for start in candidates[:: len(candidates) // 4 + 1].tolist():
                self._run(slice(start - lead, start), self._parts[start])
                state, rows = self.monitor.state.arrays(), slice(start, start + span)
                is_judged = ~np.isin(self.monitor.channel_names_, self.monitor.unjudged_channels)
                alarms = self.monitor.process(self._rows[rows], kinds=self._kinds[rows]).alarm
                if alarms.sum() < MOST_ALARM * span:
                    places.append(
                        _Place(state, rows, is_judged & np.isfinite(self._rows[rows]).any(0))
                    )
                    break
        return places

    def _is_mostly_alarm(self, rows: np.ndarray, kinds: np.ndarray) -> bool:
        """Whether half of the rows are in alarm. The first three fifths mostly settle that."""
        half, head = len(rows) / 2, len(rows) * 3 // 5
        count = self.monitor.process(rows[:head], kinds=kinds[:head]).alarm.sum()
        if count < half <= count + len(rows) - head:
            count += self.monitor.process(rows[head:], kinds=kinds[head:]).alarm.sum()
        return bool(count >= half)

    def smallest_step(self, entries: np.ndarray, places: list[_Place]) -> tuple[float, float]:
        """The least step in these columns that is flagged, and their range."""
        readings = self._rows[self._used != UNUSED, entries[0]]
        readings = readings[np.isfinite(readings)]
        if not (places := [place for place in places if place.is_watched[entries].any()]):
            return math.nan, math.nan
        # Spikes are no part of a range, but a flag's rare moves are all of it.
        extent = float(np.ptp(np.quantile(readings, [0.001, 0.999])) or np.ptp(readings))
        if extent == 0:
            return 0.0, 0.0

        # For each place, the greatest step that was missed and the least that was flagged.
        missed, flagged = np.zeros(len(places)), np.full(len(places), np.inf)

        def is_enough(size: float) -> bool:
            for index, (state, rows, _) in enumerate(places):
                if (missed >= size).mean() > 1 - RELIABLY or (flagged <= size).mean() >= RELIABLY:
                    break
                if missed[index] < size < flagged[index]:
                    faulty = self._rows[rows].copy()
                    faulty[:, entries] += size * (-1) ** index
                    self.monitor.state.restore(state)
                    is_hit = self._is_mostly_alarm(faulty, self._kinds[rows])
                    (flagged if is_hit else missed)[index] = size
            return bool((flagged <= size).mean() >= RELIABLY)

        moves = np.abs(np.diff(readings))
        # Far less than a channel's usual move counts as noise, however exact its ties.
        least = min(float(np.median(moves[moves > 0])), extent) / 500
        # Past half a turn, a larger step in an angle is a smaller one.
        for low, high in (least, extent / 2), (extent / 2, 4 * extent):
            sizes = np.geomspace(low, high, math.ceil(math.log(high / low, PRECISION)) + 1).tolist()
            if (index := bisect_left(sizes, True, key=is_enough)) < len(sizes):
                return sizes[index], extent
        return math.inf, extent


def _parts(machines: list[np.ndarray], span: int) -> np.ndarray:
    """Each row's part, from which rows of each machine are healthy.

    Machines share the weather, so a part is the same time of each, unless that is too short to try.
    """
    if len(machines) >= N_PARTS and np.median(list(map(len, machines))) < 2 * N_PARTS * span:
        return np.repeat(np.arange(len(machines)) % N_PARTS, list(map(len, machines)))
    return np.concatenate([(own.cumsum() - own) * N_PARTS // (own.sum() + 1) for own in machines])


def _unhealthy(events: list[Event], smoothing: int, starts: np.ndarray) -> list[Span]:
    """The spans of events that chance does not give, joined where one machine's are close."""
    spans: list[Span] = []
    for event in events:
        if event.end - event.start < smoothing and event.peak_score < 2 * event.peak_limit:
            continue
        near = max(event.start - 3 * smoothing, starts[starts <= event.start][-1])
        first, last = spans.pop() if spans and spans[-1][1] >= near else (event.start, event.end)
        spans.append((first, max(last, event.end)))
    return spans
