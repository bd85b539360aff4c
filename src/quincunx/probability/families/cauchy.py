"""The Cauchy distribution: Student's t with one degree of freedom, where all has a closed form."""

import math

import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import nonnegative, positive, real
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import folded, folded_level, unfolded_tails
from quincunx.probability.families.terms import (
    exp_or_infinity,
    float_type,
    log1p_square,
    log_or_minus_infinity,
    scaled,
    standardise,
)
from quincunx.probability.noise import fresh_noise
from quincunx.records import record
from quincunx.special.elementary import one_minus_exp, reciprocal
from quincunx.special.elementwise import swapped_unless


@record
class Cauchy(Distribution):
    """The median is `loc`, and the quartiles are `scale` away from it."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        kernel = log1p_square(standardise(value - self.loc, self.scale))
        return (-math.log(math.pi) - jnp.log(self.scale)) - kernel

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        uniform = fresh_noise(key, batch_shape).uniform(float_type(self))
        return self.loc + self.scale * _tangent(math.pi * (uniform - 0.5))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return (jnp.full_like(self.scale, math.nan),) * 2

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        residual = value - self.loc
        return unfolded_tails(residual, _half_tails(folded(residual), self.scale)[1])

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        sign, log_outside = folded_level(log_cdf, log_sf)
        size = _half_quantile(one_minus_exp(log_outside), log_outside)
        return self.loc + scaled(self.scale, sign * size)


@record
class HalfCauchy(Distribution):
    """The absolute value of `Cauchy(0, scale)`."""

    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return self._log_peak - log1p_square(standardise(value, self.scale))

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        # No chain goes where the square overflows, and guarding against that slows small models.
        return self._log_peak - jnp.log1p(jnp.square(standardise(jnp.exp(x), self.scale)))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        uniform = fresh_noise(key, batch_shape).uniform(float_type(self))
        return self.scale * _tangent(0.5 * math.pi * uniform)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return (jnp.full_like(self.scale, math.inf),) * 2

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return _half_tails(value, self.scale)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return scaled(self.scale, _half_quantile(jnp.exp(log_cdf), log_sf))

    @property
    def _log_peak(self) -> Array:
        return math.log(2.0 / math.pi) - jnp.log(self.scale)


def _half_tails(distance: Array, scale: Array) -> tuple[Array, Array]:
    is_far = distance > scale
    tangent = standardise(jnp.where(is_far, scale, distance), jnp.where(is_far, distance, scale))
    mass = jnp.arctan(tangent) * (2.0 / math.pi)
    smaller, larger = log_or_minus_infinity(mass), jnp.log1p(-mass)
    return swapped_unless(is_far, larger, smaller)


def _half_quantile(inside: Array, log_outside: Array) -> Array:
    is_far, is_remote = inside > 0.5, log_outside < -20.0
    angle = 0.5 * math.pi * jnp.where(is_far, jnp.exp(log_outside), inside)
    tangent = _tangent(angle)
    far = reciprocal(jnp.where(is_far & ~is_remote, tangent, 1.0))
    # There the tangent is the angle, and the derivative of its reciprocal could overflow.
    remote = exp_or_infinity(math.log(2.0 / math.pi) - log_outside)
    return jnp.where(is_remote, remote, jnp.where(is_far, far, tangent))


def _tangent(angle: Array) -> Array:
    """Unlike `tan`, the sine and cosine compile to vector code. Rounding may pass a right angle."""
    return jnp.sin(angle) / jnp.abs(jnp.cos(angle))
