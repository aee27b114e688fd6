"""The work of `monitor`."""

import sys
from collections.abc import Callable
from typing import Any

from eigenstream.cli.messages import note, plain, print_json
from eigenstream.cli.runs.batch import Batch
from eigenstream.cli.runs.locations import read_options
from eigenstream.cli.runs.models import choose_monitor
from eigenstream.cli.runs.outcome import Outcome
from eigenstream.cli.runs.request import MonitorRequest
from eigenstream.cli.runs.stream import Stream, open_stream
from eigenstream.monitoring import Event
from eigenstream.monitoring.results import most_responsible

_READINGS = ["score", "limit", "alarm", "t2", "q"]

Announce = Callable[[dict[str, Any]], None]


def watch(request: MonitorRequest, announce: Announce | None = None) -> Outcome:
    """Run the monitor. Each event goes to ``announce``, or else is printed and published."""
    with open_stream(request) as stream:
        monitor = choose_monitor(request, stream.checkpoint.resumed)
        announce = announce or _announcer(request, stream)
        stream.run(monitor, _Watcher(request, stream, monitor, announce).learn)
        history = stream.position.history
        if history.open_event is not None:
            announce(history.open_event)
        return Outcome(stream.name, monitor, stream.names, stream.account, history)


def _announcer(request: MonitorRequest, stream: Stream) -> Announce:
    publisher = None
    if request.publish:
        from eigenstream.io import EventPublisher  # needs the mqtt extra

        connection = EventPublisher(request.publish, read_options(request), note)
        publisher = stream.resources.enter_context(connection)

    def announce(event: dict[str, Any]) -> None:
        print_json(event, file=sys.stderr if request.rows_to_stdout else sys.stdout)
        if publisher is not None:
            publisher.publish(event)

    return announce


class _Watcher:
    """Feeds a monitor, and passes on its readings and events with their times."""

    def __init__(
        self, request: MonitorRequest, stream: Stream, monitor: Any, announce: Announce
    ) -> None:
        self._stream = stream
        self._monitor = monitor
        self._announce = announce
        self._history = stream.position.history
        self._table = stream.open_table(request.output, _READINGS) if request.output else None

    def learn(self, batch: Batch) -> None:
        monitor, history, stream = self._monitor, self._history, self._stream
        first = getattr(monitor, "n_samples_seen_", 0)
        was_ready, was_open = monitor.ready, history.open_event
        readings = monitor.process(batch.values, names=None if first else stream.names)
        if not len(batch):
            return
        closed = [self._describe(event, batch, first, is_open=False) for event in readings.events]
        ongoing = monitor.open_event
        history.open_event = ongoing and self._describe(ongoing, batch, first, is_open=True)
        history.add_events(closed)
        history.timeline.add(readings.score, readings.limit, batch.time_of)

        if self._table is not None:
            self._table.write([getattr(readings, name) for name in _READINGS], batch.times)
        if stream.live and first == 0:
            note(f"Learning what is normal from the first {monitor.warmup:,} samples.")
        if stream.live and monitor.ready and not was_ready:
            note(f"Watching {len(stream.columns):,} channels.")
        for event in closed:
            self._announce(event)
        is_new = ongoing is not None and (was_open is None or was_open["start"] != ongoing.start)
        if stream.live and is_new and history.open_event is not None:
            self._announce(history.open_event)

    def _describe(self, event: Event, batch: Batch, first: int, is_open: bool) -> dict[str, Any]:
        """The event as it is printed. ``first`` is the number of the batch's first sample."""
        # A sample from before this batch can only be one that the open event had named.
        earlier = self._history.open_event or {}
        times = {}
        for key in ("start", "end", "peak"):
            row = getattr(event, key) - first
            times[f"{key}_time"] = batch.time_of(row) if row >= 0 else earlier.get(f"{key}_time")
        # Blame for the entries of a window goes to their signal.
        signals = self._stream.columns
        blame = event.blame.reshape(len(signals), -1).sum(axis=1)
        channels, shares = most_responsible(blame, signals)
        return plain(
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
