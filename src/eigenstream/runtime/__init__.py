"""Sources, a model and sinks, joined by one loop that keeps checkpoints and resumes from them."""

from importlib import import_module
from typing import Any

# Exports load on first use, so that a command's --help can read the options without NumPy.
_EXPORTS = {
    "Hooks": "options",
    "MonitorOptions": "options",
    "Outcome": "outcome",
    "RunOptions": "options",
    "StoppedError": "outcome",
    "TrackOptions": "options",
    "monitor": "jobs.monitoring",
    "track": "jobs.tracking",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
