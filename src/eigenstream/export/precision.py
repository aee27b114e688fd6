"""Carry a state over to float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.state import State

LARGEST = 1e37  # leaves room under float32's 3.4e38 for the next update
REMEDY = "Rescale the data to values nearer 1, or train further if it ended in silence."


def in_single_precision(state: State, **settings: float) -> Any:
    """A float32 copy of a real state, with some settings changed."""
    check_range("settings", {name: np.asarray(value) for name, value in state.settings.items()})
    single = type(state)(np.float32, **state.settings | settings)
    carry_over(state, single)
    return single


def carry_over(state: State, single: State) -> None:
    """Fill a float32 state from another, which may hold more.

    What rounding drops from a compensated sum, such as a large mean, goes to the sum's carry.
    """
    source, wanted = state.arrays(), single.arrays()
    check_range("state", {name: source[name] for name in wanted})
    arrays = {name: source[name].astype(like.dtype) for name, like in wanted.items()}
    for name in wanted:
        carry = name.removesuffix("value") + "carry" if name.endswith(".value") else name + "_carry"
        if carry in wanted:
            dropped = source[name].astype(float) - arrays[name]
            arrays[carry] = np.asarray(source[carry] + dropped, np.float32)
    single.restore(arrays)


def check_range(part: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    for name, values in arrays.items():
        largest = np.abs(values.astype(float)).max(initial=0)
        if not largest <= LARGEST:
            raise ValueError(
                f"The C library works in float32, but {name} in the model's {part} reaches "
                f"{largest:.3g}, and the limit is {LARGEST:g}. {REMEDY}"
            )
