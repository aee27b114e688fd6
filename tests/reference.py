"""The textbook recursions, as lean NumPy loops: references for tests, rivals for benchmarks.

Each takes the n×k start U and the samples as rows, and returns the last U.
"""

import numpy as np
from numpy.linalg import norm


def omega(matrix):
    """The Q of a QR factorisation whose R has a positive diagonal."""
    q, r = np.linalg.qr(matrix)
    return q * np.sign(r.diagonal())


def oja(U, X, learning_rate, decay=0.0, subspace="principal"):
    rate = -learning_rate if subspace == "minor" else learning_rate
    for t, x in enumerate(X, 1):
        U = omega(U + np.outer(x, rate / t**decay * (x.conj() @ U)))
    return U


def krasulina(U, X, learning_rate, decay=0.0, subspace="principal"):
    rate = -learning_rate if subspace == "minor" else learning_rate
    for t, x in enumerate(X, 1):
        y = U.conj().T @ x
        U = omega(U + np.outer(x - U @ y, rate / t**decay * y.conj()))
    return U


def grouse(U, X, alpha):
    U = U.copy()
    for x in X:
        y = U.conj().T @ x
        p = U @ y
        r = x - p
        p_norm, r_norm = norm(p), norm(r)
        angle = np.arctan((1 - alpha) * r_norm / p_norm)
        direction = (np.cos(angle) - 1) / p_norm * p + np.sin(angle) / r_norm * r
        U += np.outer(direction, y.conj() / norm(y))
    return U


def hfrans(U, X, learning_rate):
    U = U.copy()
    for x in X:
        y = U.conj().T @ x
        x2, y2 = np.vdot(x, x).real, np.vdot(y, y).real
        tau = ((1 - learning_rate * (2 - learning_rate) * y2 / x2) ** -0.5 - 1) / y2
        u = (1 + tau * y2) * x - tau * x2 / learning_rate * (U @ y)
        u /= norm(u)
        U -= np.outer(2 * u, u.conj() @ U)
    return U


def nearest_orthonormal(matrix):
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def frans(U, X, learning_rate):
    for x in X:
        U = nearest_orthonormal(U - np.outer(x, learning_rate / norm(x) ** 2 * (x.conj() @ U)))
    return U


def ooja(U, X, learning_rate, is_normalised=False):
    for x in X:
        y = U.conj().T @ x
        r = x - U @ y
        rate = learning_rate / norm(r) ** 2 if is_normalised else learning_rate
        U = nearest_orthonormal(U - np.outer(r, rate * y.conj()))
    return U


def nooja(U, X, learning_rate):
    return ooja(U, X, learning_rate, is_normalised=True)


def blockpower(U, X, block_size, growth):
    total, count = 0, 0
    for x in X:
        total, count = total + np.outer(x, x.conj() @ U), count + 1
        if count >= block_size:
            U, total, count, block_size = omega(total), 0, 0, block_size * growth
    return U


def isvd(U, X, forgetting_factor=1.0, pimc=False):
    k = U.shape[1]
    singular, scatter = np.zeros(k), 1.0
    core = np.zeros((k + 1, k + 1), U.dtype)
    for x in X:
        y = U.conj().T @ x
        r = x - U @ y
        r_norm = norm(r)
        weight = forgetting_factor**0.5
        if pimc:
            scatter = forgetting_factor * scatter + np.vdot(x, x).real
            weight = scatter**0.5 / (norm(singular) or 1)
        np.fill_diagonal(core[:k], weight * singular)
        core[:k, k], core[k, k] = y, r_norm
        left, singular, _ = np.linalg.svd(core)
        singular = singular[:k]
        U = np.column_stack([U, r / r_norm]) @ left[:, :k]
    return U


def past(U, X, delta, forgetting_factor=1.0):
    U = U.copy()
    P = delta * np.eye(U.shape[1], dtype=U.dtype)
    for x in X:
        y = U.conj().T @ x
        h = P @ y
        g = h / (forgetting_factor + np.vdot(y, h))
        P -= np.outer(g, h.conj())
        P = (P + P.conj().T) * (0.5 / forgetting_factor)
        U += np.outer(x - U @ y, g.conj())
    return U


def nic(U, X, delta, eta, forgetting_factor=1.0):
    V = np.zeros_like(U)
    P = delta * np.eye(U.shape[1], dtype=U.dtype)
    for x in X:
        y = U.conj().T @ x
        h = P @ y
        g = h / (forgetting_factor + np.vdot(y, h))
        P -= np.outer(g, h.conj())
        P = (P + P.conj().T) * (0.5 / forgetting_factor)
        V += np.outer(x - V @ y, g.conj())
        U = (1 - eta) * U + eta * V
    return U


