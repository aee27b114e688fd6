"""Components and variances from the scatter matrix's product with a basis (Nyström's method)."""

import math

import numpy as np

from eigenstream.network.node import Array, adjoint


class Sketch:
    """The scatter matrix times a fixed basis, for samples divided by a fixed ``scale``."""

    def __init__(self, basis: Array, scale: Array) -> None:
        self.columns = adjoint(basis / scale)
        self.unscaled = np.zeros_like(basis)

    def message(self, block: Array) -> Array:
        return block @ self.columns

    def learn(self, block: Array, total: Array, retention: float) -> None:
        self.unscaled *= retention
        self.unscaled += adjoint(total) @ block


def eigenpairs(basis: Array, sketch: Array) -> tuple[Array, Array]:
    """Eigenvectors (rows) and eigenvalues of a scatter matrix C, from ``sketch`` = basis·C.

    The shift keeps the factorisation safe when C has a rank below k.
    """
    size = np.abs(sketch).max()
    shift = 1e-15 * basis.shape[1] * math.sqrt(len(basis))
    shifted = sketch / (size or 1) + shift * basis
    factor = np.linalg.cholesky(shifted @ adjoint(basis))
    _, values, rows = np.linalg.svd(np.linalg.inv(factor) @ shifted, full_matrices=False)
    # The signs that SVD gives can flip from one call to the next; these move only with the rows.
    overlaps = rows @ np.arange(1, rows.shape[1] + 1) ** -0.5
    rows *= np.sign(np.where(overlaps == 0, 1, overlaps)).conj()[:, None]
    return rows, size * np.maximum(values**2 - shift, 0)
