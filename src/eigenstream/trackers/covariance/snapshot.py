"""The model at one moment of the stream."""

from functools import cached_property

import numpy as np

from eigenstream.trackers.covariance import leading
from eigenstream.trackers.covariance.exact import ExactScatter, has_mixed_units
from eigenstream.trackers.covariance.gaps import Filler
from eigenstream.trackers.covariance.gram import ROUNDING
from eigenstream.trackers.covariance.moments import BlockMoments
from eigenstream.trackers.covariance.precision import Tolerance
from eigenstream.trackers.covariance.rank import most_likely_rank
from eigenstream.trackers.projection import Projection

_TIE = 1e-6  # entries this close in size are equal but for rounding
_WIDE = 64  # from here an estimate is much quicker than an eigendecomposition
_FOLLOWED = 32  # components of a wide model that keep their signs, if their number is not fixed


class Snapshot:
    """What follows from some moments, each part computed when first needed."""

    def __init__(self, moments: BlockMoments, reference: np.ndarray) -> None:
        self.moments = moments
        self._reference = reference
        #: Kept here by the estimator, whose parameters choose the components.
        self.projection: Projection | None = None

    @cached_property
    def scale(self) -> np.ndarray:
        """What each channel is divided by."""
        return self.moments.scale

    @cached_property
    def total(self) -> float:
        """The sum of all the scaled scatter's eigenvalues."""
        return float(self._energies.sum())

    @cached_property
    def eigen(self) -> tuple[np.ndarray, np.ndarray]:
        """The scaled scatter's leading eigenvalues, and their directions with settled signs."""
        settings, scatter = self.moments.settings, self.moments.scatter
        count = settings.n_components
        if not settings.has_fixed_size:
            count = max(min(count, self.moments.count), 1)
        found = None
        if settings.is_single and type(scatter) is ExactScatter:
            found = leading.single_eigenpairs(scatter.scaled(self.scale), count, settings.share)
        values, directions = found or scatter.eigen(self.scale, count)
        # In mixed units a far smaller variance is real, and both summaries resolve it.
        rounding = 1e-24 if has_mixed_units(self._energies) else ROUNDING
        values = np.where(values > rounding * values[0], values, 0)
        return values, _aligned(directions, self._reference)

    @cached_property
    def likely_rank(self) -> int:
        """Minka's choice of the number of components."""
        n_varying = int(np.count_nonzero(self._energies))
        n_samples = self.moments.effective_count + (not self.moments.settings.center)
        return most_likely_rank(self.eigen[0], n_samples, n_varying)

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """``eigen``, or where that is slow, enough of it to hand the signs on."""
        settings, scatter = self.moments.settings, self.moments.scatter
        count = settings.n_components if settings.has_fixed_size else _FOLLOWED
        if type(scatter) is ExactScatter and scatter.rank >= max(_WIDE, 4 * count):
            matrix, guess = scatter.scaled(self.scale), self._reference[:count]
            if found := leading.rough_eigenpairs(matrix, count, guess, settings.may_round):
                return found[0], _aligned(found[1], self._reference)
        return self.eigen

    def tolerance(self, values: np.ndarray, directions: np.ndarray) -> Tolerance | None:
        """The rounding that the ``outline`` can bear, or None if it needs double precision."""
        settings, weight = self.moments.settings, self.moments.weight
        if not settings.may_round:
            return None
        return Tolerance.of(values / weight, directions, self.total / weight, settings.share)

    def unexplained(self, count: int) -> float:
        """The part of ``total`` that lies outside the first ``count`` components."""
        values, directions = self.eigen
        # Channel by channel, or a large channel's rounding would hide all that small ones leave.
        rest = self._energies - values[:count] @ np.abs(directions[:count]) ** 2
        return max(float(rest[np.abs(rest) > ROUNDING * self._energies].sum()), 0.0)

    @cached_property
    def fill(self) -> Filler:
        """The function that fills gaps."""
        return Filler(self.moments)

    @cached_property
    def _energies(self) -> np.ndarray:
        return self.moments.scatter.diagonal / self.scale / self.scale


def _aligned(directions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Give each row the sign, or phase, of the reference row most like it, as far as those go."""
    followers, others = directions[: len(reference)], directions[len(reference) :]
    # As in scikit-learn, the largest entry is positive. Of two that tie, it is the first.
    sizes = np.abs(others) * np.linspace(1 + _TIE, 1, others.shape[1])
    signs = others[np.arange(len(others)), sizes.argmax(axis=1)].conj()
    if len(reference):
        overlaps = followers.conj() @ reference.T
        signs = np.r_[overlaps[np.arange(len(overlaps)), np.abs(overlaps).argmax(axis=1)], signs]
    return directions * np.sign(np.where(signs == 0, 1, signs))[:, None]
