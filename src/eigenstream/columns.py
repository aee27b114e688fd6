"""The extremes of a table's columns."""

import numpy as np

_LONG_ROW = 256


def extremes_of(values: np.ndarray) -> np.ndarray:
    """Each column's least and greatest number, as two rows. Gaps are passed over."""
    count, width = _LONG_ROW // values.shape[1] + 1, values.shape[1]
    if not (cut := len(values) // count * count):
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    # NumPy is quick only along long rows, so narrow ones are first laid side by side.
    lines, rest = values[:cut].reshape(-1, count * width), values[cut:]
    return np.array(
        [
            extreme.reduce(np.concatenate([extreme.reduce(lines).reshape(count, width), rest]))
            for extreme in (np.fmin, np.fmax)
        ]
    )
