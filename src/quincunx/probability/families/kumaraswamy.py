"""A distribution on the unit interval that resembles the Beta, but has a closed-form CDF."""

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import positive, unit_interval
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import cloglog, hazard_level, hazard_tails
from quincunx.probability.families.terms import (
    float_type,
    log_gamma_curvature,
    moments_from_logs,
    standardise,
    strictly_between,
    with_limit,
)
from quincunx.probability.noise import fresh_noise
from quincunx.records import record
from quincunx.special import log1mexp, log_gamma_ratio


@record
class Kumaraswamy(Distribution):
    """The probability of more than x is (1 - x^concentration1)^concentration0."""

    concentration1: Numeric = parameter(positive)
    concentration0: Numeric = parameter(positive)
    support = unit_interval

    def _log_density(self, value: Array) -> Numeric:
        at_zero, at_one = value == 0.0, value == 1.0
        at_an_end = at_zero | at_one
        log_value = jnp.log(jnp.where(at_an_end, 0.5, value))
        log_rest = log1mexp(self.concentration1 * log_value)
        return (
            self._log_constant
            + with_limit(self.concentration1 - 1.0, jnp.where(at_an_end, 0.0, log_value), at_zero)
            + with_limit(self.concentration0 - 1.0, jnp.where(at_an_end, 0.0, log_rest), at_one)
        )

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        a, b = self.concentration1, self.concentration0
        log_value, is_high = jax.nn.log_sigmoid(x), x > 0.0
        # Near one, log(value) is minus the hazard of 1 - value, and underflows long before its log.
        high = cloglog(jax.nn.log_sigmoid(-jnp.where(is_high, x, 0.0)))
        log_depth = jnp.where(is_high, high, jnp.log(-jnp.where(is_high, -1.0, log_value)))
        log_rest, _ = hazard_tails(jnp.log(a) + log_depth)
        return self._log_constant + (a - 1.0) * log_value + (b - 1.0) * log_rest

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        hazard = fresh_noise(key, batch_shape).exponential(float_type(self))
        return strictly_between(self._value(jnp.log(hazard)), 0.0, 1.0)

    def _moments(self) -> tuple[Numeric, Numeric]:
        power, b = jnp.broadcast_arrays(1.0 / self.concentration1, self.concentration0)
        # The log mean is symmetric in these two, and cancels least if the lesser is the step.
        step, other = jnp.where(power < b, power, b), jnp.where(power < b, b, power)
        one = jnp.ones_like(b)
        rises = log_gamma_ratio(jnp.stack([one, one + other]), step)
        curvatures = log_gamma_curvature(jnp.stack([one, one + b]), power)
        return moments_from_logs(rises[0] - rises[1], curvatures[0] - curvatures[1])

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        log_power = self.concentration1 * jnp.log(value)
        return hazard_tails(jnp.log(self.concentration0) + cloglog(log_power))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return self._value(hazard_level(log_cdf, log_sf))

    @property
    def _log_constant(self) -> Array:
        return jnp.log(self.concentration1) + jnp.log(self.concentration0)

    def _value(self, log_hazard: Array) -> Array:
        log_power, _ = hazard_tails(log_hazard - jnp.log(self.concentration0))
        return jnp.exp(standardise(log_power, self.concentration1))
