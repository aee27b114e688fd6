"""How a device's readings become samples: an ADC's calibration, and windows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.checks import check_count
from eigenstream.export.precision import LARGEST

MOST_HOP = 2**30  # C counts readings in 32 bits


@dataclass(frozen=True)
class Inputs:
    """Without a ``gain``, readings are floats."""

    window: int = 1
    hop: int = 1
    gain: Any = None
    offset: Any = 0

    @classmethod
    def checked(
        cls, n: int, window: int, hop: int | None, gain: ArrayLike | None, offset: ArrayLike | None
    ) -> Self:
        """The inputs for a model of ``n`` channels."""
        hop = window if hop is None else hop
        check_count("window", window)
        check_count("hop", hop, most=MOST_HOP)
        if n % window:
            raise ValueError(
                f"The model's {n} channels are no whole number of windows of {window}. "
                "Give the `window` that it was trained with."
            )
        if gain is None and offset is None:
            return cls(window, hop)
        lines = {"gain": 1 if gain is None else gain, "offset": 0 if offset is None else offset}
        for name, values in lines.items():
            if np.size(values) not in (1, n // window) or not np.all(np.abs(values) < LARGEST):
                raise ValueError(
                    f"`{name}` is {values}. Give one finite number, or one for each of the "
                    f"{n // window} signals."
                )
        return cls(window, hop, **lines)

    @property
    def verb(self) -> str:
        """The C function that takes readings."""
        return "push" if self.has_windows else "update"

    @property
    def has_windows(self) -> bool:
        return self.window > 1 or self.hop > 1

    def calibration(self, n_signals: int) -> NDArray[Any]:
        """A row of gain and offset for each signal."""
        return np.column_stack([np.resize(x, n_signals) for x in (self.gain, self.offset)])
