"""Distributions of proportions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import independent, positive, simplex, unit_interval
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import float_type, times_log, times_log_complement
from quincunx.records import record


@record
class Beta(Distribution):
    """The mean is `concentration1 / (concentration1 + concentration0)`."""

    concentration1: Numeric = parameter(positive)
    concentration0: Numeric = parameter(positive)
    support = unit_interval

    def _log_density(self, value: Array) -> Numeric:
        a, b = self.concentration1, self.concentration0
        constant = gammaln(a + b) - gammaln(a) - gammaln(b)
        return constant + times_log(a - 1.0, value) + times_log_complement(b - 1.0, value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        a, b = self.concentration1, self.concentration0
        return _strictly_inside(jax.random.beta(key, a, b, batch_shape, float_type(self)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        a, b = self.concentration1, self.concentration0
        total = a + b
        return a / total, a * b / (total**2 * (total + 1.0))


@record
class Dirichlet(Distribution):
    concentration: Numeric = parameter(independent(positive, 1))
    support = simplex

    @property
    def event_shape(self) -> Shape:
        return np.shape(self.concentration)[-1:]

    def _log_density(self, value: Array) -> Numeric:
        total = jnp.sum(self.concentration, axis=-1)
        constant = gammaln(total) - jnp.sum(gammaln(self.concentration), axis=-1)
        return constant + jnp.sum(times_log(self.concentration - 1.0, value), axis=-1)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        draws = jax.random.dirichlet(key, self.concentration, batch_shape, float_type(self))
        return _strictly_inside(draws)

    def _moments(self) -> tuple[Numeric, Numeric]:
        total = jnp.sum(self.concentration, axis=-1, keepdims=True)
        mean = self.concentration / total
        return mean, mean * (1.0 - mean) / (total + 1.0)


def _strictly_inside(draws: Array) -> Array:
    """Small concentrations round to 0 or 1, where the density is infinite."""
    limits = np.finfo(draws.dtype)
    return jnp.clip(draws, limits.tiny, 1.0 - limits.epsneg)
