"""The Laplace, and other distributions on the real line whose long tails are exponential."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import positive, real
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import (
    both_tails,
    folded,
    folded_level,
    from_smaller_tail,
    hazard_level,
    hazard_tails,
    unfolded_tails,
)
from quincunx.probability.families.terms import (
    LOG_TWO,
    exp_or_infinity,
    float_type,
    log1p_square,
    standardise,
)
from quincunx.probability.noise import fresh_noise
from quincunx.records import record
from quincunx.special.elementary import reciprocal


@record
class Laplace(Distribution):
    """The density is proportional to exp(-|value - loc| / scale)."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        distance = standardise(jnp.abs(value - self.loc), self.scale)
        return (-LOG_TWO - jnp.log(self.scale)) - distance

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self._quantile(*_random_levels(self, key, batch_shape))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.loc, 2.0 * self.scale**2

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        z = standardise(value - self.loc, self.scale)
        return unfolded_tails(z, -folded(z))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        sign, log_outside = folded_level(log_cdf, log_sf)
        return self.loc - self.scale * (sign * log_outside)


@record
class AsymmetricLaplace(Distribution):
    """Its scale is `scale * asymmetry` below `loc`, and `scale / asymmetry` above."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0)
    asymmetry: Numeric = parameter(positive, default=1.0)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        left, right = self._scales
        return -jnp.log(left + right) - self._distance(value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        noise, (left, right) = fresh_noise(key, batch_shape), self._scales
        up, down = (noise.exponential(float_type(self)) for _ in range(2))
        return self.loc + (right * up - left * down)

    def _moments(self) -> tuple[Numeric, Numeric]:
        left, right = self._scales
        return self.loc + (right - left), left**2 + right**2

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        is_left = value < self.loc
        return both_tails(is_left, jnp.where(is_left, *self._log_masses) - self._distance(value))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        (left, right), (log_left, log_right) = self._scales, self._log_masses
        log_cdf, log_sf = from_smaller_tail(log_cdf, log_sf)
        below, above = left * (log_cdf - log_left), right * (log_right - log_sf)
        return self.loc + jnp.where(log_cdf < log_left, below, above)

    @property
    def _scales(self) -> tuple[Array, Array]:
        return self.scale * self.asymmetry, standardise(self.scale, self.asymmetry)

    @property
    def _log_masses(self) -> tuple[Array, Array]:
        """To the left of `loc`, and to the right."""
        return -log1p_square(reciprocal(self.asymmetry)), -log1p_square(self.asymmetry)

    def _distance(self, value: Array) -> Numeric:
        left, right = self._scales
        rate = jnp.where(value < self.loc, -reciprocal(left), reciprocal(right))
        return (value - self.loc) * rate


@record
class Logistic(Distribution):
    """The CDF is sigmoid((value - loc) / scale)."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        size = jnp.abs(standardise(value - self.loc, self.scale))
        return -jnp.log(self.scale) - size - 2.0 * jnp.log1p(jnp.exp(-size))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self._quantile(*_random_levels(self, key, batch_shape))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.loc, self.scale**2 * (math.pi**2 / 3.0)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        z = standardise(value - self.loc, self.scale)
        larger = -jnp.log1p(jnp.exp(-folded(z)))
        return larger + jnp.where(z < 0.0, z, 0.0), larger - jnp.where(z < 0.0, 0.0, z)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return self.loc + self.scale * (log_cdf - log_sf)


@record
class Gumbel(Distribution):
    """The limit of maxima, whose long tail is the upper one."""

    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        log_hazard = self._log_reversed_hazard(value)
        hazard = exp_or_infinity(log_hazard)
        # At minus infinity the difference would be NaN.
        return -jnp.log(self.scale) + (jnp.where(hazard < math.inf, log_hazard, 0.0) - hazard)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        noise = fresh_noise(key, batch_shape).exponential(float_type(self))
        return self.loc - self.scale * jnp.log(noise)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.loc + self.scale * np.euler_gamma, self.scale**2 * (math.pi**2 / 6.0)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        log_sf, log_cdf = hazard_tails(self._log_reversed_hazard(value))
        return log_cdf, log_sf

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return self.loc - self.scale * hazard_level(log_sf, log_cdf)

    def _log_reversed_hazard(self, value: Array) -> Array:
        """log(-log_cdf)."""
        return jnp.asarray(standardise(self.loc - value, self.scale))


def _random_levels(distribution: Distribution, key: Array, shape: Shape) -> tuple[Array, Array]:
    uniform = fresh_noise(key, shape).uniform(float_type(distribution))
    return jnp.log(uniform), jnp.log1p(-uniform)
