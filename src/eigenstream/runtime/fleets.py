"""A fleet's job: one call learns the rows of all machines, and each machine is then followed."""

import heapq
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from eigenstream.fleet import MAX_KEY_LENGTH, Fleet, encoded, grouped
from eigenstream.monitoring import Event, Readings
from eigenstream.runtime.batch import Batch, joined
from eigenstream.runtime.delivery import Delivery
from eigenstream.runtime.history import History, Timeline, notable, strength
from eigenstream.runtime.machine import Machine
from eigenstream.runtime.outcome import Outcome
from eigenstream.runtime.roster import Roster, leading
from eigenstream.runtime.run import Job, Run
from eigenstream.runtime.trends import STEP, TrendRecorder

READINGS = ["score", "limit", "alarm", "t2", "q"]
MOST_TRACED = 12  # machines whose events are drawn
_RECENT_ROUNDS, _RECENT_CELLS = 500, 2**22  # kept, so that a drawing can start before its event
_KEPT_EVENTS = 12  # of each machine, for reports
_SILENCE_CHECK_SECONDS = 1.0


class _Round(NamedTuple):
    """Some of a batch's rows, key by key."""

    rows: np.ndarray
    keys: list[str]
    #: Each key's place in the roster, and its number of rows.
    places: np.ndarray
    counts: np.ndarray


class FleetJob(Job):
    """What fleets of both kinds do. With ``share=(i, n)`` it takes every nth machine only."""

    def __init__(
        self, run: Run, fleet: Fleet, columns: list[str], share: tuple[int, int] = (0, 1)
    ) -> None:
        self.model, self._run, self._share = fleet, run, share
        self.roster = Roster(run.options.timeline)
        self.roster.places_of(list(fleet))
        output = run.options.output
        self._table = run.open_table(output, ["key", *columns]) if output else None
        self._has_dropped = False

    def outcome(self, run: Run) -> Outcome:
        return replace(run.outcome(self.model), roster=self.roster)

    def _named(self, batch: Batch) -> Batch:
        """The rows that name a machine. No stray message may stop a live run."""
        lengths = pc.utf8_length(batch.keys).fill_null(0).to_numpy()
        if (is_named := (lengths > 0) & (lengths <= MAX_KEY_LENGTH)).all():
            return batch
        run = self._run
        fault = f"`by` {run.options.reading.by} is empty, or over {MAX_KEY_LENGTH:,} characters"
        if not run.live:
            row = run.rows_before + int(is_named.argmin()) + 1
            raise ValueError(
                f"{run.source.name}, data row {row:,}: {fault}. Name its machine, or remove it."
            )
        if not self._has_dropped:
            run.hooks.notify(f"{run.source.name}: skipping the rows in which {fault}.")
        self._has_dropped = True
        for _ in range(np.count_nonzero(~is_named)):
            run.source.account.add_malformed("a row with no machine")
        return batch.take(np.flatnonzero(is_named))

    def _rounds(self, batch: Batch, most: int) -> Iterator[_Round]:
        """The rows of this job's share, with at most so many of a key in each round."""
        keys, codes = encoded(batch.keys)
        places, counts = self.roster.places_of(keys), np.bincount(codes)
        order, starts = grouped(codes, len(keys)), np.cumsum(counts) - counts
        busy = np.flatnonzero(places % self._share[1] == self._share[0])
        for done in range(0, counts[busy].max(initial=0), most):
            busy = busy[counts[busy] > done]
            sizes = np.minimum(counts[busy] - done, most)
            firsts = starts[busy] + done - (np.cumsum(sizes) - sizes)
            rows = order[np.arange(sizes.sum()) + np.repeat(firsts, sizes)]
            yield _Round(rows, [keys[index] for index in busy.tolist()], places[busy], sizes)


class TrackerFleetJob(FleetJob):
    def __init__(self, run: Run, fleet: Fleet, share: tuple[int, int] = (0, 1)) -> None:
        super().__init__(run, fleet, ["residual_energy"], share)

    def learn(self, batch: Batch) -> None:
        fleet, run = self.model, self._run
        if not fleet.is_started:
            fleet.start(len(run.names), run.names if run.source.named else None, batch.values.dtype)
        if not len(batch):
            return
        batch = self._named(run.learnable(batch, fleet.dtype_))
        energies = np.empty(len(batch))
        for part in self._rounds(batch, max(len(batch), 1)):
            found = fleet.update(batch.keys.take(part.rows), batch.values[part.rows])
            self.roster.add(part.places, part.counts, found)
            energies[part.rows] = found
        if self._table is not None:
            self._table.write([batch.keys, energies], batch.times)


