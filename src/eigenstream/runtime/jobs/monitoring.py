"""The job of `monitor`: one call judges the rows of all machines, and each is then followed."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.fleet import Fleet
from eigenstream.io.read_report import listed, quoted
from eigenstream.monitoring import Event, Readings
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.delivery import Delivery, open_delivery
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import History
from eigenstream.runtime.events.roster import Roster, Round
from eigenstream.runtime.events.trends import STEP, FleetTrends, TrendRecorder
from eigenstream.runtime.jobs import durations
from eigenstream.runtime.jobs.accepting import POLL_SECONDS, answer_requests
from eigenstream.runtime.jobs.baseline import first_monitor, with_baseline
from eigenstream.runtime.jobs.breaks import mark_breaks
from eigenstream.runtime.jobs.channels import Newcomers, change_channels
from eigenstream.runtime.jobs.engines import check_engine, share_out
from eigenstream.runtime.jobs.machine import Machine, may_have_event
from eigenstream.runtime.jobs.maintenance import Maintenance, contents, tell_of_strays
from eigenstream.runtime.members import keys_of, member, template_of
from eigenstream.runtime.options import Hooks, MonitorOptions
from eigenstream.runtime.outcome import Outcome
from eigenstream.runtime.run import Job, Run, open_run
from eigenstream.runtime.saving.checkpoint import Checkpoint
from eigenstream.runtime.saving.position import LONE

READINGS = ["score", "limit", "alarm", "t2", "q"]
_SILENCE_CHECK_SECONDS = 0.2


def monitor(options: MonitorOptions, hooks: Hooks | None = None) -> Outcome:
    """Watch the sources with a `Monitor`, until they end or ``hooks.stop`` is set.

    Each event goes to ``hooks.on_event``. Bad input raises ``ValueError`` or ``OSError``, and a
    stop that leaves no result raises `StoppedError`.
    """
    hooks = hooks or Hooks()
    check_engine(options)
    options = with_baseline(options, hooks)

    def choose_channels(checkpoint: Checkpoint, location: str) -> None:
        checkpoint.resumed = change_channels(
            checkpoint.resumed, checkpoint.position, options.reading, location, hooks.notify
        )

    with (
        open_delivery(options, hooks) as delivery,
        open_run(options, hooks, choose_channels) as run,
    ):
        model = first_monitor(options, run.checkpoint, hooks)
        if options.reading.by and not isinstance(model, Fleet):
            model = Fleet(model)
        with _answering_meanwhile(run, model, delivery):
            run.start()
        if run.periods is not None:
            hooks.notify(f"From {run.periods.name}: {contents(run.periods)}.")
        if run.needs_spacing:
            durations.measure(run)
            durations.apply(model, run)
        if options.engine == "dask":
            outcome = share_out(run, model, MonitorJob)
        else:
            outcome = run.feed(MonitorJob(run, model, delivery))
        if waiting := list(map(quoted, run.position.unjudged)):
            where = " on every machine" * bool(options.reading.by)
            hooks.notify(f"Not yet seen enough to be judged{where}: {listed(waiting)}.")
        if run.periods is not None and options.reading.by and not run.live:
            tell_of_strays(run.periods, outcome.model, run)
        return outcome


@contextmanager
def _answering_meanwhile(run: Run, model: Any, delivery: Delivery) -> Iterator[None]:
    """Let alarms be accepted while a live source waits, maybe for hours, for its first record."""
    is_open = threading.Event()

    def answer() -> None:
        while run.live and not is_open.wait(POLL_SECONDS):
            for key in answer_requests(run.checkpoint, model, run.checkpoint.save):
                delivery.start()
                _new_machine(run, model, key, delivery)
                delivery.keep()

    thread = threading.Thread(target=answer, name="eigenstream-accept")
    thread.start()
    try:
        yield
    finally:
        is_open.set()
        thread.join()


def _new_machine(run: Run, model: Any, key: str, delivery: Delivery) -> Machine:
    """Start to follow a machine, which tells of its status and of what was accepted."""
    history = run.position.histories.setdefault(key, History())
    return Machine(key, member(model, key), history, run, delivery)


class MonitorJob(Job):
    """Feeds a fleet, or a lone monitor in the place of one."""

    def __init__(self, run: Run, model: Any, delivery: Delivery | None = None) -> None:
        self.model, self._run, options = model, run, run.options
        self._delivery = delivery or Delivery(options, run.hooks)
        self._is_lone = not isinstance(model, Fleet)
        self._newcomers = Newcomers(model, run.position, run.hooks.notify)
        self._maintenance = Maintenance(run, run.periods, model) if run.periods else None
        self.roster = Roster()
        self.roster.places_of(keys := keys_of(model))
        columns = READINGS if self._is_lone else ["key", *READINGS]
        self._table = run.open_table(options.output, columns) if options.output else None
        self._trends: Any = None
        if options.timeline and self._is_lone:
            self._trends = TrendRecorder(run.position.history.trends, run.columns)
        elif options.timeline:
            self._trends = FleetTrends(self.roster.histories, run.columns)
        #: The machines that are followed. In files, one need not be until something happens to it.
        self.machines: dict[str, Machine] = {}
        self._follows_all = self._is_lone or run.live or bool(self._delivery.outlets)
        self._check_at, self._answer_at, self._is_watching = 0.0, 0.0, False
        self._delivery.start()
        for key in keys:
            if self._follows_all or key in run.position.histories:
                self.roster.enter(key, self._machine(key))
        self._delivery.keep()

    def learn(self, batch: Batch) -> None:
        run = self._run
        if not self.model.is_started:
            self.model.admit(np.empty((0, len(run.names))), run.names)
        if not len(batch):
            return
        if run.needs_spacing and run.position.sample_seconds is None:
            self._measure(batch)
        if self._maintenance is not None:
            batch = self._maintenance.mark(batch)
        if run.position.windower is None:
            batch = mark_breaks(batch, run.stopwatch, run.position.latest_times, self.model)
        self._tell_stage()
        for piece in self._newcomers.pieces(batch) if run.position.unjudged else [batch]:
            columns = self._judge_alone(piece) if self._is_lone else self._judge_by_key(piece)
            if self._table is not None:
                self._table.write(columns, piece.times)
        self._tell_stage()

    def attend(self) -> None:
        if self._run.live and (now := time.monotonic()) >= self._check_at:
            if self._maintenance is not None:
                self._maintenance.refresh()
            for key, machine in self.machines.items():
                machine.check_silence(self._maintenance)
                self.roster.enter(key, machine)
            # A large fleet is checked less often, as that takes time from the stream.
            self._check_at = now + max(_SILENCE_CHECK_SECONDS, 50 * (time.monotonic() - now))
        self._delivery.keep()

    def answer(self) -> bool:
        if time.monotonic() < self._answer_at:
            return False
        keys = answer_requests(
            self._run.checkpoint,
            self.model,
            self._run.commit,
            lambda key: self.machines[key].opened_at if key in self.machines else {},
        )
        for key in keys:
            self._machine(key).tell_accepted()
            self.roster.enter(key, self.machines[key])
        self._delivery.keep()
        self._answer_at = time.monotonic() + POLL_SECONDS
        return bool(keys)

    def finish(self) -> None:
        for machine in self.machines.values():
            machine.finish()

    def outcome(self) -> Outcome:
        outcome = self._run.outcome(self.model)
        if self._is_lone:
            return replace(outcome, this_run=self.machines[LONE].this_run)
        return replace(outcome, roster=self.roster)

    def _measure(self, batch: Batch) -> None:
        """Turn times into counts, once a live source's first samples show their spacing."""
        run = self._run
        run.position.sample_seconds = run.stopwatch.spacing([batch])
        durations.apply(self.model, run)
        for key, machine in self.machines.items():
            machine.monitor = member(self.model, key)

    def _tell_stage(self) -> None:
        """Say that a live run warms up, and then that it watches."""
        run, spacing = self._run, self._run.position.sample_seconds
        if not run.live or self._is_watching or (run.needs_spacing and spacing is None):
            return
        template = template_of(self.model)
        is_ready, warmup = template.ready, f"first {template.warmup:,} samples"
        warmup += f" ({wording.duration(template.warmup * spacing)})" if spacing else ""
        self._is_watching = is_ready or not self._is_lone
        if self._is_watching:
            whose = "" if self._is_lone else " of each machine"
            when = "" if is_ready else f", after its {warmup}"
            run.hooks.notify(f"Watching {len(run.columns):,} channels{whose}{when}.")
        else:
            run.notify_once(f"Learning what is normal from the {warmup}.")

    def _judge_alone(self, batch: Batch) -> list[Any]:
        """Sorting rows by key would add half to the time of a live sample."""
        if self._trends is None:
            readings = self.model.process(batch.values, kinds=batch.kinds)
        else:
            readings = self._trends.process(self.model, batch)
        self.machines[LONE].record(batch, readings)
        return [getattr(readings, name) for name in READINGS]

    def _judge_by_key(self, batch: Batch) -> list[Any]:
        columns = [np.empty(len(batch), bool if name == "alarm" else float) for name in READINGS]
        for part in self.roster.rounds(batch, self._run.share, STEP if self._trends else None):
            readings = self.model.process(part.rows.keys, part.rows.values, kinds=part.rows.kinds)
            self._follow(part, readings)
            for column, values in zip(columns, readings if self._table else (), strict=False):
                column[part.where] = values
        return [batch.keys, *columns]

    def _follow(self, part: Round, readings: Readings) -> None:
        stops = np.cumsum(part.counts)
        starts = stops - part.counts
        closed: dict[str, list[Event]] = {}
        for event in readings.events:
            closed.setdefault(event.key or LONE, []).append(event)
        self.roster.add(part.places, part.counts, readings.score / readings.limit)
        alarms = np.add.reduceat(readings.alarm, starts, dtype=int)
        self.roster.alarms[part.places] += alarms
        needs_a_look = (alarms > 0) | may_have_event(self.model.states_of(part.keys))
        if part.rows.raw is not None:
            needs_a_look |= np.logical_or.reduceat(part.rows.markers.any(axis=1), starts)
        eventful = {}
        spans = zip(part.keys, starts.tolist(), stops.tolist(), needs_a_look.tolist(), strict=True)
        for key, start, stop, is_needed in spans:
            if is_needed or self._follows_all or key in closed or key in self.roster.histories:
                machine, own = self._machine(key), part.rows[start:stop]
                values = (column[start:stop] for column in readings[:-1])
                machine.record(own, Readings._make([*values, closed.get(key, [])]))
                if self.roster.enter(key, machine):
                    eventful[key] = machine.monitor, own, closed.get(key, [])
        if self._trends is not None:
            self._trends.follow(part.rows, eventful)

    def _machine(self, key: str) -> Machine:
        if key not in self.machines:
            self.machines[key] = _new_machine(self._run, self.model, key, self._delivery)
        return self.machines[key]
