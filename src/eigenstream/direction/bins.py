"""A subspace for each frequency bin of a real signal."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.driver import learn
from eigenstream.kernels.language import Matrix, RealMatrix, kernel
from eigenstream.kernels.passes import multiply
from eigenstream.kernels.rules.isvd import Isvd
from eigenstream.kernels.stack import Stack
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
def learn_bins(states: list[Isvd], spectra: Matrix, bases: Matrix, energies: RealMatrix) -> None:
    """Update each bin's SVD, and write it out. ``spectra`` has a row for each bin of each frame."""
    for index in range(len(energies)):
        state = states[index]
        for t in range(FRAMES_PER_LOOK):
            learn(state, spectra[t * len(energies) + index])
        k = len(state.basis)
        for j in range(k):
            multiply(state.basis, state.rotation[j], state.residual)
            for i in range(len(state.sample)):
                bases[index * k + j][i] = state.residual[i]
            energies[index][j] = state.energies[j]
        energies[index][k] = state.discarded.value / (len(state.sample) - k)


class Bins:
    """An incremental SVD of rank k for each of some bins of half-overlapping Hann frames."""

    def __init__(self, n_channels: int, k: int, frame: int, band: slice) -> None:
        self._band, n_bins, hop = band, band.stop - band.start, frame // 2
        self.period, self.delay = FRAMES_PER_LOOK * hop, hop
        self._windower = Windower(frame, hop)
        self._taper = (np.hanning(frame + 1)[:-1] / frame).astype(np.float32)
        self._pending = np.empty((0, n_bins, n_channels), _DTYPE)
        state = Isvd(_DTYPE, n=n_channels, k=k, is_factored=True, one_minus_beta=1 - MEMORY)
        state.basis = frames.random((k, n_channels), _DTYPE, random_state=0)
        state.rotation = np.eye(k)
        self._states = Stack(state)
        self._states.grow(n_bins)

    def push(self, readings: np.ndarray) -> Looks:
        """Take float32 readings (rows, n), and give a look for each ``period`` rows completed."""
        n_bins, (k, n) = self._states.size, self._states.original.basis.shape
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
        step = compiled(learn_bins, self._states.original.compiled_class(), _DTYPE)
        bases, energies = np.empty((n_bins, k, n), _DTYPE), np.empty((n_bins, k + 1), np.float32)
        for look, block in enumerate(due):
            step(self._states.address, block.reshape(-1, n), bases.reshape(-1, n), energies)
            looks.bases[:, look], looks.energies[:, look] = bases, energies
        return looks
