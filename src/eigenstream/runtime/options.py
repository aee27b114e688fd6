"""What a caller says about a run, and how it hears from one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any

from eigenstream.io import ReadOptions


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What `track` and `monitor` both take.

    Parameters
    ----------
    sources : sequence of str or path
        Files or patterns, read as one stream; or "-" for standard input; or an MQTT topic's URL.
    reading : io.ReadOptions
        How to read them. With its ``by``, the model is a `Fleet`.
    parameters : dict
        The model's keywords. Any that is left out comes from a resumed model, or is the default.
    window, hop : int
        Make each sample of ``window`` rows, with a new one every ``hop``.
    output : path
        A table of each sample's scores; "-" is standard output.
    timeline : bool
        Whether ``Outcome.history`` keeps what a report needs: a tracker's residual energy, or
        the trends around a monitor's events.
    model : path
        Where to save the model: every ``checkpoint_every`` seconds, when stopped, and at the end.
    resume, overwrite : bool
        Carry on from ``model``; or replace it, and any output.
    engine : {"local", "dask", "mpi"}
        Dask shares out a tracker's files or a fleet's machines, and MPI the columns of a tracker's
        one file. Neither can be stopped midway.
    scheduler : str
        The address of a Dask scheduler.
    """

    sources: Sequence[str | Path]
    reading: ReadOptions = field(default_factory=ReadOptions)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    window: int | None = None
    hop: int | None = None
    output: str | Path | None = None
    timeline: bool = False
    model: str | Path | None = None
    checkpoint_every: float = 30.0
    resume: bool = False
    overwrite: bool = False
    engine: str = "local"
    scheduler: str | None = None

    def outputs(self) -> dict[str, str | Path | None]:
        return {"model": self.model, "output": self.output}


@dataclass(frozen=True, kw_only=True)
class TrackOptions(RunOptions):
    """The `RunOptions`, and those of a tracker.

    Parameters
    ----------
    method : str
        A key of ``eigenstream.METHODS``.
    minor : bool
        Track the directions of least variance.
    filled : path
        A table of the stream, with each gap filled from the rows before it.
    """

    method: str | None = None
    minor: bool = False
    filled: str | Path | None = None

    def outputs(self) -> dict[str, str | Path | None]:
        return {**super().outputs(), "filled": self.filled}


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(RunOptions):
    """The `RunOptions`, what is normal, and the ways in which events reach people.

    Parameters
    ----------
    baseline : sequence of str or path
        Files or patterns of known-good history, or one saved monitor, for a model that is new.
    frozen : bool
        Never change what is normal. Without ``baseline``, a ``model`` that exists is the baseline
        and is only read, unless a frozen run saved it and this one resumes.
    publish : str
        The URL of an MQTT topic for the events, below which each machine's state is retained.
    notify : sequence of str
        Apprise URLs, in which ``$NAME`` stands for an environment variable.
    notify_after : int
        The samples that an event must last to be sent there.
    metrics : int or str
        The port, or ``host:port``, at which to serve Prometheus metrics.
    """

    baseline: Sequence[str | Path] | None = None
    frozen: bool = False
    publish: str | None = None
    notify: Sequence[str] | None = None
    notify_after: int = 3
    metrics: int | str | None = None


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