def ivpast(U, X, delta, lag=1, forgetting_factor=1.0):
    U = U.copy()
    P = delta * np.eye(U.shape[1], dtype=U.dtype)
    for t, x in enumerate(X):
        y = U.conj().T @ x
        z = U.conj().T @ X[t - lag] if t >= lag else 0 * y
        K = z.conj() @ P / (forgetting_factor + z.conj() @ P @ y)
        P = (P - np.outer(P @ y, K)) / forgetting_factor
        U += np.outer(x - U @ y, K)
    return U


def opast(U, X, delta, forgetting_factor=1.0):
    U = U.copy()
    P = delta * np.eye(U.shape[1], dtype=U.dtype)
    for x in X:
        y = U.conj().T @ x
        q = P @ y / forgetting_factor
        a = 1 / (1 + np.vdot(y, q).real)
        e = a * (x - U @ y)
        P = P / forgetting_factor - np.outer(a * q, q.conj())
        P = (P + P.conj().T) * 0.5
        q2 = np.vdot(q, q).real
        tau = ((1 + np.vdot(e, e).real * q2) ** -0.5 - 1) / q2
        U += np.outer(tau * (U @ q) + (1 + tau * q2) * e, q.conj())
    return U


def fapi(U, X, delta, forgetting_factor=1.0):
    U = U.copy()
    P = delta * np.eye(U.shape[1], dtype=U.dtype)
    for x in X:
        y = U.conj().T @ x
        h = P @ y
        g = h / (forgetting_factor + np.vdot(y, h))
        outside, g2 = np.vdot(x, x).real - np.vdot(y, y).real, np.vdot(g, g).real
        tau = outside / (1 + outside * g2 + (1 + outside * g2) ** 0.5)
        eta = 1 - tau * g2
        y = eta * y + tau * g
        h = P.conj().T @ y
        e = tau / eta * (P @ g - np.vdot(h, g) * g)
        P = (P - np.outer(g, h.conj()) + np.outer(e, g.conj())) / forgetting_factor
        U += np.outer(eta * x - U @ y, g.conj())
    return U


def pastd(U, X, forgetting_factor=1.0):
    rows, energies, scatter = U.T.copy(), [0.0] * U.shape[1], 0.0
    for x in X:
        # From energies of exactly 0, later rows would divide rounding error by rounding error.
        scatter = forgetting_factor * scatter + np.vdot(x, x).real
        for j, u in enumerate(rows):
            a = np.vdot(u, x)
            past = max(forgetting_factor * energies[j], 2.0**-52 * scatter)
            energies[j] = past + abs(a) ** 2
            error = x - a * u
            u += error * (a.conjugate() / energies[j])
            x = error * (past / energies[j])  # x − a·u, without the cancellation
    return rows.T


def petrels(U, X, delta, forgetting_factor=1.0):
    U = U.copy()
    P = delta * np.tile(np.eye(U.shape[1], dtype=U.dtype), (len(U), 1, 1))
    for x in X:
        w = np.linalg.solve(U.conj().T @ U, U.conj().T @ x)
        P = P / forgetting_factor
        h = P @ w
        g = h / (1 + h @ w.conj())[:, None]
        P = P - g[:, :, None] * h.conj()[:, None, :]
        P = (P + P.conj().transpose(0, 2, 1)) * 0.5
        U += (x - U @ w)[:, None] * g.conj()
    return U


#: Each method's recursion, and its parameters in the paper (or the like).
PAPER = {
    "oja": (oja, {"learning_rate": 1.0}),
    "krasulina": (krasulina, {"learning_rate": 0.1}),
    "grouse": (grouse, {"alpha": 0.2}),
    "hfrans": (hfrans, {"learning_rate": 1.0}),
    "frans": (frans, {"learning_rate": 1.0}),
    "ooja": (ooja, {"learning_rate": 0.1}),
    "nooja": (nooja, {"learning_rate": 0.5}),
    "blockpower": (blockpower, {"block_size": 40, "growth": 1.25}),
    "nic": (nic, {"delta": 1.0, "eta": 0.3, "forgetting_factor": 0.99}),
    "ivpast": (ivpast, {"delta": 1.0, "forgetting_factor": 0.99}),
    "isvd": (isvd, {"forgetting_factor": 0.81}),
    "past": (past, {"delta": 1.0, "forgetting_factor": 0.99}),
    "opast": (opast, {"delta": 1.0, "forgetting_factor": 0.99}),
    "fapi": (fapi, {"delta": 1.0, "forgetting_factor": 0.99}),
    "pastd": (pastd, {"forgetting_factor": 0.99}),
    "petrels": (petrels, {"delta": 1.0, "forgetting_factor": 0.99}),
}
