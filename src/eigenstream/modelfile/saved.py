"""A model as plain data, apart from its class and from its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class SavedModel:
    """What a model file holds.

    ``kind`` is the class's name, ``parameters`` its keywords, ``details`` what it learnt that
    is not a number, and ``arrays`` its finite state. ``metadata`` belongs to the caller.
    """

    kind: str
    parameters: dict[str, Any]
    details: dict[str, Any]
    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any] = field(default_factory=dict)


def with_prefix(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names start with ``prefix``, named without it."""
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def check_arrays(arrays: Mapping[str, np.ndarray], like: Mapping[str, np.ndarray]) -> None:
    """Refuse ``arrays`` unless they have the names, shapes and kinds of number of ``like``."""
    if arrays.keys() != like.keys():
        raise ValueError(f"the state has arrays {sorted(arrays)} where {sorted(like)} are needed")
    for name, needed in like.items():
        found = np.asarray(arrays[name])
        if found.shape != needed.shape or not np.can_cast(found.dtype, needed.dtype, "same_kind"):
            raise ValueError(
                f"the state's {name!r} is {found.dtype} of shape {found.shape} where "
                f"{needed.dtype} of shape {needed.shape} is needed"
            )
