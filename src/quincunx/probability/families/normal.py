"""The Normal distribution and its relatives."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    nonnegative,
    positive,
    real,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import (
    LOG_SQRT_TWO_PI,
    float_type,
    standardise,
)
from quincunx.records import record
from quincunx.special import log_ndtr


@record
class Normal(Distribution):
    """`scale` is the standard deviation."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        return _normal_log_density(value - self.loc, self.scale, -LOG_SQRT_TWO_PI)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.loc + self.scale * jax.random.normal(key, batch_shape, float_type(self))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.loc, self.scale**2

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        z = (value - self.loc) / self.scale
        return log_ndtr(z), log_ndtr(-z)


@record
class HalfNormal(Distribution):
    """The absolute value of `Normal(0, scale)`."""

    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return _normal_log_density(value, self.scale, math.log(2.0) - LOG_SQRT_TWO_PI)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.scale * jnp.abs(jax.random.normal(key, batch_shape, float_type(self)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.scale * math.sqrt(2.0 / math.pi), self.scale**2 * (1.0 - 2.0 / math.pi)


@record
class LogNormal(Distribution):
    """The exponential of `Normal(loc, scale)`."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = positive

    def _log_density(self, value: Array) -> Numeric:
        log_value = jnp.log(value)
        return _normal_log_density(log_value - self.loc, self.scale, -LOG_SQRT_TWO_PI) - log_value

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        noise = jax.random.normal(key, batch_shape, float_type(self))
        return jnp.exp(self.loc + self.scale * noise)

    def _moments(self) -> tuple[Numeric, Numeric]:
        mean = jnp.exp(self.loc + 0.5 * self.scale**2)
        return mean, mean**2 * jnp.expm1(self.scale**2)


def _normal_log_density(residual: Numeric, scale: Numeric, constant: float) -> Numeric:
    return -0.5 * jnp.square(standardise(residual, scale)) + (constant - jnp.log(scale))
