"""The blamed channels' readings around an event's start, beside what was expected of them."""

import heapq
from collections import deque
from typing import Any

import numpy as np
import pyarrow.compute as pc

from eigenstream.io.sinks import plain
from eigenstream.monitoring import Event, Readings
from eigenstream.monitoring.results import most_responsible
from eigenstream.runtime.batch import Batch, joined
from eigenstream.runtime.events.history import History, Trend, event_name, strength
from eigenstream.runtime.events.roster import leading

BEFORE, LENGTH = 60, 180  # samples before the start, and in all
MOST_CHANNELS, MOST_INPUTS, MOST_PARTNERS = 3, 3, 2
_MOST_PROBED = 64  # entries whose part in an expectation is measured
_NUDGE = 0.01  # standard deviations: too little to change the regime
#: Samples between looks at the model, which must not have learnt a fault when asked about it.
STEP = 200
#: The past that is kept, for a sensor event that opens long after its start.
_RECENT_SAMPLES, _RECENT_CELLS = 5000, 2**22
_RECENT_ROUNDS = 500
MOST_TRACED = 12  # machines of a fleet


class TrendRecorder:
    """Feeds a monitor, and fills ``trends`` from the latest samples."""

    def __init__(self, trends: dict[str, Trend], signals: list[str]) -> None:
        self._trends, self._signals = trends, signals
        self._recent: deque[Batch] = deque()
        self._count = 0
        self._unfinished: dict[str, Event] = {}

    def process(self, monitor: Any, batch: Batch) -> Readings:
        parts = []
        for start in range(0, len(batch), STEP):
            rows = batch[start : start + STEP]
            parts.append(monitor.process(rows.values, kinds=rows.kinds))
            self.follow(monitor, rows, parts[-1].events)
        *columns, events = zip(*parts, strict=True)
        return Readings._make([*map(np.concatenate, columns), [e for some in events for e in some]])

    def follow(self, monitor: Any, batch: Batch, closed: list[Event]) -> None:
        """Take the samples that the monitor has just had, and the events that they closed."""
        kept = max(min(_RECENT_SAMPLES, _RECENT_CELLS // batch.values.shape[1]), LENGTH + STEP)
        self._recent.append(Batch(batch.values.copy(), batch.times))
        self._count += len(batch)
        while self._count - len(self._recent[0]) >= kept:
            self._count -= len(self._recent.popleft())
        standing = monitor.open_events
        for event in closed + standing:
            name = event_name(event.kind, event.start)
            if name in self._unfinished or name not in self._trends:
                self._unfinished[name] = event
        for name, event in list(self._unfinished.items()):
            first = max(event.start - BEFORE, monitor.n_samples_seen_ - self._count)
            rows = self._latest(monitor.n_samples_seen_ - first)[:LENGTH]
            self._trends[name] = self._trend(monitor, event, standing, first, rows)
            if len(rows) == LENGTH:
                del self._unfinished[name]

    def _latest(self, count: int) -> Batch:
        parts: list[Batch] = []
        for batch in reversed(self._recent):
            parts.insert(0, batch[-count:])
            if (count := count - len(batch)) <= 0:
                break
        return joined(parts)

    def _trend(
        self, monitor: Any, event: Event, standing: list[Event], first: int, rows: Batch
    ) -> Trend:
        shape = len(self._signals), -1  # a signal has several entries in a window
        blame = event.blame.reshape(shape)
        shown = blamed_signals(event, len(self._signals))[:MOST_CHANNELS]
        entries = [signal * blame.shape[1] + blame[signal].argmax() for signal in shown]
        others = rows.values.astype(float)
        for known in (event, *standing):
            others.reshape(len(rows), *shape)[:, blamed_signals(known, len(self._signals))] = np.nan
        expected = monitor.impute(others)[:, entries]
        trend = Trend(
            first,
            [rows.time_of(row) for row in range(len(rows))],
            [self._signals[signal] for signal in shown],
            plain(rows.values[:, entries].T),
            plain(expected.T),
        )
        if entries:
            start = min(max(event.start - first, 0), len(rows) - 1)
            lead = int((expected != expected[0]).any(axis=0).argmax())  # a counter's is constant
            ties = _ties(monitor, others, expected[:, lead], start, entries[lead])
            self._add_context(trend, rows, lead, ties, monitor.state.channels.is_input > 0)
        return trend

    def _add_context(
        self, trend: Trend, rows: Batch, lead: int, ties: np.ndarray, inputs: np.ndarray
    ) -> None:
        """Add the inputs, and the channels that one of the blamed is judged against."""
        width = len(ties) // len(self._signals)
        # A tie counts beside the strongest, and beside how much the blamed channel moves.
        moved = _centred(np.array(trend.read[lead][:BEFORE], float)).std()
        is_partner = ~inputs & (ties > 0.2 * max(ties.max(), moved))
        for is_fit, role, most in (
            (inputs, ", an input", MOST_INPUTS),
            (is_partner, ", for comparison", MOST_PARTNERS),
        ):
            ranked = sorted(np.flatnonzero(is_fit).tolist(), key=lambda entry: ties[entry])
            best = {self._signals[entry // width]: entry for entry in ranked}
            for name in sorted(best, key=lambda name: -ties[best[name]])[:most]:
                trend.channels.append(name)
                trend.read.append(plain(rows.values[:, best[name]]))
                trend.expected.append([])
                trend.roles[name] = role


def _ties(monitor: Any, rows: np.ndarray, expected: np.ndarray, row: int, entry: int) -> np.ndarray:
    """How far one entry's expectation moves, in a row, for a standard deviation of each other."""
    deviations = _centred(rows)
    spreads = deviations.std(axis=0)
    likeness = abs(_centred(expected) @ deviations) / np.where(spreads > 0, spreads, np.inf)
    probed = np.argsort(-likeness)[:_MOST_PROBED]
    nudged = np.tile(rows[row], (len(probed), 1))
    nudged[range(len(probed)), probed] += _NUDGE * spreads[probed]
    ties = np.zeros(rows.shape[1])
    ties[probed] = abs(monitor.impute(nudged)[:, entry] - expected[row]) / _NUDGE
    return np.nan_to_num(ties)


def _centred(values: np.ndarray) -> np.ndarray:
    """Less each column's mean, with 0 for a gap, and small enough to square."""
    known = np.ma.masked_invalid(values.clip(-1e150, 1e150))
    return np.asarray((known - known.mean(axis=0)).filled(0))


class FleetTrends:
    """Records trends for the few machines that most need attention."""

    def __init__(self, histories: dict[str, History], signals: list[str]) -> None:
        self._histories, self._signals = histories, signals
        self._recorders: dict[str, TrendRecorder] = {}
        self._recent, self._cells = deque[Batch](), 0

    def follow(self, rows: Batch, eventful: dict[str, tuple[Any, Batch, list[Event]]]) -> None:
        """Take a round's rows, and the arguments of `TrendRecorder.follow` for some machines."""
        histories, recent = self._histories, self._recent
        recent.append(rows)
        self._cells += rows.values.size
        while len(recent) > _RECENT_ROUNDS or self._cells > max(_RECENT_CELLS, rows.values.size):
            self._cells -= recent.popleft().values.size
        chosen = heapq.nlargest(
            MOST_TRACED, self._recorders | eventful, lambda key: strength(leading(histories[key]))
        )
        for key in self._recorders.keys() - chosen:
            histories[key].trends.clear()
            del self._recorders[key]
        for key in eventful.keys() & chosen:
            monitor, own, closed = eventful[key]
            if key not in self._recorders:
                self._recorders[key] = TrendRecorder(histories[key].trends, self._signals)
                past = joined(list(recent))
                own = past.take(pc.indices_nonzero(pc.equal(past.keys, key)).to_numpy())
            self._recorders[key].follow(monitor, own, closed)


def blamed_signals(event: Event, n_signals: int) -> list[int]:
    """The signals most responsible, in order. Blame for a window's entries goes to their signal."""
    blame = event.blame.reshape(n_signals, -1).sum(axis=1)
    return list(map(int, most_responsible(blame, list(map(str, range(n_signals))))[0]))
