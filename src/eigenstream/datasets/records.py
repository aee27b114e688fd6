"""The process records that ship with the package; data/NOTICE gives their licence."""

from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Record:
    """A gzipped CSV file with a header, whom to credit for it, and its known fault, if any."""

    path: Path
    credit: str
    fault: str | None = None
    #: The first faulty row, counted from 0 below the header.
    fault_start: int | None = None


#: A real plant: 3,169 rows of a time and 108 tags, with constant tags and cells such as ``Bad``.
PLANT = Record(_FOLDER / "plant.csv.gz", "Plant record: Petrobras, from BibMon (Apache-2.0).")

#: A simulated chemical plant: 52 channels, 660 rows of normal running and 800 with a fault.
TENNESSEE_EASTMAN = Record(
    _FOLDER / "tennessee_eastman.csv.gz",
    "Tennessee Eastman process: Downs and Vogel (1993), simulated by Russell, Chiang and "
    "Braatz (2000), from BibMon (Apache-2.0).",
    fault="fault 4, a step in the reactor's coolant inlet temperature",
    fault_start=660,
)
