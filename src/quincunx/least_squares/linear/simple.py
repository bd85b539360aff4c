"""The normal equations through SciPy."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from quincunx.least_squares.linear.structure import Structure


class Simple:
    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self.method = "dense QR" if structure.dim <= 100 else "sparse Cholesky"

    def linearise(self, jacobians: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> None:
        dim, parts = self._structure.dim, []
        for pattern, jacobian in zip(self._structure.patterns, jacobians):
            columns = np.repeat(self._structure.columns(pattern), pattern.rows, axis=0)
            rows = np.repeat(np.arange(len(columns)), columns.shape[1])
            entries = (jacobian.ravel(), (rows, columns.ravel()))
            parts.append(sparse.csr_array(entries, shape=(len(columns), dim + 1))[:, :dim])
        self._jacobian = sparse.vstack(parts).tocsr()
        self._residual = np.concatenate([r.ravel() for r in residuals])
        self._normal = self._jacobian.T @ self._jacobian
        self.gradient = self._jacobian.T @ self._residual
        self.curvature = self._normal.diagonal()

    def step(self, damping: np.ndarray) -> np.ndarray | None:
        free, step = np.flatnonzero(np.isfinite(damping)), np.zeros(len(damping))
        try:
            if self.method == "dense QR":
                stacked = np.vstack([self._jacobian.toarray(), np.diag(np.sqrt(damping))])
                q, r = np.linalg.qr(stacked[:, free])
                step[free] = -np.linalg.solve(r, q[: len(self._residual)].T @ self._residual)
            else:
                matrix = (self._normal[free][:, free] + sparse.diags_array(damping[free])).tocsc()
                step[free] = -splu(matrix, "MMD_AT_PLUS_A", 0.0).solve(self.gradient[free])
        except (RuntimeError, np.linalg.LinAlgError):
            return None
        return step if np.isfinite(step).all() else None

    def undetermined(self) -> np.ndarray:
        scale = np.sqrt(np.where(self.curvature > 0, self.curvature, 1.0))
        values, vectors = np.linalg.eigh(self._normal.toarray() / np.outer(scale, scale))
        return np.flatnonzero((vectors[:, values < 1e-14] ** 2).sum(axis=1) > 1e-12)

    def inverse(self, parameters: np.ndarray) -> np.ndarray:
        units = np.zeros((len(self.gradient), len(parameters)))
        units[parameters, np.arange(len(parameters))] = 1
        return np.asarray(splu(self._normal.tocsc()).solve(units)[parameters])
