"""Distributions of proportions."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    independent,
    open_interval,
    positive,
    simplex,
    unit_interval,
)
from quincunx.probability.distribution import parameter
from quincunx.probability.draws import GammaDraws, gamma_draws
from quincunx.probability.families.alternatives import WithGivenMean
from quincunx.probability.families.concentrations import ConcentrationFamily, careful_log_density
from quincunx.probability.families.stretches import (
    ProportionCoordinates,
    Ramp,
    SimplexCoordinates,
    Stretch,
    inside_unit_interval,
    log_shares,
    share_ramp,
)
from quincunx.probability.families.terms import float_type, sum_of_others
from quincunx.records import record
from quincunx.special import beta_quantile, log_beta_tails


class _Beta(ConcentrationFamily):
    support = unit_interval

    if TYPE_CHECKING:

        @property
        def concentration1(self) -> Numeric: ...

        @property
        def concentration0(self) -> Numeric: ...

    @property
    def _concentrations(self) -> tuple[Numeric, ...]:
        return self.concentration1, self.concentration0

    def _log_density(self, value: Array) -> Numeric:
        at_zero, at_one = value == 0.0, value == 1.0
        logs = jnp.log(jnp.where(at_zero, 1.0, value)), jnp.log1p(-jnp.where(at_one, 0.0, value))
        finite = self._from_shares((value, 1.0 - value), logs)
        a, b = self._concentrations
        return _with_limit(a, at_zero, _with_limit(b, at_one, finite))

    @property
    def _bijection(self) -> ProportionCoordinates:
        family = self._with_arrays()
        return ProportionCoordinates(Stretch(family._has_small, family._concentrations, _ramps))

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        logs = log_shares(self._bijection.stretch.forward(x)[0])
        return self._from_shares((jnp.exp(logs[0]), jnp.exp(logs[1])), logs)

    def _from_shares(self, shares: tuple[Array, Array], logs: tuple[Array, Array]) -> Array:
        """The log density, from x and 1 - x and their logarithms."""
        (a, b), (x, y), (log_x, log_y) = self._concentrations, shares, logs
        total = a + b
        if not self._may_cancel:
            constant = lax.lgamma(total) - lax.lgamma(a) - lax.lgamma(b)
            return jnp.asarray(constant + (a - 1.0) * log_x + (b - 1.0) * log_y)
        gap = b * x - a * y
        parts = careful_log_density(a, total, x, log_x, gap)
        parts += careful_log_density(b, total, y, log_y, -gap)
        return _given_unit_sum(parts, total)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return log_beta_tails(*self._concentrations, value, 1.0 - value)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return beta_quantile(*self._concentrations, log_cdf, log_sf)[0]

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        first, second = self._gamma_pair(key, batch_shape)
        lead = first.exponent - second.exponent
        is_ahead, shrinkage = lead >= 0.0, jnp.exp(-jnp.abs(lead))
        x = first.body * jnp.where(is_ahead, 1.0, shrinkage)
        y = second.body * jnp.where(is_ahead, shrinkage, 1.0)
        # The lesser share has all the digits, and a derivative that does not cancel.
        lesser = jnp.where(x < y, x, y) / (x + y)
        return inside_unit_interval(jnp.where(x < y, lesser, 1.0 - lesser))

    def _draw_log(self, key: Array, batch_shape: Shape) -> Array:
        first, second = self._gamma_pair(key, batch_shape)
        logit = jnp.log(first.body / second.body) + (first.exponent - second.exponent)
        return log_shares(logit)[0]

    def _gamma_pair(self, key: Array, batch_shape: Shape) -> list[GammaDraws]:
        pairs = zip(jax.random.split(key), self._concentrations)
        return [gamma_draws(key, a, batch_shape, float_type(self)) for key, a in pairs]

    def _moments(self) -> tuple[Numeric, Numeric]:
        a, b = self._concentrations
        total = a + b
        return a / total, a / total * (b / total) / (total + 1.0)


def _ramps(a: Array, b: Array) -> tuple[Ramp, Ramp]:
    return share_ramp(a, a + b), share_ramp(b, a + b)


@record
class Beta(_Beta):
    """The mean is `concentration1 / (concentration1 + concentration0)`."""

    concentration1: Numeric = parameter(positive)
    concentration0: Numeric = parameter(positive)


@record
class BetaProportion(WithGivenMean, _Beta):
    """The Beta with this mean, whose two concentrations add up to `concentration`."""

    mean: Numeric = parameter(open_interval(0.0, 1.0))
    concentration: Numeric = parameter(positive)

    @property
    def concentration1(self) -> Numeric:
        return self.mean * self.concentration

    @property
    def concentration0(self) -> Numeric:
        return (1.0 - self.mean) * self.concentration


@record
class Dirichlet(ConcentrationFamily):
    """The shares of independent Gamma variables in their sum."""

    concentration: Numeric = parameter(independent(positive, 1))
    support = simplex

    @property
    def event_shape(self) -> Shape:
        return np.shape(self.concentration)[-1:]

    @property
    def _concentrations(self) -> tuple[Numeric, ...]:
        return (self.concentration,)

    def _log_density(self, value: Array) -> Numeric:
        at_zero = value == 0.0
        finite = self._from_shares(value, jnp.log(jnp.where(at_zero, 1.0, value)))
        has_pole = jnp.any(at_zero & (self.concentration < 1.0), axis=-1)
        vanishes = jnp.any(at_zero & (self.concentration > 1.0), axis=-1)
        return jnp.where(vanishes, -math.inf, jnp.where(has_pole, math.inf, finite))

    @property
    def _bijection(self) -> SimplexCoordinates:
        return SimplexCoordinates(self._has_small, jnp.asarray(self.concentration))

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        logs, _ = self._bijection.logs_and_slope(x)
        return self._from_shares(jnp.exp(logs), logs)

    def _from_shares(self, x: Array, log_x: Array) -> Array:
        a = self.concentration
        total = jnp.sum(a, axis=-1)
        if not self._may_cancel:
            constant = lax.lgamma(total) - jnp.sum(lax.lgamma(a), axis=-1)
            return constant + jnp.sum((a - 1.0) * log_x, axis=-1)
        rate = total[..., None]
        parts = jnp.sum(careful_log_density(a, rate, x, log_x, rate * x - a), axis=-1)
        # The usual formula has this term too. Its value is only the rounding of x, magnified.
        off_simplex = total * jnp.sum(x - lax.stop_gradient(x), axis=-1)
        return _given_unit_sum(parts, total) + off_simplex

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return inside_unit_interval(self._gamma_draws(key, batch_shape).shares)

    def _draw_log(self, key: Array, batch_shape: Shape) -> Array:
        return self._gamma_draws(key, batch_shape).log_shares

    def _gamma_draws(self, key: Array, batch_shape: Shape) -> GammaDraws:
        shape = batch_shape + self.event_shape
        return gamma_draws(key, self.concentration, shape, float_type(self))

    def _moments(self) -> tuple[Numeric, Numeric]:
        a = self.concentration
        total = jnp.sum(a, axis=-1, keepdims=True)
        return a / total, a / total * (sum_of_others(a, total) / total) / (total + 1.0)


def _given_unit_sum(log_density: Array, total: Array) -> Array:
    """From the density of Gamma variables of rate `total`, to that given that they sum to 1."""
    zero = jnp.zeros_like(total)
    return jnp.asarray(log_density - careful_log_density(total, total, zero + 1.0, zero, zero))


def _with_limit(concentration: Array, vanishes: Array, log_density: Numeric) -> Array:
    """Where a share is zero, the density is finite only if its concentration is 1."""
    limit = (1.0 - lax.stop_gradient(concentration)) * math.inf
    return jnp.where(vanishes & (concentration != 1.0), limit, log_density)
