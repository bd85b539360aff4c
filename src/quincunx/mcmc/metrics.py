"""Metrics: linear maps F that make the posterior look like a standard normal.

F Fᵀ is the inverse mass matrix. Each is fitted to draws x and gradients g by solving
S Cov(g) S = Cov(x) for S = F Fᵀ (Seyboldt and others, arXiv 2603.18845). For a normal posterior
that is exact from any draws that span the space, even those of a chain that has not converged.
"""

from abc import ABC, abstractmethod

import jax.numpy as jnp
from jax import Array, lax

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
    transpose: Array  # Products with a vector on the left need no sums across lanes.

    def velocity(self, momentum: Array) -> Array:
        return momentum @ self.transpose

    def whiten(self, gradient: Array) -> Array:
        return gradient @ self.factor


def dense_factor(of_draws: Array, of_gradients: Array) -> Array:
    """F from two positive definite scatter matrices. Zeros between blocks are kept."""
    lower = lax.linalg.cholesky(of_draws, symmetrize_input=False)
    vectors, values = lax.linalg.eigh(lower.T @ of_gradients @ lower, symmetrize_input=False)
    return lower @ (vectors * lax.rsqrt(jnp.sqrt(values))) @ vectors.T
