"""A run's periods: each sample's kind, and the log's changes while the run goes on."""

import os
import re
from collections.abc import Container
from dataclasses import replace

import numpy as np

from eigenstream.io import InputError
from eigenstream.io.arrow import from_texts
from eigenstream.io.periods import Periods
from eigenstream.io.read_report import counted, listed, quoted
from eigenstream.kernels.monitor_rows import FAULT, IGNORE
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.run import Run

_IN_UTC = re.compile(r".*(Z|\+00:00)|\d{9,}(\.\d*)?")
_NO_ZONE = "{} gives no zones, so it is read in UTC, as the data are. Add one, like +01:00, if not."
_COUNTED = {
    IGNORE: "Samples in periods to ignore, which were neither judged nor learnt: {}.",
    FAULT: "Samples in periods of known faults, which were judged but not learnt: {}.",
}


class Maintenance:
    """Keeps ``run.periods`` in step with its file."""

    def __init__(self, run: Run, periods: Periods, machines: Container[str]) -> None:
        self._run, self._periods, self._machines = run, periods, machines
        self._stamp: object = "unknown"
        self._is_damaged = False
        #: The source's first row, on which each edit is tried.
        self._example: Batch | None = None
        if not run.time_name:
            periods.kinds(None)  # which refuses that

    def mark(self, batch: Batch) -> Batch:
        """The batch with its ``kinds``, if any of its samples is in a period."""
        run = self._run
        self.refresh()
        self._periods.reach = window_seconds(run)
        try:
            kinds = self._periods.kinds(batch.times, batch.keys)
        except InputError as error:
            if not run.live:
                raise
            run.notify_once(f"{error} Until then, no period applies.")
            return batch
        self._example = self._example or batch[:1]
        if self._periods.is_local and _IN_UTC.fullmatch(batch.time_of(0) or ""):
            run.notify_once(_NO_ZONE.format(self._periods.name))
        run.position.periods = self._periods.periods if run.live else None
        for kind, sentence in _COUNTED.items():
            if count := np.count_nonzero(kinds == kind):
                run.source.account.events[sentence] += int(count)
        return replace(batch, kinds=kinds) if kinds.any() else batch

    def excuses_silence(self, key: str, last_time: str | None, waited: float) -> bool:
        """Whether a machine's clock, which last showed this time, is now in a period to ignore."""
        times, keys = from_texts([last_time or ""]), from_texts([key]) if key else None
        try:
            return bool(self._periods.kinds(times, keys, later=waited)[0] == IGNORE)
        except InputError:  # `mark` has reported it
            return False

    def refresh(self) -> None:
        """In a live run, read the log again if it has changed."""
        run, old = self._run, self._periods
        if not run.live or (stamp := _stamp_of(old.name)) == self._stamp:
            return
        self._stamp = stamp
        try:
            new = Periods(old.name, run.options.reading)
            if self._example:
                new.kinds(self._example.times, self._example.keys)
        except InputError as error:
            run.hooks.notify(f"{error} Going on with what it held before: {contents(old)}.")
            self._is_damaged = True
            return
        if new.periods != old.periods or self._is_damaged:
            run.hooks.notify(f"Read {new.name} again: {contents(new)}.")
            tell_of_strays(new, self._machines, run)
        self._periods, self._is_damaged = new, False


def window_seconds(run: Run) -> float:
    """How long before its time a sample began. One that a period touches is in that period."""
    windower, spacing = run.position.windower, run.position.sample_seconds
    return spacing * (windower.window - 1) / windower.hop if windower and spacing else 0.0


def tell_of_strays(periods: Periods, machines: Container[str], run: Run) -> None:
    """A key that was mistyped would otherwise mark nothing, in silence."""
    keys = dict.fromkeys(period.key for period in periods.periods)
    if strays := [quoted(key) for key in keys if key and key not in machines]:
        run.hooks.notify(f"{periods.name} names {listed(strays)}, which no row so far has had.")


def contents(periods: Periods) -> str:
    kinds = [period.kind for period in periods.periods]
    lasting = [str(period.line) for period in periods.periods if not period.end]
    return (
        f"{counted(kinds.count(IGNORE), 'period')} to ignore, and "
        f"{counted(kinds.count(FAULT), 'known fault')}"
    ) + f"; no end is given on line {listed(lasting)}" * bool(lasting)


def _stamp_of(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
