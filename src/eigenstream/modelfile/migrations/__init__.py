"""The steps from each format to the next.

A step changes a ``SavedModel`` in place, and leaves alone the kinds that it is not for. It knows
only arrays and JSON, and imports no model, so later changes to the classes cannot break it.
"""

from collections.abc import Callable
from typing import Any

from eigenstream.modelfile.migrations import (
    v1_monitor,
    v1_position,
    v1_trackers,
    v2_monitor,
    v2_position,
    v2_trackers,
)
from eigenstream.modelfile.saved import SavedModel

FORMAT_VERSION = 3

#: The steps that take each format to the next, in the order in which they run.
MIGRATIONS: dict[int, list[Callable[[SavedModel], None]]] = {
    1: [
        v1_monitor.rebuild_monitor,
        v1_position.drop_paths,
        v1_trackers.rename_upkeep,
        v1_trackers.centre_waiting_rows,
        v1_trackers.add_unread_channels,
        v1_trackers.keep_isvd_rank,
        v1_trackers.factor_oja_basis,
        v1_trackers.replace_automatic_step,
    ],
    2: [
        v2_monitor.add_prediction,
        v2_position.merge_histories,
        v2_trackers.drop_start_check,
        v2_trackers.guess_ranges,
    ],
}

#: A device's saved state names its fields but not their shapes, so it can be read only beside a
#: model of its own format. Each of these gives a model of the next format the parameters, fields
#: and shapes that its kind had in this one, and its class's defaults as they were then. The
#: device's values replace those of the fields that it kept, and the migrations do the rest.
DESCRIPTIONS: dict[int, list[Callable[[SavedModel, dict[str, Any]], None]]] = {
    2: [
        v2_monitor.describe_device,
        v2_trackers.describe_device,
    ],
}


def migrate(saved: SavedModel, version: int) -> SavedModel:
    """Bring what a file of format ``version`` held up to the current format."""
    for older in range(version, FORMAT_VERSION):
        for step in MIGRATIONS[older]:
            step(saved)
    return saved


def describe(saved: SavedModel, defaults: dict[str, Any], version: int) -> None:
    """Give a current model, and its class's default parameters, the form of format ``version``."""
    for older in reversed(range(version, FORMAT_VERSION)):
        for step in DESCRIPTIONS[older]:
            step(saved, defaults)
