"""The job of `check`: a history's files go to `monitoring.check`, and its rows become times."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenstream import monitoring
from eigenstream.io import InputError
from eigenstream.io.options import nanoseconds
from eigenstream.io.periods import Period
from eigenstream.io.pivot.times import SECOND
from eigenstream.kernels.monitor_rows import AFTER_BREAK, FAULT
from eigenstream.monitoring.checking import FEWEST_EVENTS, Span
from eigenstream.runtime.batch import joined
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import Timeline
from eigenstream.runtime.jobs.baseline import history_of, open_history
from eigenstream.runtime.jobs.machine import fields_of
from eigenstream.runtime.jobs.maintenance import tell_of_strays
from eigenstream.runtime.jobs.models import choose_monitor
from eigenstream.runtime.locations import expand, is_live
from eigenstream.runtime.options import Hooks, MonitorOptions
from eigenstream.runtime.outcome import StoppedError
from eigenstream.runtime.run import Run

WEEK = 7 * 86_400
_UNITS = {"hour": "1h", "day": "1d", "week": "7d", "month": "30d", "year": "365d"}


@dataclass(frozen=True)
class Findings:
    #: What `--json` prints.
    summary: dict[str, Any]
    keys: list[str]
    #: A lone machine's severity, over its history.
    timeline: Timeline
    remarks: list[str]
    dates: str | None


def check(options: MonitorOptions, false_alarms: str | None, hooks: Hooks) -> Findings:
    """Check the monitor that the options ask for, with their sources as its baseline."""
    count, seconds, samples = _budget(asked := false_alarms or "1/week")
    if any(map(is_live, locations := expand(options.sources))):
        raise ValueError("A check takes files, not a live source. Save the history as one.")
    monitor = choose_monitor(options, None, hooks.notify)
    with open_history(options, locations, monitor, hooks) as run:
        history = _History(run, monitor)
    if seconds and history.per_second is None and false_alarms:
        raise ValueError(
            f"{run.name} has no times, so `false_alarms={false_alarms}` means nothing. Name their "
            "column with `time`, or give a budget in samples, such as 1/10000."
        )
    budget = count / (samples or seconds * (history.per_second or math.inf))

    def progress(task: str, share: float) -> None:
        if hooks.stop.is_set():
            raise StoppedError
        hooks.progress(task, share, len(history.rows))

    windower = run.position.windower
    has_bands = bool(windower and windower.bands)
    found = monitoring.check(
        monitor,
        history.rows.values,
        run.names,
        false_alarms=min(budget, 1) or None,
        faults=[span for _, span in history.faults],
        kinds=history.rows.kinds,
        lengths=np.diff(history.starts).tolist(),
        signals=None if has_bands else run.columns,
        progress=progress,
    )
    per_week = None if history.per_second is None else history.per_second * WEEK
    summary = {
        "kind": "check",
        "name": run.name,
        "n_samples": found.n_samples,
        "n_machines": len(history.keys),
        "seconds": history.per_second and found.n_samples / history.per_second,
        "smallest_fault": found.smallest_fault,
        "in_decibels": has_bands,
        "ranges": found.ranges,
        "blind": found.blind,
        "inputs": monitor.inputs or [],
        "false_rate": found.false_rate,
        "false_events_per_week": per_week and found.false_rate * per_week,
        "share_in_alarm": found.share_in_alarm,
        "false_alarms": asked if budget else None,
        "checked_threshold": monitor.threshold,
        "threshold": found.threshold,
        "is_too_short": found.is_too_short,
        "samples_needed": math.ceil(FEWEST_EVENTS / budget) if budget else None,
        "faults": history.known_faults(found),
        "unhealthy": history.unhealthy(found),
        "false_events": list(map(history.described, found.false_events)),
    }
    timeline = Timeline()
    timeline.add(found.severity, None, history.rows.time_of)
    return Findings(
        summary, history.keys, timeline, run.source.account.summary(), options.reading.dates
    )


def _budget(text: str) -> tuple[float, float, int]:
    """A count of events, and the seconds or else the samples in which they may come."""
    count, _, span = (part.strip() for part in text.lower().partition("/"))
    try:
        samples = int(span) if span.isdecimal() else 0
        length = 0 if span.isdecimal() else nanoseconds(_UNITS.get(span, span), "false_alarms")
        if 0 < float(count) < math.inf and (samples or length):
            return float(count), (length or 0) / SECOND, samples
    except (ValueError, InputError):
        pass
    raise ValueError(
        f"`false_alarms={text}` is no budget. Give one like 1/week, 2/day or 1/8h, or in samples "
        "like 1/10000."
    )


class _History:
    """All the samples, machine by machine, with their times and the periods that they are in."""

    def __init__(self, run: Run, monitor: monitoring.Monitor) -> None:
        self._run = run
        # A reader may use its block's memory again.
        batches = [
            batch.take(np.arange(len(batch))) for batch in history_of(run, monitor, "Reading")
        ]
        if not batches:
            raise ValueError(f"{run.name} has no sample to check.")
        rows = replace(joined(batches), kinds=np.concatenate([b.all_kinds for b in batches]))
        self.keys, order, counts = rows.by_machine()
        self.rows = rows = rows if rows.keys is None else rows.take(order)
        self.starts = np.cumsum([0, *counts])

        #: The samples of all the machines together, for each second of the history.
        self.per_second: float | None = None
        if spacing := run.position.sample_seconds:
            # Nights and weekends without rows count, but not the time between two exports.
            steps = np.delete(np.diff(run.stopwatch.seconds_of(rows)), self.starts[1:-1] - 1)
            steps = steps[(steps >= 0) & (steps <= max(WEEK, 2 * spacing))]
            self.per_second = len(self.keys) / (steps.mean() if steps.any() else spacing)

        self.faults: list[tuple[Period, Span]] = []
        if run.periods is not None:
            tell_of_strays(run.periods, self.keys, run)
            is_fault = rows.all_kinds % AFTER_BREAK == FAULT  # and not in a period to ignore
            for period, own in run.periods.find(rows.times, rows.keys):
                own = np.sort(own[is_fault[own] & (period.kind == FAULT)])
                cuts = np.flatnonzero((np.diff(own) > 1) | np.isin(own[1:], self.starts)) + 1
                pieces = np.split(own, cuts) if len(own) else []
                self.faults += [(period, (int(piece[0]), int(piece[-1]))) for piece in pieces]

    def _machine(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1

    def _seconds(self, start: int, end: int) -> float | None:
        """The time from one of a machine's rows to another."""
        if self._machine(start) != self._machine(end):
            return None
        return self._run.stopwatch.between(self.rows.time_of(start), self.rows.time_of(end))

    def _placed(self, start: int, end: int) -> dict[str, Any]:
        """Some rows' machine, their numbers among its samples, and their times."""
        machine = self._machine(start)
        fields: dict[str, Any] = {"key": self.keys[machine]}
        for name, row in ("start", start), ("end", end):
            fields |= {name: row - self.starts[machine], f"{name}_time": self.rows.time_of(row)}
        seconds = self._seconds(start, end)
        return fields | ({} if seconds is None else {"seconds": seconds})

    def described(self, event: monitoring.Event) -> dict[str, Any]:
        """An event as `monitor` prints it. One that outlasts its part ends with that."""
        fields = fields_of(event, False, self._run.names, self._run.columns)
        fields |= self._placed(event.start, event.end)
        fields["peak"] -= event.start - fields["start"]
        return fields | {"message": wording.message(fields)}

    def unhealthy(self, found: monitoring.Check) -> list[dict[str, Any]]:
        """The stretches. Those that begin on many machines at once are one, with no key."""
        events = found.false_events
        starts = [event.start for event in events]
        together: dict[Any, list[Any]] = defaultdict(list)
        for first, last in found.unhealthy:
            own = events[bisect_left(starts, first) : bisect_right(starts, last)]
            longest = self.described(max(own, key=lambda event: event.end - event.start))
            note = f"{wording.kind_of(longest).capitalize()}: {wording.findings(longest)}"
            stretch = self._placed(first, last) | {"note": note}
            together[stretch["start_time"] or first].append(stretch)
        stretches = []
        for group in together.values():
            if len(group) >= max(len(self.keys) / 3, 3):
                group = [max(group, key=lambda one: one["end"] - one["start"]) | {"key": ""}]
            stretches += group
        return sorted(stretches, key=lambda one: one["start"])

    def known_faults(self, found: monitoring.Check) -> list[dict[str, Any]]:
        """For each fault in the log, on how many machines it is found, and its first event."""
        log = self._run.periods.periods if self._run.periods else []
        tried: dict[Period, list[Any]] = {period: [] for period in log if period.kind == FAULT}
        for (period, (first, _)), detection in zip(self.faults, found.detections, strict=True):
            tried[period].append((self._machine(first), first, detection))
        faults = []
        for period, trials in tried.items():
            began = {machine: first for machine, first, _ in reversed(trials)}
            hits = [(first + d.delay - began[m], m, d.event) for m, first, d in trials if d]
            fault: dict[str, Any] = {"start": period.start, "end": period.end, "key": period.key}
            fault |= {"n_machines": len(began), "n_found": len({hit[1] for hit in hits})}
            if hits:
                delay, machine, event = min(hits, key=lambda hit: hit[0])
                seconds = self._seconds(began[machine], began[machine] + max(delay, 0))
                fault |= {"delay": delay, "delay_seconds": seconds, "event": self.described(event)}
            faults.append(fault)
        return faults
