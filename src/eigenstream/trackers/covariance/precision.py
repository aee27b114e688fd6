"""The cheapest products of float32 samples whose rounding no reported variance would show."""

from dataclasses import dataclass

import numpy as np

from eigenstream.trackers.covariance.gram import blas

#: Single precision keeps four digits of a variance that is this many times below the total, and
#: below the total's share of each of the noise's directions, among which its errors are spread.
_SINGLE_RANGE, _SINGLE_RANGE_EACH = 1e5, 500
#: Rounding noise of variance q moves a variance λ by √(2q/λ) of its sampling error. Under this q/λ,
#: a twentieth of that error is three standard deviations away.
_MOST_NOISE = 1 / (2 * (3 * 20) ** 2)
#: A block with more than this multiple of that would use up credit that many others could share.
_MOST_EXCESS = 2.2
#: Integers repay their calls from this length, and their compiling from this mn².
_LEAST_LENGTH, _LEAST_WORK = 512, 1.5e10
#: Without VNNI and with it: the width from which they repay their packing, and the most threads of
#: BLAS that their one thread beats. More would fight BLAS's, which spin after each of its calls.
_BREAK_EVEN = {False: (192, 1), True: (64, 2)}


@dataclass(frozen=True)
class Tolerance:
    """How much rounding the reported variances can bear, judged from the samples so far."""

    #: The least of those variances, the noise's included.
    weakest: float
    #: The directions that the components leave.
    n_others: int
    #: Each variance's q/λ is its row of this, times the channels' q. None unless all are known.
    sensitivity: np.ndarray | None

    @classmethod
    def of(
        cls, variances: np.ndarray, directions: np.ndarray, total: float, share: float
    ) -> "Tolerance | None":
        """That of the leading components, or of those of them that explain a ``share``."""
        count = (
            int(np.searchsorted(np.cumsum(variances), share * total)) + 1
            if share
            else len(variances)
        )
        is_known = count <= len(variances)
        variances, loadings = variances[:count], directions[:count] ** 2
        rest = total - variances.sum() if is_known else (1 - share) * total - variances[-1]
        n_others = directions.shape[1] - len(variances)
        if n_others == 0 or (weakest := min(variances[-1], rest / n_others)) <= 0:
            return None
        # With an exact diagonal, the noise's variance takes up the errors of all the others.
        rows = [loadings / variances[:, None], variances / rest @ loadings * (n_others / rest)]
        return cls(weakest, n_others, np.vstack(rows) if is_known else None)

    def allows_single(self, energy: float) -> bool:
        """Whether samples of this mean energy may be multiplied in single precision, or less."""
        return energy <= min(_SINGLE_RANGE, _SINGLE_RANGE_EACH * self.n_others) * self.weakest


@dataclass
class Allowance:
    """Grants rounding to integers, while its mean noise over the whole stream is bearable."""

    tolerance: Tolerance
    scale: np.ndarray
    #: What the samples so far have left unused, in samples at the limit.
    credit: float

    def __call__(self, bits: int, noise: np.ndarray, length: int) -> bool:
        """Whether ``length`` more samples may have these variances added to their channels."""
        noise, sensitivity = noise / self.scale / self.scale, self.tolerance.sensitivity
        if bits == 16:
            relative = noise.max() / self.tolerance.weakest
        else:
            relative = np.inf if sensitivity is None else (sensitivity @ noise).max()
        left = self.credit + length * (1 - relative / _MOST_NOISE)
        if is_granted := bool(left >= 0 and relative <= _MOST_EXCESS * _MOST_NOISE):
            self.credit = left
        return is_granted


def integers_pay(length: int, width: int, expected: float) -> bool:
    """Whether they are quicker for a block, in a stream of at least ``expected`` samples."""
    if length < _LEAST_LENGTH or expected * width**2 < _LEAST_WORK:
        return False
    from eigenstream.kernels.integer_gram import quickest_instructions

    if (instructions := quickest_instructions()) is None:
        return False
    least_width, most_threads = _BREAK_EVEN[instructions.has_vnni]
    return width >= least_width and all(x["num_threads"] <= most_threads for x in blas().info())
