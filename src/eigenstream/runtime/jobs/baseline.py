"""The monitor that a run starts with: resumed, new, or made from a known-good baseline."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import eigenstream
from eigenstream import modelfile
from eigenstream.fleet import Fleet
from eigenstream.io import InputError, ReadOptions, open_source
from eigenstream.io.opening import WideTableError
from eigenstream.io.periods import NORMAL, Periods
from eigenstream.kernels.monitor_rows import AFTER_BREAK, IGNORE
from eigenstream.monitoring import Monitor, settings
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.jobs import durations
from eigenstream.runtime.jobs.breaks import mark_breaks
from eigenstream.runtime.jobs.channels import change_channels
from eigenstream.runtime.jobs.maintenance import window_seconds
from eigenstream.runtime.jobs.models import alone, choose_monitor
from eigenstream.runtime.locations import check_outputs, expand, is_topic
from eigenstream.runtime.options import Hooks, MonitorOptions
from eigenstream.runtime.run import Run, check_order, open_run
from eigenstream.runtime.saving.checkpoint import Checkpoint
from eigenstream.runtime.saving.position import Position
from eigenstream.runtime.windowing import asked_windows
from eigenstream.windows import Windower


def with_baseline(options: MonitorOptions, hooks: Hooks) -> MonitorOptions:
    """Checked options, in which a model that a frozen run only reads has become its baseline."""
    if isinstance(options.baseline, str | Path):
        options = replace(options, baseline=[options.baseline])
    if options.frozen and _is_only_read(options) and options.model is not None:
        hooks.notify(f"{options.model} is the baseline, and is left as it is.")
        options = replace(options, baseline=[options.model], model=None, resume=False)
    log = [] if options.periods is None else [os.fspath(options.periods)]
    check_outputs(options.outputs(), expand(options.baseline or []) + log)
    options.durations()  # a mistake is refused before any work
    return options


def _is_only_read(options: MonitorOptions) -> bool:
    """Whether the model is the frozen run's baseline, rather than its own checkpoint."""
    if options.model is None or not os.path.exists(options.model):
        return False
    if options.baseline:
        return [os.path.realpath(options.model)] == list(map(os.path.realpath, options.baseline))
    if options.overwrite:
        return False
    saved = modelfile.read(options.model)
    is_own = saved.parameters.get("adapt") is False and "position" in saved.metadata
    return not (is_own and options.resume)


def first_monitor(options: MonitorOptions, checkpoint: Checkpoint, hooks: Hooks) -> Any:
    """The monitor. A baseline also sets the checkpoint's columns and windows."""
    if not options.baseline or checkpoint.resumed is not None:
        if options.baseline:
            hooks.notify(f"Carrying on from {options.model}, so `baseline` is not read again.")
        return choose_monitor(options, checkpoint.resumed, hooks.notify)
    locations = expand(options.baseline)
    if any(location == "-" or is_topic(location) for location in locations):
        raise ValueError("`baseline` takes files. Save the known-good history as one.")
    if len(locations) == 1 and Path(locations[0]).suffix.lower() == ".npz":
        saved = replace(alone(options), model=locations[0])
        found = eigenstream.load(locations[0])
        if isinstance(found, Fleet):
            raise ValueError(
                f"{locations[0]} holds a fleet, and a baseline is one monitor. Give known-good "
                "history as `baseline`, and another `model`."
            )
        with modelfile.blaming(locations[0]):
            position = Position.of(found, modelfile.read_metadata(locations[0]))
        source = expand(options.sources)[0]
        found = change_channels(found, position, options.reading, source, hooks.notify)
        monitor = choose_monitor(saved, found, hooks.notify)
        if not monitor.ready:
            raise ValueError(f"{locations[0]} has not finished its warm-up, so it is no baseline.")
        settings.end_history(monitor.state)
    else:
        monitor = choose_monitor(options, None, hooks.notify)
        with open_history(options, locations, monitor, hooks) as run:
            _fit(monitor, run, for_fleet=bool(options.reading.by))
        position = run.position
    checkpoint.origin, checkpoint.position.columns = locations[0], position.columns
    checkpoint.position.sample_seconds = position.sample_seconds
    checkpoint.position.unjudged = position.unjudged
    checkpoint.position.markers = position.markers + position.history.markers
    if (used := position.windower) is not None:
        checkpoint.position.windower = Windower(**used.settings)
    return monitor


