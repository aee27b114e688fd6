"""What a caller says about a run, and how it hears from one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal

from eigenstream import METHODS
from eigenstream.io.options import ReadOptions, nanoseconds
from eigenstream.options import Help


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What `track` and `monitor` both take.

    Parameters
    ----------
    reading : io.ReadOptions
        How to read the sources. With its ``by``, the model is a `Fleet`.
    parameters : dict
        The model's keywords. Any that is left out comes from a resumed model, or is the default.
        A monitor's ``warmup`` and ``relearn_after`` may also be times, such as "2h".
    timeline : bool
        Whether ``Outcome.history`` keeps what a report needs: a tracker's residual energy, or
        the trends around a monitor's events.
    """

    sources: Annotated[
        Sequence[str | Path],
        Help(
            "SOURCE...",
            "Files or patterns (CSV, JSON Lines, Parquet, NPY, xlsx, WAV), read as one stream; "
            "or - for standard input; or mqtt[s]://[user@]host[:port]/topic.",
            is_argument=True,
        ),
    ]
    reading: ReadOptions = field(default_factory=ReadOptions)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    window: Annotated[int | None, Help("ROWS", "The rows that make one sample.", least=1)] = None
    hop: Annotated[
        int | None, Help("ROWS", "Rows from one window to the next. [default: `window`]", least=1)
    ] = None
    bands: Annotated[
        int | None, Help("B", "For vibration: each window's power in B bands, in dB.", least=1)
    ] = None
    sample_rate: Annotated[
        float | None, Help("HZ", "Rows a second, to name `bands` in hertz. [default: a WAV's own]")
    ] = None
    output: Annotated[
        str | Path | None,
        Help("FILE", "Write each row's scores (.csv, .jsonl, .parquet; - for standard output)."),
    ] = None
    timeline: bool = False
    model: Annotated[
        str | Path | None,
        Help("FILE", "Save the model here: periodically, when stopped, at the end."),
    ] = None
    checkpoint_every: Annotated[
        float, Help("SECONDS", "The time between saves of `model`.", least=0)
    ] = 30.0
    resume: Annotated[bool, Help("", "Carry on from `model`.")] = False
    overwrite: Annotated[bool, Help("", "Replace `model`, or any output that exists.")] = False
    overlap: Annotated[
        Literal["skip", "learn"] | None,
        Help("", "What to do with rows that may or may not have been learnt. [default: refuse]"),
    ] = None
    engine: Annotated[
        Literal["local", "dask", "mpi"],
        Help("", "dask shares out files or a fleet's machines, and mpi an NPY file's columns."),
    ] = "local"
    scheduler: Annotated[
        str | None, Help("ADDRESS", "A Dask scheduler. [default: a cluster on this machine]")
    ] = None

    def outputs(self) -> dict[str, str | Path | None]:
        return {"model": self.model, "output": self.output}

    def durations(self) -> dict[str, float]:
        """The seconds of each option that was given as a time, in place of a count of samples."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TrackOptions(RunOptions):
    """The `RunOptions`, and those of a tracker."""

    method: Annotated[
        str | None, Help("NAME", f"{', '.join(METHODS)}. [default: streamingpca]")
    ] = None
    minor: Annotated[bool, Help("", "Track the directions of least variance instead.")] = False
    filled: Annotated[
        str | Path | None,
        Help("FILE", "Write the stream, with each gap filled from the rows before."),
    ] = None

    def outputs(self) -> dict[str, str | Path | None]:
        return {**super().outputs(), "filled": self.filled}


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(RunOptions):
    """The `RunOptions`, what is normal, and the ways in which events reach people.

    With ``frozen`` and no ``baseline``, a ``model`` that exists is the baseline and is only read,
    unless a frozen run saved it and this one resumes.
    """

    baseline: Annotated[
        Sequence[str | Path] | None,
        Help("FILE", "Start from known-good history (files, or a saved monitor). May be repeated."),
    ] = None
    frozen: Annotated[
        bool, Help("", "Never change what is normal, so that slow wear is flagged.")
    ] = False
    periods: Annotated[
        str | Path | None,
        Help(
            "FILE",
            "A maintenance log (CSV or xlsx) of start, end, kind and key. Kind ignore is neither "
            "judged nor learnt; fault is judged but never learnt.",
        ),
    ] = None
    publish: Annotated[
        str | None, Help("URL", "Send events and states to mqtt[s]://[user@]host[:port]/topic.")
    ] = None
    notify: Annotated[
        Sequence[str] | None,
        Help("URL", "Send events to an Apprise URL; '$NAME' is read from the environment."),
    ] = None
    notify_after: Annotated[
        int | str,
        Help("SPAN", "The samples, or the time (2h), that an event lasts before `notify`."),
    ] = 3
    metrics: Annotated[
        int | str | None, Help("[HOST:]PORT", "Serve Prometheus metrics. [default host: 127.0.0.1]")
    ] = None

    def durations(self) -> dict[str, float]:
        spans = {name: self.parameters.get(name) for name in ("warmup", "relearn_after")}
        seconds = {}
        for name, span in (spans | {"notify_after": str(self.notify_after)}).items():
            if not isinstance(span, str) or (name, span) == ("relearn_after", "auto"):
                continue
            if span[-1:].isalpha():
                seconds[name] = (nanoseconds(span, name) or 0) / 1e9
            elif not (span.isdecimal() and int(span)):
                raise ValueError(
                    f"`{name}={span}` is not valid. Give 1 sample or more, or a time such as 2h."
                )
        return seconds


def _deaf() -> Callable[..., None]:
    return lambda *arguments: None


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """How a run reports, and how it is stopped. The stream waits while a hook runs.

    Parameters
    ----------
    notify : callable
        Takes a sentence that should not wait for the end.
    progress : callable
        Takes the task's name, the share of it that is done (None if live), and the rows read.
    on_event : callable
        Takes each event of a monitor, as a dict that JSON can hold.
    on_checkpoint : callable
        Takes a live run's `Outcome` so far, every ``checkpoint_every`` seconds. Copy it to keep it.
    stop : threading.Event
        Set it, from any thread, to end the run after the rows in hand.
    """

    notify: Callable[[str], None] = field(default_factory=_deaf)
    progress: Callable[[str, float | None, int], None] = field(default_factory=_deaf)
    on_event: Callable[[dict[str, Any]], None] = field(default_factory=_deaf)
    on_checkpoint: Callable[[Any], None] = field(default_factory=_deaf)
    stop: Event = field(default_factory=Event)
