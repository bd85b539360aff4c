"""The normal distribution whose covariance is L-BFGS's estimate of the inverse Hessian.

Each BFGS update multiplies a square root of that by a matrix `I - step dual'` (Brodlie, Gourlay and
Greenstadt, 1973). So draws and densities take time linear in the dimension, and no factorisation.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.optimize.lbfgs import Search, held_pairs, newton_step, row, stored_pair, with_row
from quincunx.optimize.target import Vector
from quincunx.variational.proposal import normal_log_density


class Factors(NamedTuple):
    """A draw is `mean` plus noise that is scaled, and then multiplied by `count` such matrices."""

    mean: Any
    scales: Any
    steps: Any
    duals: Any
    count: Any
    log_determinant: Any  # Of the square root.


def factors_of(search: Search, dim: Array) -> Factors:
    """At the mode that the search now predicts, unless it has failed to get any nearer to that."""

    def add(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, duals, log_determinant = carry
        step, change = stored_pair(search, number)

        def update(earlier: Array, product: Array) -> Array:
            added = stored_pair(search, earlier)[1]
            removed = added - row(duals, earlier)
            return product + added * jnp.sum(added * step) - removed * jnp.sum(removed * step)

        hessian_times_step = lax.fori_loop(0, number, update, step / search.diagonal)
        determinant = jnp.sqrt(jnp.sum(step * hessian_times_step))
        dual = change - hessian_times_step / determinant
        log_determinant += jnp.log(determinant)
        return with_row(steps, number, step), with_row(duals, number, dual), log_determinant

    scales = jnp.where(jnp.arange(len(search.diagonal)) < dim, jnp.sqrt(search.diagonal), 1.0)
    count, blank = held_pairs(search), jnp.zeros_like(search.steps)
    first = blank, blank, jnp.log(scales).sum()
    steps, duals, log_determinant = lax.fori_loop(0, count, add, first)
    mean = search.point.position + jnp.where(search.failures > 0, 0.0, newton_step(search))
    return Factors(mean, scales, steps, duals, count, log_determinant)


def place(factors: Factors, noise: Array) -> Array:
    """The draws for rows of standard normal noise."""

    def multiply(number: Array, offsets: Array) -> Array:
        weights = jnp.sum(offsets * row(factors.duals, number), axis=1, keepdims=True)
        return offsets - weights * row(factors.steps, number)

    points: Array = factors.mean + lax.fori_loop(0, factors.count, multiply, noise * factors.scales)
    return points


class LowRankNormal:
    """The same distribution in NumPy, with its factors multiplied out, for many draws at once."""

    def __init__(self, factors: Factors, dim: int) -> None:
        self._mean, self._scales = factors.mean[:dim], factors.scales[:dim]
        self._log_determinant = float(factors.log_determinant)
        # In units of the scales, the square root is I + duals' forward, and its inverse is alike.
        steps = factors.steps[: factors.count, :dim] / self._scales
        self._duals = factors.duals[: factors.count, :dim] * self._scales
        products, identity = self._duals @ steps.T, np.eye(len(steps))
        self._forward = -np.linalg.solve(identity + np.tril(products, -1).T, steps)
        self._backward = np.linalg.solve(identity - np.triu(products).T, steps)

    def place(self, noise: Vector) -> Vector:
        return np.asarray(self._mean + self._scales * self._times(self._forward, noise))

    def log_density(self, points: Vector) -> Vector:
        noise = self._times(self._backward, (points - self._mean) / self._scales)
        return normal_log_density(noise, self._log_determinant)

    def _times(self, rows: Vector, vectors: Vector) -> Vector:
        return np.asarray(vectors + (vectors @ self._duals.T) @ rows)