@contextmanager
def open_history(
    options: MonitorOptions, locations: list[str], monitor: Monitor, hooks: Hooks
) -> Iterator[Run]:
    """A started run on known-good files, whose spacing turns the monitor's times into counts."""
    files = MonitorOptions(
        sources=locations,
        reading=_reading(locations[0], options.reading),
        parameters=options.parameters,
        overlap=options.overlap,
        **asked_windows(options),
    )
    with open_run(files, hooks) as run:
        if options.periods is not None:
            run.periods = Periods(options.periods, options.reading)
        run.start()
        durations.measure(run)
        durations.apply(monitor, run)
        yield run


def history_of(run: Run, monitor: Monitor, task: str) -> Iterator[Batch]:
    """That run's samples, with the kinds that its periods and the breaks in its times give."""
    for index, batch in enumerate(run.samples(task, run.learnt)):
        if index == 0:
            check_order(monitor, run.name, batch)
        if run.periods is not None and run.time_name:
            run.periods.reach = window_seconds(run)
            batch = replace(batch, kinds=run.periods.kinds(batch.times, batch.keys))
        if run.position.windower is None:
            batch = mark_breaks(batch, run.stopwatch, run.position.latest_times)
        yield batch


def _reading(location: str, reading: ReadOptions) -> ReadOptions:
    """The source's options, less those that do not fit a baseline of another shape."""
    try:
        with open_source(location, reading) as source:
            return replace(reading, by=reading.by or source.machine_column)
    except WideTableError:
        reading = replace(reading, every=None, stale=None, long=None)
    except InputError:
        if not reading.by:
            raise
        reading = replace(reading, by=None)
    return _reading(location, reading)


def _by_machine(batch: Batch) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows and their kinds. An ignored row between two machines hides the jump in readings."""
    if batch.keys is None:
        return batch.values.copy(), batch.kinds
    _, order, counts = batch.by_machine()
    rows, ends = batch.take(order), counts.cumsum()
    return np.insert(rows.values, ends, np.nan, axis=0), np.insert(rows.all_kinds, ends, IGNORE)


def _fit(monitor: Any, run: Run, for_fleet: bool) -> None:
    count = left_out = 0

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        nonlocal count, left_out
        for batch in history_of(run, monitor, "Learning the baseline"):
            is_normal = batch.all_kinds % AFTER_BREAK == NORMAL
            count, left_out = count + int(is_normal.sum()), left_out + int((~is_normal).sum())
            rows, entries = np.nonzero(batch.markers & is_normal[:, None])
            signals = np.repeat(run.columns, len(run.names) // len(run.columns))[entries]
            markers = zip(signals.tolist(), batch.as_written[rows, entries].tolist(), strict=True)
            run.position.markers = sorted({*run.position.markers, *markers})
            yield _by_machine(batch)

    rest, head = blocks(), []
    for block in rest:  # far enough to know whether it is shorter than the warm-up
        head.append(block)
        if count >= monitor.warmup:
            break
    monitor._fit_blocks(chain(head, rest), run.names, max(count, 1), for_fleet)
    others = ""
    if run.periods is not None:
        why = f"{left_out:,} more lie in" if run.time_name else "It has no times for"
        others = f" {why} the periods of {run.periods.name}."
    run.hooks.notify(f"Learnt what is normal from {count:,} samples of {run.name}.{others}")
    for sentence in run.source.account.summary():
        run.hooks.notify(f"{run.source.name}: {sentence}")
