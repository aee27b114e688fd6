"""A monitor's job: feeding it, and passing on its readings and events with their times."""

import math
import time
from typing import Any

from eigenstream.io.sinks import plain
from eigenstream.monitoring import Event
from eigenstream.monitoring.results import most_responsible
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.delivery import Delivery, Status, event_id, open_delivery
from eigenstream.runtime.models import choose_monitor
from eigenstream.runtime.options import Hooks, MonitorOptions
from eigenstream.runtime.outcome import Outcome
from eigenstream.runtime.run import Run, open_run

_READINGS = ["score", "limit", "alarm", "t2", "q"]


def monitor(options: MonitorOptions, hooks: Hooks | None = None) -> Outcome:
    """Watch the sources with a `Monitor`, until they end or ``hooks.stop`` is set.

    Each event goes to ``hooks.on_event``. Bad input raises ``ValueError`` or ``OSError``, and a
    stop that leaves no result raises `StoppedError`.
    """
    hooks = hooks or Hooks()
    with open_delivery(options, hooks) as delivery, open_run(options, hooks) as run:
        job = MonitorJob(options, run, delivery)
        run.feed(job)
        if run.position.history.open_event is not None:
            delivery.announce(run.position.history.open_event)
        return run.outcome(job.model)


class MonitorJob:
    def __init__(self, options: MonitorOptions, run: Run, delivery: Delivery) -> None:
        self.model = choose_monitor(options, run.checkpoint.resumed, run.hooks.notify)
        self._run, self._history, self._delivery = run, run.position.history, delivery
        self._table = run.open_table(options.output, _READINGS) if options.output else None
        if (standing := self._history.open_event) is not None:
            self._history.open_event = self._identity(standing) | standing
        delivery.start()
        self._tell_status(math.nan, None)

    def learn(self, batch: Batch) -> None:
        monitor, history, run = self.model, self._history, self._run
        first = getattr(monitor, "n_samples_seen_", 0)
        was_ready, was_open = monitor.ready, history.open_event
        readings = monitor.process(batch.values, names=None if first else run.names)
        if not len(batch):
            return
        closed = [self._describe(event, batch, first, is_open=False) for event in readings.events]
        ongoing = monitor.open_event
        history.open_event = ongoing and self._describe(ongoing, batch, first, is_open=True)
        history.add_events(closed)
        history.timeline.add(readings.score, readings.limit, batch.time_of)

        if self._table is not None:
            self._table.write([getattr(readings, name) for name in _READINGS], batch.times)
        if run.live and first == 0:
            run.hooks.notify(f"Learning what is normal from the first {monitor.warmup:,} samples.")
        if run.live and monitor.ready and not was_ready:
            run.hooks.notify(f"Watching {len(run.columns):,} channels.")
        for event in closed:
            self._delivery.announce(event)
        is_new = ongoing is not None and (was_open is None or was_open["start"] != ongoing.start)
        if run.live and is_new and history.open_event is not None:
            self._delivery.announce(history.open_event)
        self._tell_status(float(readings.score[-1] / readings.limit[-1]), time.time())

    def _tell_status(self, severity: float, heard: float | None) -> None:
        events = [self._history.open_event] if self._history.open_event else []
        samples, key = getattr(self.model, "n_samples_seen_", 0), self._delivery.name
        self._delivery.update(Status(key, samples, severity, self.model.ready, events, heard))

    def _identity(self, event: dict[str, Any]) -> dict[str, str]:
        """An event keeps the key and id that it opened with, though the next file has begun."""
        earlier = self._history.open_event or {}
        if "id" in earlier and earlier["start"] == event["start"]:
            return {"id": earlier["id"], "key": earlier["key"]}
        # A live sample's time may be that of its arrival, which differs after a restart.
        key, start_time = self._delivery.name, None if self._run.live else event["start_time"]
        return {"id": event_id(key, event["kind"], event["start"], start_time), "key": key}

    def _describe(self, event: Event, batch: Batch, first: int, is_open: bool) -> dict[str, Any]:
        """The event as it is printed. ``first`` is the number of the batch's first sample."""
        # A sample from before this batch can only be one that the open event had named.
        earlier = self._history.open_event or {}
        times = {}
        for key in ("start", "end", "peak"):
            row = getattr(event, key) - first
            times[f"{key}_time"] = batch.time_of(row) if row >= 0 else earlier.get(f"{key}_time")
        # Blame for the entries of a window goes to their signal.
        signals = self._run.columns
        blame = event.blame.reshape(len(signals), -1).sum(axis=1)
        channels, shares = most_responsible(blame, signals)
        described = plain(
            {
                "kind": event.kind,
                "open": is_open,
                **event.to_dict(),
                **times,
                "severity": event.peak_score / event.peak_limit,
                "channels": channels,
                "shares": shares,
            }
        )
        return described | self._identity(described)
