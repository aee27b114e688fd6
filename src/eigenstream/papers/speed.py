"""The update times of Marchioni et al., Table II and Figure 4, on this computer."""

import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.papers.settings import CASES, samples

#: Table II: the mean and the standard deviation, in µs, in NumPy on a Raspberry Pi 4.
PRINTED_MICROSECONDS = {
    "Oja": (354, 10),
    "Krasulina": (378, 11),
    "PAST": (116, 5),
    "ISVD": (585, 13),
    "GROUSE": (304, 10),
    "Minor Oja": (3446, 60),
    "Minor Krasulina": (3472, 27),
    "HFRANS": (540, 29),
}
WIDTHS = (20, 50, 100, 200, 500, 1000)
_ROUNDS = 5


@dataclass(frozen=True)
class Timing:
    """The seconds that a sample takes."""

    one_at_a_time: float  # through `update`
    in_blocks: float  # through `partial_fit`


def pace(tracker: Any, X: ndarray, singles: int = 200) -> Timing:
    """The best of a few rounds, each of one block ``X`` or of ``singles`` calls."""

    def learn_block() -> None:
        tracker.partial_fit(X)

    def learn_singly() -> None:
        for row in rows:
            tracker.update(row)

    rows = list(X[:singles])
    in_blocks = _best_seconds(learn_block) / len(X)
    return Timing(_best_seconds(learn_singly) / len(rows), in_blocks)


def figure_4(widths: Sequence[int] = WIDTHS) -> dict[str, dict[int, Timing]]:
    """Each method's pace for each n, with a signal in a tenth of the dimensions."""
    paces: dict[str, dict[int, Timing]] = {label: {} for label in CASES}
    for n in widths:
        X = samples(int(np.clip(10**7 // n**2, n // 5, 1000)), n)[0]
        for label, case in CASES.items():
            paces[label][n] = pace(case.tracker(n), X)
    return paces


def _best_seconds(job: Callable[[], None]) -> float:
    """The first round may compile, but is then not the best."""
    return min(timeit.repeat(job, number=1, repeat=_ROUNDS))
