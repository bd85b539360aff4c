"""Distributions of waiting times and sizes."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint, GreaterThan, nonnegative, positive
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import (
    both_tails,
    from_smaller_tail,
    hazard_level,
    hazard_tails,
)
from quincunx.probability.families.terms import (
    exp_or_infinity,
    float_type,
    log_gamma_curvature,
    log_ratio,
    moments_from_logs,
    positive_exp,
    scaled,
    standardise,
    strictly_between,
    with_limit,
)
from quincunx.probability.noise import fresh_noise
from quincunx.records import record
from quincunx.special import log_gamma_ratio


@record
class Exponential(Distribution):
    """The mean is `1 / rate`."""

    rate: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return jnp.log(self.rate) - self.rate * value

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return standardise(fresh_noise(key, batch_shape).exponential(float_type(self)), self.rate)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return 1.0 / self.rate, 1.0 / self.rate**2

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return both_tails(False, -self.rate * value)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return standardise(-from_smaller_tail(log_cdf, log_sf)[1], self.rate)


@record
class Weibull(Distribution):
    """The probability of more than x is exp(-(x / scale)^concentration)."""

    scale: Numeric = parameter(positive)
    concentration: Numeric = parameter(positive)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        at_zero = value == 0.0
        elsewhere = self._log_density_from_unconstrained(jnp.log(jnp.where(at_zero, 1.0, value)))
        limit = with_limit(self.concentration - 1.0, jnp.zeros_like(self.scale), True)
        return jnp.where(at_zero, limit - jnp.log(self.scale), elsewhere)

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        log_hazard = self.concentration * (x - jnp.log(self.scale))
        return (jnp.log(self.concentration) - x) + (log_hazard - exp_or_infinity(log_hazard))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        hazard = fresh_noise(key, batch_shape).exponential(float_type(self))
        return positive_exp(self._log_value(jnp.log(hazard)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        power = 1.0 / self.concentration.astype(float_type(self))
        log_mean = jnp.log(self.scale) + log_gamma_ratio(1.0, power)
        return moments_from_logs(log_mean, log_gamma_curvature(1.0, power))

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return hazard_tails(self.concentration * log_ratio(value, self.scale))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return exp_or_infinity(self._log_value(hazard_level(log_cdf, log_sf)))

    def _log_value(self, log_hazard: Array) -> Numeric:
        return jnp.log(self.scale) + standardise(log_hazard, self.concentration)


@record
class Pareto(Distribution):
    """From `scale` upwards, the probability of more than x is (scale / x)^alpha."""

    scale: Numeric = parameter(positive)
    alpha: Numeric = parameter(positive)

    @property
    def support(self) -> Constraint:
        return GreaterThan(self.scale, closed=True)

    def _log_density(self, value: Array) -> Numeric:
        return (jnp.log(self.alpha) - jnp.log(value)) - self.alpha * log_ratio(value, self.scale)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        hazard = fresh_noise(key, batch_shape).exponential(float_type(self))
        # Neither the growth nor the draw may overflow.
        ceiling = math.log(0.5 * np.finfo(hazard.dtype).max) - jnp.maximum(jnp.log(self.scale), 0)
        growth = jnp.exp(jnp.minimum(standardise(hazard, self.alpha), ceiling))
        return strictly_between(self.scale * growth, self.scale, math.inf)

    def _moments(self) -> tuple[Numeric, Numeric]:
        has_mean, has_variance = self.alpha > 1.0, self.alpha > 2.0
        excess = self.scale / jnp.where(has_mean, self.alpha - 1.0, 1.0)
        variance = excess**2 * (self.alpha / jnp.where(has_variance, self.alpha - 2.0, 1.0))
        mean = jnp.where(has_mean, self.scale + excess, math.inf)
        return mean, jnp.where(has_variance, variance, math.inf)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return both_tails(False, -self.alpha * log_ratio(value, self.scale))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        hazard = -from_smaller_tail(log_cdf, log_sf)[1]
        return scaled(self.scale, exp_or_infinity(standardise(hazard, self.alpha)))
