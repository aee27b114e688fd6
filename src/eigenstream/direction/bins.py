"""A subspace for each frequency bin of a real signal."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from eigenstream.kernels.compiling import compiled
from eigenstream.kernels.driver import learn
from eigenstream.kernels.language import Matrix, RealMatrix, kernel
from eigenstream.kernels.passes import multiply
from eigenstream.kernels.rules.isvd import Isvd
from eigenstream.trackers.isvd import ISVD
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
def learn_and_look(state: Isvd, frames: Matrix, bases: Matrix, energies: RealMatrix) -> None:
    """Learn the frames, and after each few write out the singular vectors and their energies."""
    k = len(state.basis)
    n = len(state.sample)
    for look in range(len(energies)):
        for t in range(FRAMES_PER_LOOK):
            learn(state, frames[look * FRAMES_PER_LOOK + t])
        for j in range(k):
            multiply(state.basis, state.rotation[j], state.residual)
            for i in range(n):
                bases[look * k + j][i] = state.residual[i]
            energies[look][j] = state.energies[j]
        energies[look][k] = state.discarded.value / (n - k)


class Bins:
    """An incremental SVD of rank k for each of some bins of half-overlapping Hann frames."""

    def __init__(self, n_channels: int, k: int, frame: int, band: slice) -> None:
        self._shape, self._band = (k, n_channels), band
        hop = frame // 2
        self.period = FRAMES_PER_LOOK * hop
        self.delay = hop
        self._windower = Windower(frame, hop)
        self._taper = (np.hanning(frame + 1)[:-1] / frame).astype(np.float32)
        self._pending = np.empty((band.stop - band.start, 0, n_channels), _DTYPE)
        tracker = ISVD(k, forgetting_factor=MEMORY, center=False, random_state=0)
        first = tracker._new_state(n_channels, _DTYPE)
        settings = first.settings | {"tracks_variances": False}
        self._states = [Isvd(_DTYPE, **settings) for _ in self._pending]
        for state in self._states:
            state.basis, state.rotation = first.basis, first.rotation

    def push(self, readings: np.ndarray) -> Looks:
        """Take float32 readings (rows, n), and give a look for each ``period`` rows completed."""
        k, n = self._shape
        frames = self._windower.push(readings).reshape(-1, n, len(self._taper))
        frames -= frames[..., :1].copy()  # or a constant's rounding errors would have a direction
        frames *= self._taper
        latest = fft.rfft(frames)[..., self._band].transpose(2, 0, 1)
        spectra = np.empty((len(latest), self._pending.shape[1] + len(frames), n), _DTYPE)
        np.concatenate([self._pending, latest], axis=1, out=spectra)
        count = spectra.shape[1] // FRAMES_PER_LOOK
        self._pending = spectra[:, count * FRAMES_PER_LOOK :].copy()

        bases = np.empty((len(spectra), count * k, n), _DTYPE)
        energies = np.empty((len(spectra), count, k + 1), np.float32)
        if count:
            step = compiled(learn_and_look, Isvd, _DTYPE)
            for state, *arrays in zip(self._states, spectra, bases, energies, strict=True):
                step(state.address, *arrays)
        learnt = spectra[:, : count * FRAMES_PER_LOOK]
        learnt = learnt.reshape(len(spectra), count, FRAMES_PER_LOOK * n).view(np.float32)
        fresh = np.einsum("fmi,fmi->fm", learnt, learnt)
        return Looks(bases.reshape(len(spectra), count, k, n), energies, fresh)
