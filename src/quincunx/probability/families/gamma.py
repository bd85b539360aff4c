"""The Gamma distribution and its relatives."""

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape, is_traced
from quincunx.probability.constraints import positive
from quincunx.probability.distribution import parameter
from quincunx.probability.draws import GammaDraws, gamma_draws
from quincunx.probability.families.concentrations import (
    ConcentrationFamily,
    careful_log_density,
    plain_log_density,
)
from quincunx.probability.families.stretches import (
    PositiveCoordinates,
    Ramp,
    Stretch,
    tail_ramp,
    wall_ramp,
)
from quincunx.probability.families.terms import float_type, positive_exp
from quincunx.records import record
from quincunx.special import gamma_log_quantile, log1mexp, log_gamma_tails


class _FromGamma(ConcentrationFamily):
    """A Gamma variable or its reciprocal."""

    support = positive

    if TYPE_CHECKING:

        @property
        def concentration(self) -> Numeric: ...

        @property
        def rate(self) -> Numeric: ...

    @property
    def _concentrations(self) -> tuple[Numeric, ...]:
        return (self.concentration,)

    @property
    def _stretch(self) -> Stretch:
        return Stretch(self._has_small, (self.concentration, self.rate), _ramps)

    def _gamma_log_density(self, x: Array, log_x: Array) -> Array:
        a, rate = self.concentration, self.rate
        if self._may_cancel:
            return jnp.asarray(careful_log_density(a, rate, x, log_x, rate * x - a))
        return plain_log_density(a, rate, x, log_x)

    def _gamma_tails(self, x: Array, log_x: Array) -> tuple[Array, Array]:
        """Of unit rate. Where x may have underflowed, the CDF is a power of it."""
        floor = np.finfo(x.dtype).tiny ** 0.5
        is_tiny = x < floor
        lower, upper = log_gamma_tails(self.concentration, jnp.where(is_tiny, floor, x))
        power = jnp.where(is_tiny, lower + self.concentration * (log_x - math.log(floor)), -1.0)
        return jnp.where(is_tiny, power, lower), jnp.where(is_tiny, log1mexp(power), upper)

    def _unit_draws(self, key: Array, batch_shape: Shape) -> GammaDraws:
        return gamma_draws(key, self.concentration, batch_shape, float_type(self))


def _ramps(concentration: Array, rate: Array) -> tuple[Ramp, Ramp]:
    rate = jnp.where(rate > 0.0, rate, 1.0)  # A masked entry may be invalid.
    return tail_ramp(concentration, -jnp.log1p(rate)), wall_ramp(concentration, jnp.log(rate))


class _Gamma(_FromGamma):
    def _log_density(self, value: Array) -> Numeric:
        return self._gamma_log_density(value, jnp.log(value))

    def _score(self, value: Numeric) -> Numeric:
        """Zero is outside the support, but a concentration of 1 has a finite limit there."""
        log_density = super()._score(value)
        if self._unconstrained is not None or not (is_traced(value) or np.any(value == 0.0)):
            return log_density
        is_limit = jnp.logical_and(value == 0.0, self.concentration == 1.0)
        return jnp.where(
            is_limit, jnp.log(self.rate) - self.rate * jnp.where(is_limit, value, 0.0), log_density
        )

    @property
    def _bijection(self) -> PositiveCoordinates:
        return PositiveCoordinates(self._with_arrays()._stretch)

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        log_value, _ = self._bijection.log_and_slope(x)
        return self._gamma_log_density(positive_exp(log_value), log_value)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return self._gamma_tails(self.rate * value, jnp.log(self.rate) + jnp.log(value))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return jnp.exp(gamma_log_quantile(self.concentration, log_cdf, log_sf) - jnp.log(self.rate))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self._unit_draws(key, batch_shape).times(1.0 / self.rate)

    def _draw_log(self, key: Array, batch_shape: Shape) -> Array:
        return self._unit_draws(key, batch_shape).log - jnp.log(self.rate)

    def _moments(self) -> tuple[Numeric, Numeric]:
        mean = self.concentration / self.rate
        return mean, mean / self.rate


@record
class Gamma(_Gamma):
    """The mean is `concentration / rate`."""

    concentration: Numeric = parameter(positive)
    rate: Numeric = parameter(positive, default=1.0, is_logged=True)


@record
class Chi2(_Gamma):
    """The sum of the squares of `df` standard normal variables: `Gamma(df / 2, 1 / 2)`."""

    df: Numeric = parameter(positive)

    @property
    def concentration(self) -> Numeric:
        return 0.5 * self.df

    @property
    def rate(self) -> Numeric:
        return 0.5


@record
class InverseGamma(_FromGamma):
    """The reciprocal of `Gamma(concentration, rate)`, so `rate` acts as a scale."""

    concentration: Numeric = parameter(positive)
    rate: Numeric = parameter(positive, default=1.0, is_logged=True)

    def _log_density(self, value: Array) -> Numeric:
        log_value = jnp.log(value)
        return self._gamma_log_density(1.0 / value, -log_value) - 2.0 * log_value

    @property
    def _bijection(self) -> PositiveCoordinates:
        return PositiveCoordinates(self._with_arrays()._stretch, sign=-1.0)

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        log_value, _ = self._bijection.log_and_slope(x)
        return self._gamma_log_density(jnp.exp(-log_value), -log_value) - 2.0 * log_value

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        below, above = self._gamma_tails(self.rate / value, jnp.log(self.rate) - jnp.log(value))
        return above, below

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return jnp.exp(jnp.log(self.rate) - gamma_log_quantile(self.concentration, log_sf, log_cdf))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        body, exponent = self._unit_draws(key, batch_shape)
        return GammaDraws(1.0 / body, -exponent).times(self.rate)

    def _draw_log(self, key: Array, batch_shape: Shape) -> Array:
        return jnp.log(self.rate) - self._unit_draws(key, batch_shape).log

    def _moments(self) -> tuple[Numeric, Numeric]:
        has_mean, has_variance = self.concentration > 1.0, self.concentration > 2.0
        mean = self.rate / jnp.where(has_mean, self.concentration - 1.0, 1.0)
        variance = mean * (mean / jnp.where(has_variance, self.concentration - 2.0, 1.0))
        return jnp.where(has_mean, mean, math.inf), jnp.where(has_variance, variance, math.inf)
