"""A live pivot's state from format 2, which had one spacing for all machines."""

import base64
from typing import Any

import numpy as np

#: Machines and tags are records of 8-byte fields.
_MACHINE_FIELDS, _TAG_FIELDS = 6, 11
#: Of a tag's fields, `interval`, `usual` and `regularity` are gone.
_KEPT = [0, 1, 2, 3, 4, 5, 8, 9]


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """The state as it is saved now. A program may have kept it outside any model file."""
    spacing, clock = state["spacing"], state["clock"]
    machines = _table(state["machines"], _MACHINE_FIELDS)
    more = [0, 1, *(spacing[name] for name in ("step", "is_grid", "offset", "lead", "pause"))]
    order = {None: "", True: "dmy", False: "mdy"}[clock["day_first"]]
    return state | {
        "machines": _text(np.hstack([machines, np.tile(more, (len(machines), 1))])),
        "tags": _text(_table(state["tags"], _TAG_FIELDS)[:, _KEPT]),
        "clock": {name: clock[name] for name in ("name", "unit", "has_dates", "is_utc")}
        | {"order": order},
    }


def _table(text: str, fields: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<i8").reshape(-1, fields)


def _text(table: np.ndarray) -> str:
    return base64.b64encode(table.astype("<i8").tobytes()).decode()
