"""From format 2 to 3: the trackers, alone or in a fleet."""

from typing import Any

import numpy as np

from eigenstream.modelfile.saved import SavedModel, with_prefix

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
    """A tracker of format 2 had today's fields but the ranges, and those of the start's check."""
    if saved.kind not in _NOT_PER_SAMPLE:
        saved.arrays |= {name: np.zeros((), dtype) for name, dtype in _START_CHECK.items()}
        for name in ("gaps.centre", "gaps.radius"):
            saved.arrays.pop(name, None)


def drop_start_check(saved: SavedModel) -> None:
    """No tracker starts afresh."""
    for prefix in _prefixes(saved):
        for name in _START_CHECK:
            saved.arrays.pop(prefix + name, None)


def guess_ranges(saved: SavedModel) -> None:
    """Fills stay near the range that was read, for which four times a sample's size stands in."""
    for prefix in _prefixes(saved):
        arrays = with_prefix(saved.arrays, prefix)
        if "gaps.last" in arrays:
            energy = arrays["variances.energy.value"][..., None]
            radius = 4 * np.sqrt(energy * arrays.get("moments.variance", 1))
            centre = arrays.get("moments.mean", np.zeros_like(arrays["gaps.last"]))
            saved.arrays[f"{prefix}gaps.centre"] = centre
            saved.arrays[f"{prefix}gaps.radius"] = radius * (1 - arrays["gaps.unread"])


def _prefixes(saved: SavedModel) -> tuple[str, ...]:
    """What the names of per-sample trackers' fields begin with, if the model holds any."""
    is_fleet = saved.kind == "Fleet"
    if (saved.details["kind"] if is_fleet else saved.kind) in _NOT_PER_SAMPLE:
        return ()
    return ("model.", "keys.") if is_fleet else ("",)
