"""The model at one moment of the stream."""

from functools import cached_property

import numpy as np

from eigenstream.trackers.covariance.gaps import Filler
from eigenstream.trackers.covariance.moments import Moments


class Snapshot:
    """What follows from some moments, each part computed when first needed."""

    def __init__(self, moments: Moments, reference: np.ndarray) -> None:
        self.moments = moments
        self._reference = reference

    @cached_property
    def scale(self) -> np.ndarray:
        """What each channel is divided by."""
        return self.moments.scale

    @cached_property
    def total(self) -> float:
        """The sum of all the scaled scatter's eigenvalues."""
        return float((self.moments.scatter.diagonal / self.scale / self.scale).sum())

    @cached_property
    def eigen(self) -> tuple[np.ndarray, np.ndarray]:
        """The scaled scatter's leading eigenvalues, and their directions with settled signs."""
        count = self.moments.settings.n_components
        values, directions = self.moments.scatter.eigen(self.scale, count)
        return values, _aligned(directions, self._reference)

    @cached_property
    def fill(self) -> Filler:
        """The function that fills gaps."""
        return Filler(self.moments)


def _aligned(directions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Give each row the sign, or phase, of the reference row most like it."""
    if len(reference) == 0:
        # Unequal entries, so that a direction such as (1, −1) is not left to rounding.
        reference = 1 / np.sqrt(np.arange(1.0, directions.shape[1] + 1))[None]
    overlaps = directions.conj() @ reference.T
    nearest = overlaps[np.arange(len(overlaps)), np.abs(overlaps).argmax(axis=1)]
    return directions * np.sign(np.where(nearest == 0, 1, nearest))[:, None]
