"""Metrics: linear maps F under which the posterior looks like a standard normal.

F Fᵀ is the inverse mass matrix. Products put the vector on the left where they can, which needs
no sums across the lanes of a vector register.
"""

from abc import ABC, abstractmethod

import numpy as np
from jax import Array

from quincunx.records import record


class Metric(ABC):
    @abstractmethod
    def velocity(self, momentum: Array) -> Array:
        """F times a whitened momentum."""

    @abstractmethod
    def whiten(self, gradient: Array) -> Array:
        """Fᵀ times a gradient."""

    @abstractmethod
    def log_volume(self, dim: int) -> float:
        """The log determinant of F without its padding, in NumPy."""


@record
class Diagonal(Metric):
    scale: Array

    def velocity(self, momentum: Array) -> Array:
        return self.scale * momentum

    def whiten(self, gradient: Array) -> Array:
        return self.scale * gradient

    def log_volume(self, dim: int) -> float:
        return float(np.log(self.scale[:dim]).sum())


@record
class Dense(Metric):
    factor: Array
    transpose: Array

    def velocity(self, momentum: Array) -> Array:
        return momentum @ self.transpose

    def whiten(self, gradient: Array) -> Array:
        return gradient @ self.factor

    def log_volume(self, dim: int) -> float:
        return float(np.linalg.slogdet(self.factor[:dim, :dim]).logabsdet)


@record
class LowRank(Metric):
    """F = diag(scale) (I + directionsᵀ diag(stretch) directions), with orthonormal rows."""

    scale: Array
    directions: Array
    stretch: Array

    def velocity(self, momentum: Array) -> Array:
        return self.scale * self._stretched(momentum)

    def whiten(self, gradient: Array) -> Array:
        return self._stretched(self.scale * gradient)

    def log_volume(self, dim: int) -> float:
        return float(np.log(self.scale[:dim]).sum() + np.log1p(self.stretch).sum())

    def _stretched(self, vector: Array) -> Array:
        return vector + (self.stretch * (self.directions @ vector)) @ self.directions