class MonitorFleetJob(FleetJob):
    def __init__(
        self, run: Run, fleet: Fleet, delivery: Delivery, share: tuple[int, int] = (0, 1)
    ) -> None:
        super().__init__(run, fleet, READINGS, share)
        self._delivery, self._checked_at = delivery, 0.0
        self._machines: dict[str, Machine] = {}
        self._traced: dict[str, TrendRecorder] = {}
        self._recent, self._recent_cells = deque[Batch](), 0
        # Otherwise a machine needs no `Machine` until something happens to it.
        self._follows_all = run.live or bool(delivery.outlets)
        delivery.start()
        for key in fleet:
            if self._follows_all or key in run.position.machines:
                self._list(self._machine(key))

    def learn(self, batch: Batch) -> None:
        fleet, run = self.model, self._run
        if not fleet.is_started:
            fleet.admit(np.empty((0, len(run.names))), run.names)
        if not len(batch):
            return
        if run.live and not len(fleet):
            start = f", after its first {fleet.model.warmup:,} samples" * (not fleet.model.ready)
            run.hooks.notify(f"Watching {len(run.columns):,} channels of each machine{start}.")
        batch = self._named(batch)
        columns = [np.empty(len(batch), bool if name == "alarm" else float) for name in READINGS]
        for part in self._rounds(batch, STEP if run.options.timeline else max(len(batch), 1)):
            rows = batch.take(part.rows)
            readings = fleet.process(rows.keys, rows.values)
            self._follow(part, rows, readings)
            for column, values in zip(columns, readings if self._table else (), strict=False):
                column[part.rows] = values
        if self._table is not None:
            self._table.write([batch.keys, *columns], batch.times)
        if run.live:
            self.idle()

    def idle(self) -> None:
        if time.monotonic() >= self._checked_at + _SILENCE_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            for machine in self._machines.values():
                machine.check_silence()
                self._list(machine)

    def finish(self) -> None:
        for machine in self._machines.values():
            machine.finish()

    def _follow(self, part: _Round, rows: Batch, readings: Readings) -> None:
        stops = np.cumsum(part.counts)
        starts = stops - part.counts
        self.roster.add(part.places, part.counts, readings.score / readings.limit)
        alarms = np.add.reduceat(readings.alarm, starts, dtype=int)
        self.roster.alarms[part.places] += alarms
        closed: dict[Any, list[Event]] = {}
        for event in readings.events:
            closed.setdefault(event.key, []).append(event)
        # A gap or a still spell may become an event, which needs the time of its start.
        states = self.model.states_of(part.keys)
        is_stirred = (states.channels.absent + states.channels.still).any(axis=1)
        is_stirred |= (alarms | states.event.status | states.outages.n_open) > 0
        eventful = {}
        spans = zip(part.keys, starts.tolist(), stops.tolist(), is_stirred.tolist(), strict=True)
        for key, start, stop, stirs in spans:
            if stirs or self._follows_all or key in closed or key in self.roster.histories:
                machine, own = self._machine(key), rows[start:stop]
                values = (column[start:stop] for column in readings[:-1])
                machine.record(own, Readings._make([*values, closed.get(key, [])]))
                if self._list(machine):
                    eventful[key] = own
        if self._run.options.timeline:
            self._recent.append(rows)
            self._recent_cells += rows.values.size
            while len(self._recent) > _RECENT_ROUNDS or self._recent_cells > max(
                _RECENT_CELLS, rows.values.size
            ):
                self._recent_cells -= self._recent.popleft().values.size
            self._trace(eventful, closed)

    def _trace(self, eventful: dict[str, Batch], closed: dict[Any, list[Event]]) -> None:
        """Record trends, for the few machines that most need attention."""
        histories = self.roster.histories
        chosen = heapq.nlargest(
            MOST_TRACED, self._traced | eventful, lambda key: strength(leading(histories[key]))
        )
        for key in self._traced.keys() - chosen:
            histories[key].trends.clear()
            del self._traced[key]
        for key in eventful.keys() & chosen:
            if key not in self._traced:
                self._traced[key] = TrendRecorder(histories[key].trends, self._run.columns)
                recent = joined(list(self._recent))
                eventful[key] = recent.take(
                    pc.indices_nonzero(pc.equal(recent.keys, key)).to_numpy()
                )
            monitor = self._machines[key].monitor
            self._traced[key].follow(monitor, eventful[key], closed.get(key, []))

    def _machine(self, key: str) -> Machine:
        if key not in self._machines:
            run = self._run
            history = run.position.machines.setdefault(key, History())
            monitor = _Member(self.model, key)
            machine = Machine(key, monitor, history, run.columns, self._delivery, run.live)
            history.timeline = machine.this_run.timeline = _NO_TIMELINE
            self._machines[key] = machine
        return self._machines[key]

    def _list(self, machine: Machine) -> bool:
        """Put a machine's events in the roster, and tell whether it has any."""
        if not machine.history.n_events:
            return False
        for history in (machine.history, machine.this_run):
            if len(history.events) > _KEPT_EVENTS:
                history.events = notable(history.events, _KEPT_EVENTS)
        self.roster.histories[machine.key] = machine.history
        self.roster.this_run[machine.key] = machine.this_run
        return True


class _NoTimeline(Timeline):
    """The roster's strips stand in for a thousand spans of each machine."""

    def add(self, *_: Any) -> None:
        pass


_NO_TIMELINE = _NoTimeline()


class _Member:
    """What a `Machine` reads of a monitor, straight from the fleet's state."""

    def __init__(self, fleet: Fleet, key: str) -> None:
        self._fleet, self._key, self.state = fleet, key, fleet.states_of(key)
        self.channel_names_ = fleet.state.template.channel_names_

    @property
    def n_samples_seen_(self) -> int:
        return int(self.state.seen)

    @property
    def ready(self) -> bool:
        return bool(self.state.age >= self._fleet.model.warmup)

    @property
    def open_events(self) -> list[Event]:
        return self._fleet.open_events_of(self._key)

    def impute(self, rows: np.ndarray) -> Any:
        return self._fleet[self._key].impute(rows)
