"""Metrics: linear maps F under which the posterior looks like a standard normal.

F Fᵀ is the inverse mass matrix. Products put the vector on the left where they can, which needs
no sums across the lanes of a vector register.
"""

from abc import ABC, abstractmethod

from jax import Array

from quincunx.records import record


class Metric(ABC):
    @abstractmethod
    def velocity(self, momentum: Array) -> Array:
        """F times a whitened momentum."""

    @abstractmethod
    def whiten(self, gradient: Array) -> Array:
        """Fᵀ times a gradient."""


@record
class Diagonal(Metric):
    scale: Array

    def velocity(self, momentum: Array) -> Array:
        return self.scale * momentum

    def whiten(self, gradient: Array) -> Array:
        return self.scale * gradient


@record
class Dense(Metric):
    factor: Array
    transpose: Array

    def velocity(self, momentum: Array) -> Array:
        return momentum @ self.transpose

    def whiten(self, gradient: Array) -> Array:
        return gradient @ self.factor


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

    def _stretched(self, vector: Array) -> Array:
        return vector + (self.stretch * (self.directions @ vector)) @ self.directions
