"""The Gamma distribution and its relatives."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    positive,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import (
    float_type,
)
from quincunx.records import record


@record
class Gamma(Distribution):
    """The mean is `concentration / rate`."""

    concentration: Numeric = parameter(positive)
    rate: Numeric = parameter(positive, default=1.0)
    support = positive

    def _log_density(self, value: Array) -> Numeric:
        constant = self.concentration * jnp.log(self.rate) - gammaln(self.concentration)
        return constant + (self.concentration - 1.0) * jnp.log(value) - self.rate * value

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        unit = jax.random.gamma(key, self.concentration, batch_shape, float_type(self))
        return _positive_and_finite(unit / self.rate)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.concentration / self.rate, self.concentration / self.rate**2


@record
class InverseGamma(Distribution):
    """The reciprocal of `Gamma(concentration, rate)`, so `rate` acts as a scale."""

    concentration: Numeric = parameter(positive)
    rate: Numeric = parameter(positive, default=1.0)
    support = positive

    def _log_density(self, value: Array) -> Numeric:
        constant = self.concentration * jnp.log(self.rate) - gammaln(self.concentration)
        return constant - (self.concentration + 1.0) * jnp.log(value) - self.rate * (1.0 / value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        unit = jax.random.gamma(key, self.concentration, batch_shape, float_type(self))
        return _positive_and_finite(self.rate / unit)

    def _moments(self) -> tuple[Numeric, Numeric]:
        has_mean, has_variance = self.concentration > 1.0, self.concentration > 2.0
        mean = self.rate / jnp.where(has_mean, self.concentration - 1.0, 1.0)
        variance = mean**2 / jnp.where(has_variance, self.concentration - 2.0, 1.0)
        return jnp.where(has_mean, mean, math.inf), jnp.where(has_variance, variance, math.inf)


def _positive_and_finite(draws: Array) -> Array:
    """Small concentrations underflow to zero, which is outside the support."""
    limits = np.finfo(draws.dtype)
    return jnp.clip(draws, limits.tiny, limits.max)
