"""Options that are lengths of time, such as 2h, where a monitor counts samples."""

from copy import deepcopy
from typing import Any

from eigenstream.io.read_report import counted
from eigenstream.monitoring.settings import SHORTEST_WARMUP
from eigenstream.runtime.events import wording
from eigenstream.runtime.members import template_of
from eigenstream.runtime.run import Run

#: The parameters that may be times, and the fewest samples that each may be.
_LEAST = {"warmup": SHORTEST_WARMUP, "relearn_after": 1}


def measure(run: Run) -> None:
    """Find the spacing of a run's files, unless it is known. A live source shows it later."""
    position = run.position
    if position.sample_seconds is None and run.time_name and not run.live:
        position.sample_seconds = run.stopwatch.spacing(run.second_pass("Reading"), is_all=True)
    is_untimed = not run.time_name or not (run.live or position.sample_seconds)
    if is_untimed and (name := next(iter(run.options.durations()), None)):
        raise ValueError(
            f"`{name}` is a time, but {run.name} has no times that show how far apart its samples "
            "are. Give a count of samples, or name the column with `time`."
        )


def apply(model: Any, run: Run) -> None:
    """Give a monitor or a fleet the parameters that are times, once the spacing is known."""
    spacing, monitor = run.position.sample_seconds, template_of(model)
    for name, seconds in run.options.durations().items():
        if spacing is None or name not in _LEAST:
            continue
        count = max(round(seconds / spacing), _LEAST[name])
        if count == getattr(monitor, name):
            continue
        option = f"`{name}={run.options.parameters[name]}`"
        if name == "warmup" and _most_seen(model, monitor) >= min(count, monitor.warmup):
            run.hooks.notify(f"{option} comes too late: it stays at {monitor.warmup:,} samples.")
            continue
        if model is monitor:
            monitor.set_params(**{name: count})
        else:
            model.model = monitor = deepcopy(monitor).set_params(**{name: count})
        least = ", the fewest allowed" * (count > round(seconds / spacing))
        run.hooks.notify(
            f"{option} is {counted(count, 'sample')}{least}, at one every "
            f"{wording.duration(spacing)}."
        )


def _most_seen(model: Any, monitor: Any) -> float:
    """The most samples of a warm-up that any machine has had."""
    ages = model.states_of(list(model)).age if model is not monitor and len(model) else []
    return max([float(monitor.state.age) if monitor.is_started else 0, *ages])
