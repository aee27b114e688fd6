"""One machine's bookkeeping: its events with their times and ids, its history and its status."""

import math
import time
from collections import deque
from typing import Any

import numpy as np

from eigenstream.io.sinks import plain
from eigenstream.monitoring import Event, Readings
from eigenstream.monitoring.results import most_responsible
from eigenstream.runtime import wording
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.delivery import Delivery, Status, event_id
from eigenstream.runtime.history import MAX_EVENTS, History, Timeline, event_name

_MOMENTS = ("start", "end", "peak")


class Machine:
    """Follows one monitor, which the caller feeds, and tells ``delivery`` of it.

    Attributes
    ----------
    history : History
        All runs, to be saved with the model.
    this_run : History
        This run alone, with the events that were open when it began.
    """

    def __init__(
        self,
        key: str,
        monitor: Any,
        history: History,
        signals: list[str],
        delivery: Delivery,
        is_live: bool,
    ) -> None:
        self.key, self.monitor, self.history = key, monitor, history
        self._signals, self._delivery, self._is_live = signals, delivery, is_live
        self.this_run = History(Timeline(self._seen), open_events=history.open_events)
        self._severity = math.nan
        self._heard: float | None = None
        self._waiting_since = time.monotonic()
        starts = (event["start"] for event in history.all_events if event["kind"] == "sensor")
        self._sensor_starts = deque(starts, MAX_EVENTS)
        for event in history.open_events:
            event |= self._named(event, event if "id" in event else None)  # format 1 had no ids
        self._tell_status()

    def record(self, batch: Batch, readings: Readings) -> None:
        """Take the samples that the monitor has just had, and what it made of them."""
        history, first = self.history, self._seen - len(batch)
        before = {event_name(e["kind"], e["start"]): e for e in history.open_events}
        times = {e[key]: e.get(f"{key}_time") for e in before.values() for key in _MOMENTS}
        times |= history.times

        def time_of(sample: int) -> str | None:
            if sample >= first:
                return batch.time_of(sample - first)
            # A still spell with gaps in it is counted from later than it began.
            known = sample if sample in times else max((s for s in times if s < sample), default=-1)
            return times.get(known)

        def described(event: Event, is_open: bool) -> dict[str, Any]:
            fields = self._fields(event, is_open)
            fields |= {f"{key}_time": time_of(fields[key]) for key in _MOMENTS}
            return self._named(fields, before.pop(event_name(event.kind, event.start), None))

        was_open = {event["id"] for event in before.values()}
        closed = self._end_silence(batch)
        closed += [described(event, is_open=False) for event in readings.events]
        standing = [described(event, is_open=True) for event in self.monitor.open_events]
        history.times = {sample: time_of(sample) for sample in self._samples_in_question()}
        for record in (history, self.this_run):
            record.add(closed, standing, readings, batch.time_of)
        if closed:
            history.prune_trends(self.this_run)

        opened = [event for event in standing if self._is_live and event["id"] not in was_open]
        for told in closed + opened:
            self._delivery.announce(told)
        self._severity = float(readings.score[-1] / readings.limit[-1])
        self._tell_status()

    def check_silence(self) -> None:
        """Open an event if a live machine's next sample is long overdue."""
        waited, history = time.monotonic() - self._waiting_since, self.history
        if self._lengthen_silence() or waited < history.pace.patience or not self._seen:
            return
        last = self._seen - 1
        fields: dict[str, Any] = {"kind": "silence", "open": True, "returned": False}
        fields |= dict.fromkeys(_MOMENTS, last)
        fields |= {f"{key}_time": history.times.get(last) for key in _MOMENTS}
        fields |= dict.fromkeys(["peak_score", "peak_limit", "severity"], 1.0)
        fields |= {"channels": [], "shares": [], "evidence": [], "n_channels": 0}
        event = self._named(fields | {"seconds": waited, "as_of": time.time()}, None)
        history.open_events = self.this_run.open_events = [*history.open_events, event]
        self._delivery.announce(event)
        self._tell_status()

    def finish(self) -> None:
        """Tell of the events that are open as the run ends."""
        for event in self.history.open_events:
            self._delivery.announce(event)

    @property
    def _seen(self) -> int:
        return int(getattr(self.monitor, "n_samples_seen_", 0))

    def _lengthen_silence(self) -> dict[str, Any] | None:
        """Bring the open silence up to date, if there is one. It may be from an earlier run."""
        for event in self.history.open_events:
            if event["kind"] == "silence":
                now = time.time()
                event |= {"seconds": event["seconds"] + max(now - event["as_of"], 0), "as_of": now}
                event["message"] = wording.message(event)
                return event
        return None

    def _end_silence(self, batch: Batch) -> list[dict[str, Any]]:
        """Note that samples came, and give the silence that they end, if there was one."""
        now = time.monotonic()
        if self._is_live and self._heard is not None:
            self.history.pace.learn(now - self._waiting_since)
        self._waiting_since, self._heard = now, time.time()
        if (event := self._lengthen_silence()) is None:
            return []
        end = {"end": event["start"] + 1, "end_time": batch.time_of(0)}
        return [self._named(event | end | {"open": False, "returned": True}, event)]

    def _samples_in_question(self) -> list[int]:
        """Where an event that is yet to open may have begun: a gap, a still spell, a silence."""
        channels = self.monitor.state.channels
        lengths = {1, *channels.absent.tolist(), *channels.still.tolist()} - {0}
        return [self._seen - int(length) for length in lengths]

    def _fields(self, event: Event, is_open: bool) -> dict[str, Any]:
        # Blame and evidence for the entries of a window go to their signal.
        blame = event.blame.reshape(len(self._signals), -1).sum(axis=1)
        channels, shares = most_responsible(blame, self._signals)
        entries, width = self.monitor.channel_names_, len(event.blame) // len(self._signals)
        evidence: dict[str, Any] = {}
        for item in event.evidence:
            signal = self._signals[entries.index(item.channel) // width]
            evidence.setdefault(signal, item._asdict() | {"channel": signal})
        fields: dict[str, Any] = plain(
            {
                "kind": event.kind,
                "open": is_open,
                **event.to_dict(),
                "severity": event.peak_score / event.peak_limit,
                "channels": channels,
                "shares": shares,
                "evidence": [evidence[name] for name in channels if name in evidence],
                "n_channels": np.count_nonzero(blame) if event.kind == "sensor" else len(channels),
            }
        )
        return fields

    def _named(self, event: dict[str, Any], earlier: dict[str, Any] | None) -> dict[str, Any]:
        """An event keeps the key and id that it opened with, though the next file has begun."""
        identity = earlier or self._identity(event)
        names = {"id": identity["id"], "key": identity["key"]}
        return event | names | {"message": wording.message(event)}

    def _identity(self, event: dict[str, Any]) -> dict[str, str]:
        # A live sample's time may be that of its arrival, which differs after a restart.
        start = [event["start"], None if self._is_live else event["start_time"]]
        if event["kind"] == "sensor":
            # One that is slow to show may have begun with another that has closed.
            start += [event["channels"][0]] * (event["start"] in self._sensor_starts)
            self._sensor_starts.append(event["start"])
        return {"id": event_id(self.key, event["kind"], *start), "key": self.key}

    def _tell_status(self) -> None:
        ready, events = self.monitor.ready, self.history.open_events
        status = Status(self.key, self._seen, self._severity, ready, events, self._heard)
        self._delivery.update(status)
