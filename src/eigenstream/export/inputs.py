"""How a device's readings become samples: an ADC's calibration, windows and bands."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenstream.checks import check_count
from eigenstream.export.precision import LARGEST
from eigenstream.export.translator.unit import Entry
from eigenstream.kernels.bands import write_bands
from eigenstream.windows import Windower, band_edges, band_levels

MOST_HOP = 2**30  # C counts readings in 32 bits
SHORTEST_TRANSFORM = 8


@dataclass(frozen=True)
class Inputs:
    """Without a ``gain``, readings are floats."""

    n_signals: int = 0
    window: int = 1
    hop: int = 1
    bands: int = 0
    gain: Any = None
    offset: Any = 0

    @classmethod
    def checked(
        cls, n: int, windower: Windower, gain: ArrayLike | None, offset: ArrayLike | None
    ) -> Self:
        """The inputs for a model of ``n`` channels."""
        window, bands = windower.window, windower.bands or 0
        check_count("hop", windower.hop, most=MOST_HOP)
        n_signals, rest = divmod(n, windower.width)
        if rest:
            raise ValueError(
                f"The model's {n} channels are no whole number of windows of {windower.width}. "
                f"Give the `{'bands' if bands else 'window'}` that it was trained with, or give a "
                f"fresh one {windower.width} channels for each signal."
            )
        windower.check_width(n_signals)
        if bands and window != (power := max(1 << (window - 1).bit_length(), SHORTEST_TRANSFORM)):
            raise ValueError(
                f"A device finds bands in windows whose length is a power of 2, and {window:,} is "
                f"none. Use `window={power}`, in training too."
            )
        if gain is None and offset is None:
            return cls(n_signals, window, windower.hop, bands)
        lines = {"gain": 1 if gain is None else gain, "offset": 0 if offset is None else offset}
        for name, values in lines.items():
            if np.size(values) not in (1, n_signals) or not np.all(np.abs(values) < LARGEST):
                raise ValueError(
                    f"`{name}` is {values}. Give one finite number, or one for each of the "
                    f"{n_signals} signals."
                )
        return cls(n_signals, window, windower.hop, bands, **lines)

    @property
    def verb(self) -> str:
        """The C function that takes readings."""
        return "push" if self.has_windows else "update"

    @property
    def has_windows(self) -> bool:
        return self.window > 1 or self.hop > 1

    @property
    def calibration(self) -> NDArray[Any]:
        """A row of gain and offset for each signal."""
        return np.column_stack([np.resize(x, self.n_signals) for x in (self.gain, self.offset)])

    @property
    def tables(self) -> dict[str, NDArray[Any]]:
        """The constants that the bands' kernel takes."""
        if not self.bands:
            return {}
        sines = np.sin(2 * np.pi * np.arange(self.window // 4 + 1) / self.window)
        return {"sines": sines, "edges": band_edges(self.window, self.bands)}

    @property
    def entries(self) -> list[Entry]:
        """The kernels that the templates call."""
        sizes = {name: table.shape for name, table in self.tables.items()}
        sizes |= {"windows": (self.n_signals, self.window), "work": (self.window,)}
        sizes["levels"] = self.n_signals, self.bands
        shapes = {name: tuple(map(str, shape)) for name, shape in sizes.items()}
        return [Entry("write_bands", write_bands, shapes, is_static=True)] if self.bands else []

    @property
    def test_levels(self) -> NDArray[Any]:
        """The bands of the chirp that the self-test makes."""
        chirp = (np.arange(self.n_signals * self.window) % 251) ** 2 % 251
        return band_levels(chirp.reshape(self.n_signals, -1), self.bands)
