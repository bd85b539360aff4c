"""The Normal distribution and its relatives."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import nonnegative, positive, real
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import from_smaller_tail
from quincunx.probability.families.terms import (
    LOG_TWO,
    exp_or_infinity,
    float_type,
    log_or_minus_infinity,
    moments_from_logs,
    positive_exp,
    standardise,
)
from quincunx.records import record
from quincunx.special import log_ndtr, ndtri_exp
from quincunx.special.elementary import LOG_SQRT_TWO_PI
from quincunx.special.skew_normal import log_skew_normal_tails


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
        return _normal_tails(standardise(value - self.loc, self.scale))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return self.loc + self.scale * _normal_quantile(log_cdf, log_sf)


@record
class HalfNormal(Distribution):
    """The absolute value of `Normal(0, scale)`."""

    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return _normal_log_density(value, self.scale, LOG_TWO - LOG_SQRT_TWO_PI)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.scale * jnp.abs(jax.random.normal(key, batch_shape, float_type(self)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.scale * math.sqrt(2.0 / math.pi), self.scale**2 * (1.0 - 2.0 / math.pi)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        z = standardise(value, self.scale)
        log_cdf = log_or_minus_infinity(lax.erf(z * math.sqrt(0.5)))
        return from_smaller_tail(log_cdf, LOG_TWO + log_ndtr(-z))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        is_lower = log_cdf < log_sf
        near = math.sqrt(2.0) * lax.erf_inv(jnp.exp(jnp.where(is_lower, log_cdf, -1.0)))
        return self.scale * jnp.where(is_lower, near, -ndtri_exp(log_sf - LOG_TWO))


@record
class LogNormal(Distribution):
    """The exponential of `Normal(loc, scale)`."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = positive

    def _log_density(self, value: Array) -> Numeric:
        return self._log_density_from_unconstrained(jnp.log(value))

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        return _normal_log_density(x - self.loc, self.scale, -LOG_SQRT_TWO_PI) - x

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        noise = jax.random.normal(key, batch_shape, float_type(self))
        return positive_exp(self.loc + self.scale * noise)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return moments_from_logs(self.loc + 0.5 * self.scale**2, self.scale**2)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return _normal_tails(standardise(jnp.log(value) - self.loc, self.scale))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return exp_or_infinity(self.loc + self.scale * _normal_quantile(log_cdf, log_sf))


@record
class SkewNormal(Distribution):
    """The density 2 phi(z) Phi(skewness z) / scale, where z is (value - loc) / scale.

    `skewness` is Azzalini's shape parameter, and not the third standardised moment.
    """

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    skewness: Numeric = parameter(real, default=0.0)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        residual = value - self.loc
        symmetric = _normal_log_density(residual, self.scale, LOG_TWO - LOG_SQRT_TWO_PI)
        # An infinite skewness must spoil the density, and zero times an infinite value must not.
        skewness = jnp.where(jnp.isfinite(self.skewness), self.skewness, math.nan)
        finite = jnp.where(jnp.isinf(value), 0.0, residual)
        return symmetric + log_ndtr(finite * standardise(skewness, self.scale))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        first, second = jax.random.normal(key, (2, *batch_shape), float_type(self))
        noise = standardise(self.skewness * jnp.abs(first) + second, jnp.hypot(1.0, self.skewness))
        return self.loc + self.scale * noise

    def _moments(self) -> tuple[Numeric, Numeric]:
        shift = math.sqrt(2.0 / math.pi) * self.skewness / jnp.hypot(1.0, self.skewness)
        return self.loc + self.scale * shift, self.scale**2 * (1.0 - shift**2)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return log_skew_normal_tails(standardise(value - self.loc, self.scale), self.skewness)


def _normal_log_density(residual: Numeric, scale: Numeric, constant: float) -> Numeric:
    return -0.5 * jnp.square(standardise(residual, scale)) + (constant - jnp.log(scale))


def _normal_tails(z: Array) -> tuple[Array, Array]:
    return log_ndtr(z), log_ndtr(-z)


def _normal_quantile(log_cdf: Array, log_sf: Array) -> Array:
    is_lower = log_cdf < log_sf
    z = ndtri_exp(jnp.where(is_lower, log_cdf, log_sf))
    return jnp.where(is_lower, z, -z)
