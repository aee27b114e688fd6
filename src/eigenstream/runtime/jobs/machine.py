"""One machine's bookkeeping: its events with their times and ids, its history and its status."""

import math
import time
from collections import deque
from typing import Any

import numpy as np

from eigenstream.io.sinks import plain
from eigenstream.kernels.monitor_rows import AFTER_BREAK, IGNORE
from eigenstream.monitoring import Event, Readings
from eigenstream.monitoring.results import most_responsible
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.delivery import Delivery, Status, event_id
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import MAX_EVENTS, MAX_LISTED, History, Timeline, event_name
from eigenstream.runtime.jobs.maintenance import Maintenance
from eigenstream.runtime.run import Run
from eigenstream.windows import band_of

_MOMENTS = ("start", "end", "peak")
FLEET_EVENTS = 12  # kept of each machine, for reports


class Machine:
    """Follows one monitor, which the caller feeds, and tells ``delivery`` of it.

    Attributes
    ----------
    history : History
        All runs, to be saved with the model.
    this_run : History
        This run alone, with the events that were open when it began.
    opened_at : dict
        By id, when this run opened each standing event, in seconds since 1970.
    """

    def __init__(
        self, key: str, monitor: Any, history: History, run: Run, delivery: Delivery
    ) -> None:
        self.key, self.monitor, self.history = key or delivery.name, monitor, history
        self._signals, self._delivery, self._is_live = run.columns, delivery, run.live
        self._is_lone, self._usual_markers, self._run = not key, run.position.markers, run
        self.this_run = History(Timeline(self._seen), open_events=history.open_events)
        self._kept = self._listed = MAX_EVENTS if self._is_lone else FLEET_EVENTS
        if run.options.timeline:  # a page lists them all, but a live fleet's would fill the memory
            self._listed = MAX_EVENTS if run.live and key else MAX_LISTED
        self._severity = math.nan
        self._heard: float | None = None
        #: When the wait for a sample began, and how much of it a period has excused.
        self._waiting_since, self._excused = time.monotonic(), 0.0
        starts = (event["start"] for event in history.all_events if event["kind"] == "sensor")
        self._sensor_starts = deque(starts, MAX_EVENTS)
        for event in history.open_events:
            event |= self._named(event, event)  # the model file holds no message
        self.opened_at: dict[str, float] = {}
        self.tell_accepted()

    def tell_accepted(self) -> None:
        """Tell of the events that were accepted, in this run or before it, and of the status."""
        closed = [self._named(event, event) for event in self.history.untold]
        self.this_run.open_events, self.history.untold = self.history.open_events, []
        self.this_run.add_events(closed, self._listed)
        for event in closed:
            self._delivery.announce(event)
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
            # Gaps are not counted in a frozen spell, so its start may be a sample of no record.
            known = sample if sample in times else max((s for s in times if s < sample), default=-1)
            return times.get(known)

        def described(event: Event, is_open: bool) -> dict[str, Any]:
            fields = fields_of(event, is_open, self.monitor.channel_names_, self._signals)
            fields |= {f"{key}_time": time_of(fields[key]) for key in _MOMENTS}
            seconds = self._run.stopwatch.between(fields["start_time"], fields["end_time"])
            fields |= {} if seconds is None else {"seconds": seconds}
            return self._named(fields, before.pop(event_name(event.kind, event.start), None))

        was_open = {event["id"] for event in before.values()}
        closed = self._end_silence(batch)
        closed += [] if batch.raw is None else self._new_markers(batch, readings, first)
        closed += [described(event, is_open=False) for event in readings.events]
        standing = [described(event, is_open=True) for event in self.monitor.open_events]
        history.times = {sample: time_of(sample) for sample in self._samples_in_question()}
        for record in (history, self.this_run):
            record.n_alarms += int(np.count_nonzero(readings.alarm))
            record.open_events = standing
            record.add_events(closed, self._kept if record is history else self._listed)
            if self._is_lone:
                record.timeline.add(readings.score, readings.limit, batch.time_of)
        if closed:
            history.prune_trends(self.this_run)

        if opened := [event for event in standing if event["id"] not in was_open]:
            self.opened_at = {id: at for id, at in self.opened_at.items() if id in was_open}
            self.opened_at |= {event["id"]: time.time() for event in opened}
        for told in closed + opened * self._is_live:
            self._delivery.announce(told)
        self._severity = float(readings.score[-1] / readings.limit[-1])
        self._tell_status()

    def check_silence(self, maintenance: Maintenance | None) -> None:
        """Open an event if a live machine's next sample is long overdue, and no period says why."""
        waited, history = time.monotonic() - self._waiting_since, self.history
        if self._lengthen_silence() or waited < history.pace.patience or not self._seen:
            return
        last, key = self._seen - 1, "" if self._is_lone else self.key
        if maintenance and maintenance.excuses_silence(key, history.times.get(last), waited):
            self._excused = waited
        if waited < self._excused + history.pace.patience * bool(self._excused):
            return
        fields = _unscored("silence", last, history.times.get(last)) | {"open": True}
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
        if self._is_live and self._heard is not None and not self._excused:
            self.history.pace.learn(now - self._waiting_since)
        self._waiting_since, self._heard, self._excused = now, time.time(), 0.0
        if (event := self._lengthen_silence()) is None:
            return []
        end = {"end": event["start"] + 1, "end_time": batch.time_of(0)}
        return [self._named(event | end | {"open": False, "returned": True}, event)]

    def _new_markers(self, batch: Batch, readings: Readings, first: int) -> list[dict[str, Any]]:
        """An event for each guessed marker that a channel shows for the first time."""
        events, markers = [], batch.markers
        if batch.kinds is not None:
            markers &= (batch.kinds % AFTER_BREAK != IGNORE)[:, None]
        for entry in np.flatnonzero(markers.any(axis=0)).tolist():
            channel = self._signals[entry * len(self._signals) // markers.shape[1]]
            rows = np.flatnonzero(markers[:, entry])
            values, firsts = np.unique(batch.as_written[rows, entry], return_index=True)
            for value, row in zip(values.tolist(), rows[firsts].tolist(), strict=True):
                if (channel, value) in self.history.markers + self._usual_markers:
                    continue
                self.history.markers.append((channel, value))
                is_scored = not np.isnan(readings.score[row]) or first + row >= self.monitor.warmup
                if is_scored and self.monitor.ready:
                    item = {"channel": channel, "state": "marker", "read": value, "expected": None}
                    fields = _unscored("sensor", first + row, batch.time_of(row))
                    fields |= {"channels": [channel], "shares": [1.0], "n_channels": 1}
                    events.append(self._named(fields | {"evidence": [item]}, None))
        return events

    def _samples_in_question(self) -> list[int]:
        """Where an event that is yet to open may have begun: a gap, a still spell, a silence."""
        lengths = {1, *_spells(self.monitor.state).ravel().tolist()} - {0}
        return [self._seen - int(length) for length in lengths]

    def _named(self, event: dict[str, Any], earlier: dict[str, Any] | None) -> dict[str, Any]:
        """An event keeps the key and id that it opened with, though the next file has begun."""
        known = earlier or {"id": self._id(event)}
        names = {"id": known["id"], "key": known.get("key", self.key)}
        return event | names | {"message": wording.message(event)}

    def _id(self, event: dict[str, Any]) -> str:
        # A live sample's time may be that of its arrival, which differs after a restart.
        start = [event["start"], None if self._is_live else event["start_time"]]
        if wording.is_marker(event):  # its gap may become an event too
            start += [event["channels"][0], "marker"]
        elif event["kind"] == "sensor":
            # One that is slow to show may have begun with another that has closed.
            start += [event["channels"][0]] * (event["start"] in self._sensor_starts)
            self._sensor_starts.append(event["start"])
        return event_id(self.key, event["kind"], *start)

    def _tell_status(self) -> None:
        ready, events = self.monitor.ready, self.history.open_events
        status = Status(self.key, self._seen, self._severity, ready, events, self._heard)
        self._delivery.update(status)


def fields_of(
    event: Event, is_open: bool, entries: list[str], signals: list[str]
) -> dict[str, Any]:
    """An event as it is printed, but for its times, names and message."""
    # Blame and evidence for the entries of a window go to their signal.
    blame = event.blame.reshape(len(signals), -1).sum(axis=1)
    channels, shares = most_responsible(blame, signals)
    width = len(event.blame) // len(signals)
    evidence: dict[str, Any] = {}
    for item in event.evidence:
        signal = signals[entries.index(item.channel) // width]
        band = band_of(item.channel, signal) if event.kind != "sensor" else None
        evidence.setdefault(
            signal, item._asdict() | {"channel": signal} | ({"band": band} if band else {})
        )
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


def may_have_event(states: Any) -> np.ndarray:
    """Which of a fleet's machines have an open event, or a spell that may become one."""
    has_event = (states.event.status | states.outages.n_open) > 0
    return np.asarray(has_event | _spells(states).any(axis=(0, 2)))


def _spells(state: Any) -> np.ndarray:
    """For how many samples each channel has been missing, and for how many it has stood still."""
    return np.array([state.channels.absent, state.channels.still])


def _unscored(kind: str, sample: int, time: str | None) -> dict[str, Any]:
    """The fields of an event that the run notices, and the monitor does not."""
    fields: dict[str, Any] = {"kind": kind, "open": False, "returned": False}
    fields |= dict.fromkeys(_MOMENTS, sample) | {f"{key}_time": time for key in _MOMENTS}
    fields |= dict.fromkeys(["peak_score", "peak_limit", "severity"], 1.0)
    return fields | {"channels": [], "shares": [], "evidence": [], "n_channels": 0}
