"""A monitor's job: feeding it, and passing on its readings."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from eigenstream.fleet import Fleet
from eigenstream.runtime.baseline import first_monitor, with_baseline
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.checkpoint import open_checkpoint
from eigenstream.runtime.delivery import Delivery, open_delivery
from eigenstream.runtime.engines import check_fleet
from eigenstream.runtime.fleets import READINGS, MonitorFleetJob
from eigenstream.runtime.locations import checked_locations
from eigenstream.runtime.machine import Machine
from eigenstream.runtime.models import choose_monitor
from eigenstream.runtime.options import Hooks, MonitorOptions
from eigenstream.runtime.outcome import Outcome
from eigenstream.runtime.run import Job, Run
from eigenstream.runtime.sharing import share_out
from eigenstream.runtime.trends import TrendRecorder


def monitor(options: MonitorOptions, hooks: Hooks | None = None) -> Outcome:
    """Watch the sources with a `Monitor`, until they end or ``hooks.stop`` is set.

    Each event goes to ``hooks.on_event``. Bad input raises ``ValueError`` or ``OSError``, and a
    stop that leaves no result raises `StoppedError`.
    """
    hooks = hooks or Hooks()
    if options.reading.by:
        check_fleet(options)
    elif options.engine != "local" or options.scheduler:
        raise ValueError("`engine` shares out the machines of a fleet, so it needs `by`.")
    options = with_baseline(options, hooks)
    with open_delivery(options, hooks) as delivery, ExitStack() as resources:
        locations = checked_locations(options)
        checkpoint = resources.enter_context(open_checkpoint(options, hooks.notify))
        model = first_monitor(options, checkpoint, hooks)
        resumed = checkpoint.resumed
        run = Run(options, hooks, locations, checkpoint, resources)
        if checkpoint.resumed is not resumed:  # the run went back to before a half-written line
            model = choose_monitor(options, checkpoint.resumed, lambda sentence: None)
        job: Job
        if options.reading.by:
            fleet = model if isinstance(model, Fleet) else Fleet(model)
            if options.engine == "dask":
                return share_out(options, run, fleet, delivery)
            job = MonitorFleetJob(run, fleet, delivery)
        else:
            job = MonitorJob(options, run, delivery, model)
        run.feed(job)
        return job.outcome(run)


class MonitorJob(Job):
    def __init__(self, options: MonitorOptions, run: Run, delivery: Delivery, model: Any) -> None:
        self.model, self._run, history = model, run, run.position.history
        self._table = run.open_table(options.output, READINGS) if options.output else None
        self._trends = TrendRecorder(history.trends, run.columns) if options.timeline else None
        delivery.start()
        self.machine = Machine(delivery.name, model, history, run.columns, delivery, run.live)

    def learn(self, batch: Batch) -> None:
        monitor, run = self.model, self._run
        is_first, was_ready = not getattr(monitor, "n_samples_seen_", 0), monitor.ready
        if is_first:
            monitor.process(batch.values[:0], names=run.names)
        if not len(batch):
            return
        if self._trends is None:
            readings = monitor.process(batch.values)
        else:
            readings = self._trends.process(monitor, batch)
        if self._table is not None:
            self._table.write([getattr(readings, name) for name in READINGS], batch.times)
        if run.live and is_first and not was_ready:
            run.hooks.notify(f"Learning what is normal from the first {monitor.warmup:,} samples.")
        if run.live and monitor.ready and (is_first or not was_ready):
            run.hooks.notify(f"Watching {len(run.columns):,} channels.")
        self.machine.record(batch, readings)

    def idle(self) -> None:
        self.machine.check_silence()

    def finish(self) -> None:
        self.machine.finish()

    def outcome(self, run: Run) -> Outcome:
        return replace(run.outcome(self.model), this_run=self.machine.this_run)
