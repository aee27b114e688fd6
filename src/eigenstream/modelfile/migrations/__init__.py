"""The steps from each format to the next.

A step changes a ``SavedModel`` in place, and leaves alone the kinds that it is not for. It knows
only arrays and JSON, and imports no model, so later changes to the classes cannot break it.
"""

from collections.abc import Callable

from eigenstream.modelfile.migrations import v1_monitor, v1_position, v1_trackers
from eigenstream.modelfile.saved import SavedModel

FORMAT_VERSION = 2

#: The steps that take each format to the next, in the order in which they run.
MIGRATIONS: dict[int, list[Callable[[SavedModel], None]]] = {
    1: [
        v1_monitor.rebuild_monitor,
        v1_position.drop_paths,
        v1_trackers.rename_upkeep,
        v1_trackers.centre_waiting_rows,
        v1_trackers.add_unread_channels,
        v1_trackers.add_start_check,
        v1_trackers.keep_isvd_rank,
        v1_trackers.factor_oja_basis,
        v1_trackers.replace_automatic_step,
    ],
}


def migrate(saved: SavedModel, version: int) -> SavedModel:
    """Bring what a file of format ``version`` held up to the current format."""
    for older in range(version, FORMAT_VERSION):
        for step in MIGRATIONS[older]:
            step(saved)
    return saved
