"""From format 2 to 3: the trackers, alone or in a fleet."""

from typing import Any

import numpy as np

from eigenstream.modelfile.saved import SavedModel

_NOT_PER_SAMPLE = ("Monitor", "StreamingPCA")
#: What a tracker kept to tell whether an early outlier called for a fresh start.
_START_CHECK = {
    "start.largest": np.float32,
    "start.scatter": np.float32,
    "start.dropped": np.float32,
    "start.witnesses": np.int64,
    "start.fills_from": np.int64,
}


def describe_device(saved: SavedModel, defaults: dict[str, Any]) -> None:
    """A tracker of format 2 had today's fields, and those of the check on its start."""
    if saved.kind not in _NOT_PER_SAMPLE:
        saved.arrays |= {name: np.zeros((), dtype) for name, dtype in _START_CHECK.items()}


def drop_start_check(saved: SavedModel) -> None:
    """No tracker starts afresh."""
    is_fleet = saved.kind == "Fleet"
    if (saved.details["kind"] if is_fleet else saved.kind) in _NOT_PER_SAMPLE:
        return
    for prefix in ("model.", "keys.") if is_fleet else ("",):
        for name in _START_CHECK:
            saved.arrays.pop(prefix + name, None)
