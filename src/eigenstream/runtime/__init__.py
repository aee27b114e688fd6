"""Sources, a model and sinks, joined by one loop that keeps checkpoints and resumes from them."""

from eigenstream.runtime.monitoring import monitor
from eigenstream.runtime.options import Hooks, MonitorOptions, RunOptions, TrackOptions
from eigenstream.runtime.outcome import Outcome, StoppedError
from eigenstream.runtime.tracking import track

__all__ = [
    "Hooks",
    "MonitorOptions",
    "Outcome",
    "RunOptions",
    "StoppedError",
    "TrackOptions",
    "monitor",
    "track",
]
