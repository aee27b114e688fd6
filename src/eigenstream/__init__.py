"""Streaming subspace analysis: the few directions that matter, one sample at a time."""

from importlib import import_module
from typing import Any

# Exports load on first use, because importing scikit-learn takes over a second.
_TRACKERS = {
    "StreamingPCA": "trackers.streaming_pca",
    "Oja": "trackers.gradient",
    "Krasulina": "trackers.gradient",
    "GROUSE": "trackers.gradient",
    "HFRANS": "trackers.gradient",
    "FRANS": "trackers.gradient",
    "OOja": "trackers.gradient",
    "NOOja": "trackers.gradient",
    "ISVD": "trackers.isvd",
    "PAST": "trackers.least_squares",
    "OPAST": "trackers.least_squares",
    "FAPI": "trackers.least_squares",
    "PASTd": "trackers.least_squares",
    "PETRELS": "trackers.least_squares",
    "NIC": "trackers.least_squares",
    "IVPAST": "trackers.least_squares",
    "BlockPower": "trackers.power",
}
_EXPORTS = {**_TRACKERS, "Monitor": "monitoring.monitor", "Fleet": "fleet", "load": "loading"}
_SUBMODULES = (
    "bases",
    "cluster",
    "datasets",
    "direction",
    "export",
    "metrics",
    "network",
    "river",
    "runtime",
)

#: Class names of the trackers, by the name that the command line's ``--method`` takes.
METHODS = {name.lower(): name for name in _TRACKERS}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_EXPORTS, *_SUBMODULES, "METHODS"])
