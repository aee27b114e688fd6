"""A subspace for each frequency bin of a real signal."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.driver import learn
from eigenstream.kernels.language import Matrix, RealMatrix, RealVector, kernel
from eigenstream.kernels.passes import clear, multiply
from eigenstream.kernels.reorthogonalisation import reorthogonalise
from eigenstream.kernels.rules.isvd import Isvd
from eigenstream.trackers import frames
from eigenstream.windows import Windower

FRAMES_PER_LOOK = 6
MEMORY = 0.85  # so short that one talker at a time holds most bins
_DTYPE = np.dtype(np.complex64)


class Looks(NamedTuple):
    """The subspaces of f bins at m times."""

    #: (f, m, k, n): orthonormal rows, strongest first.
    bases: np.ndarray
    #: (f, m, k + 1): the energy along each row, and then along an average other direction.
    energies: np.ndarray
    #: (f, m): the energy of the frames since the look before.
    fresh: np.ndarray


@kernel
def take_up(state: Isvd, bases: Matrix, first: int, energies: RealVector) -> None:
    """Make the state that of one bin, whose singular vectors start at row ``first``."""
    k = len(state.basis)
    for j in range(k):
        for i in range(len(state.sample)):
            state.basis[j][i] = bases[first + j][i]
        clear(state.rotation[j])
        state.rotation[j][j] = 1
        state.energies[j] = energies[j]
        state.energies_carry[j] = 0
    state.discarded.value = energies[k] * (len(state.sample) - k)
    state.discarded.carry = 0
    state.reorth.next_row = 0
    reorthogonalise(state.reorth, state.basis, k)


@kernel
def put_down(state: Isvd, bases: Matrix, first: int, energies: RealVector) -> None:
    """The inverse of ``take_up``."""
    k = len(state.basis)
    for j in range(k):
        multiply(state.basis, state.rotation[j], state.residual)
        for i in range(len(state.sample)):
            bases[first + j][i] = state.residual[i]
        energies[j] = state.energies[j]
    energies[k] = state.discarded.value / (len(state.sample) - k)


@kernel
def learn_bins(state: Isvd, spectra: Matrix, bases: Matrix, energies: RealMatrix) -> None:
    """Update each bin's SVD in place. ``spectra`` has a row for each bin of each frame."""
    for index in range(len(energies)):
        take_up(state, bases, index * len(state.basis), energies[index])
        for t in range(FRAMES_PER_LOOK):
            learn(state, spectra[t * len(energies) + index])
        put_down(state, bases, index * len(state.basis), energies[index])


class Bins:
    """An incremental SVD of rank k for each of some bins of half-overlapping Hann frames.

    The bins take turns in one state: building one for each would outlast a short recording.
    """

    def __init__(self, n_channels: int, k: int, frame: int, band: slice) -> None:
        self._band, n_bins, hop = band, band.stop - band.start, frame // 2
        self.period, self.delay = FRAMES_PER_LOOK * hop, hop
        self._windower = Windower(frame, hop)
        self._taper = (np.hanning(frame + 1)[:-1] / frame).astype(np.float32)
        self._pending = np.empty((0, n_bins, n_channels), _DTYPE)
        self._state = Isvd(_DTYPE, n=n_channels, k=k, one_minus_beta=1 - MEMORY)
        start = frames.random((k, n_channels), _DTYPE, random_state=0)
        self._bases = np.tile(start.astype(_DTYPE), (n_bins, 1, 1))
        self._energies = np.zeros((n_bins, k + 1), np.float32)

    def push(self, readings: np.ndarray) -> Looks:
        """Take float32 readings (rows, n), and give a look for each ``period`` rows completed."""
        n_bins, k, n = self._bases.shape
        pieces = self._windower.push(readings).reshape(-1, n, len(self._taper))
        pieces -= pieces[..., :1].copy()  # or a constant's rounding errors would have a direction
        pieces *= self._taper
        spectra = np.concatenate([self._pending, fft.rfft(pieces)[..., self._band].mT])
        count = len(spectra) // FRAMES_PER_LOOK
        due = np.ascontiguousarray(spectra[: count * FRAMES_PER_LOOK])
        self._pending = spectra[len(due) :].copy()

        due = due.reshape(count, FRAMES_PER_LOOK, n_bins, n)
        parts = due.view(np.float32)
        looks = Looks(
            np.empty((n_bins, count, k, n), _DTYPE),
            np.empty((n_bins, count, k + 1), np.float32),
            np.einsum("mtfi,mtfi->fm", parts, parts),
        )
        step, rows = compiled(learn_bins, Isvd, _DTYPE), self._bases.reshape(-1, n)
        for look, block in enumerate(due):
            step(self._state.address, block.reshape(-1, n), rows, self._energies)
            looks.bases[:, look], looks.energies[:, look] = self._bases, self._energies
        return looks
