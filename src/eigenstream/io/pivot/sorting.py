"""Any number of readings, put in order of time within bounded memory.

Sorted runs wait in a temporary file that has no name, so that not even a kill leaves it behind.
They are merged by reading their pages in the order of each page's first time.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile

import numpy as np

from eigenstream.io.pivot.rule import READING

#: Readings that are handled at once. So few never reach the disk.
BATCH = 1 << 18
_PAGE = 1 << 10


class SortedReadings:
    """Takes readings in any order, and gives them by time; equal times keep their order."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources, self._held = resources, [np.zeros(0, READING)]
        self._count = self._written = 0
        #: Each page's first time, its place in the file and its length.
        self._pages: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return self._count

    def add(self, readings: np.ndarray) -> None:
        """Take the next readings."""
        self._held.append(readings)
        self._count += len(readings)
        if self._count - self._written > BATCH:
            self._spill()

    def __iter__(self) -> Iterator[np.ndarray]:
        if not self._pages:
            yield _by_time(_joined(self._held))
            return
        self._spill()
        pages, step = sorted(self._pages), max(BATCH // _PAGE, 1)
        unspent: dict[int, np.ndarray] = {}
        for first in range(0, len(pages), step):
            for _, place, length in pages[first : first + step]:
                self._file.seek(place * READING.itemsize)
                unspent[place] = np.frombuffer(self._file.read(length * READING.itemsize), READING)
            due = []
            for place in sorted(unspent):
                page = unspent.pop(place)
                cut = len(page)
                if first + step < len(pages):  # what precedes the next page to be read
                    time, next_place, _ = pages[first + step]
                    cut = int(page["time"].searchsorted(time + (place < next_place)))
                due.append(page[:cut])
                if cut < len(page):
                    unspent[place] = page[cut:]
            yield _by_time(_joined(due))

    def _spill(self) -> None:
        if not self._pages:
            self._file = self._resources.enter_context(TemporaryFile())  # noqa: SIM115
        run, self._held = _by_time(_joined(self._held)), [np.zeros(0, READING)]
        self._file.seek(self._written * READING.itemsize)
        self._file.write(run.data)
        for start in range(0, len(run), _PAGE):
            length = min(_PAGE, len(run) - start)
            self._pages.append((int(run["time"][start]), self._written + start, length))
        self._written = self._count


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Readings end to end. NumPy copies bytes several times as fast as it does records."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(READING)


def _by_time(readings: np.ndarray) -> np.ndarray:
    times = np.ascontiguousarray(readings["time"])
    is_sorted = (times[1:] >= times[:-1]).all()
    return readings if is_sorted else readings.take(times.argsort(kind="stable"))
