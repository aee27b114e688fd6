"""A library's RAM and flash, estimated with no compiler, and how to make them smaller."""

import re
from typing import NamedTuple

from eigenstream.export.inputs import Inputs
from eigenstream.export.translator.unit import Unit

LARGE_RAM, LARGE_FLASH = 64_000, 128_000  # all that many a sensor node's chip has
STACK_BYTES = 400
BYTES_A_FIELD = 8  # in the table that saves and loads
# Fitted to trackers, links and monitors on a Cortex-M4F, with GCC 12 at -Os: code is within a
# quarter of this many bytes for each member, subscript and call in the kernels' C.
BYTES_AN_ACCESS, OTHER_BYTES = 8.5, 700
_ACCESS = re.compile(r"->|\.[a-z]|\[|[a-z0-9]\(")
_NOT_COMPILED = re.compile(r"/\*.*?\*/|if \(FEW_REGISTERS\).*?\n    } else", re.DOTALL)


class Footprint(NamedTuple):
    """In bytes."""

    ram: int
    flash: int

    def __str__(self) -> str:
        ram, flash = (f"{float(f'{size / 1000:.2g}'):,g}" for size in self)
        return f"It takes about {ram} kB of RAM, and {flash} kB of flash on a Cortex-M4F at -Os."

    @property
    def is_large(self) -> bool:
        return self.ram > LARGE_RAM or self.flash > LARGE_FLASH


def estimate(unit: Unit, inputs: Inputs) -> Footprint:
    code = ""  # the public functions, which check the layout, and all that they call
    for function in reversed(unit.functions):  # callers first; some serve only Helium
        text = _NOT_COMPILED.sub("", function)
        if "->layout" in text or re.findall(r" \w+\(", text)[0][1:] in code:
            code += text
    starting = [part.values for part in unit.starting]
    numbers = sum(values.size for values in [*starting, *inputs.tables.values()])
    flash = OTHER_BYTES + BYTES_AN_ACCESS * len(_ACCESS.findall(code)) + 4 * numbers
    flash += BYTES_A_FIELD * len(unit.stored) + 4 * len(starting)
    return Footprint(4 * (unit.n_numbers + _n_buffered(inputs)) + STACK_BYTES, round(flash))


def _n_buffered(inputs: Inputs) -> int:
    if inputs.bands:  # the windows, their levels, and one to transform in
        return inputs.n_signals * (inputs.window + inputs.bands) + inputs.window
    return inputs.n_signals * inputs.window if inputs.has_windows or inputs.gain is not None else 0


def advice(settings: dict[str, float], inputs: Inputs) -> str:
    """What to change in a model that is too large, given its state's settings."""
    n, changes = int(settings["n"]), []
    if inputs.window > 1 and not inputs.bands:
        changes.append("`bands` in place of raw windows")
    elif inputs.bands and 4 * _n_buffered(inputs) > LARGE_RAM / 4:
        changes.append("a shorter `window`")
    if settings.get("n_regimes", 0) > 2:
        changes.append("`max_regimes=1`")
    is_whole = settings.get("is_narrow") and n >= 8  # a monitor that holds whole covariances
    changes.append(f"at most {n // 4} components" if is_whole else "fewer components")
    changes.append("fewer bands or signals" if inputs.bands else "fewer channels")
    return (
        f"That is much for a small chip. To shrink it, make the model with {', or '.join(changes)}."
    )
