"""A distribution given that its value lies in a range."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape, broadcast_up, is_traced
from quincunx.probability.combinators.base import Combinator, Modification, Moments, Tails
from quincunx.probability.combinators.bounds import ceil, choose, floor, larger, smaller, snapped
from quincunx.probability.combinators.intervals import (
    Interval,
    just_below,
    log_interval,
    measure,
    tails_at,
)
from quincunx.probability.combinators.moments import integrate_moments, sum_moments
from quincunx.probability.combinators.ranges import Compared
from quincunx.probability.combinators.supports import Clipped, Point, Union, clip, has_atoms, hull
from quincunx.probability.constraints import Constraint, bounds, extended_real, is_constant
from quincunx.probability.constraints.scalars import is_absent
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.discrete.trials import LogOdds
from quincunx.probability.families.tails import from_smaller_tail
from quincunx.probability.families.terms import float_type, strictly_between
from quincunx.probability.wrappers import unexpanded
from quincunx.records import record


@record
class Bounded(Modification):
    """A change to what lies beyond two bounds. None stands for no bound."""

    low: Numeric = parameter(extended_real, default=-math.inf)
    high: Numeric = parameter(extended_real, default=math.inf)

    def _prepare(self) -> None:
        for name, absent in ("low", -math.inf), ("high", math.inf):
            if getattr(self, name) is None:
                object.__setattr__(self, name, absent)
        super()._prepare()

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        checked = super().observable(snapped(value, self.low, self.high), name=name, where=where)
        return checked if is_traced(checked) else value

    def _score(self, value: Numeric) -> Numeric:
        return super()._score(snapped(value, self.low, self.high))

    def _clipped(self, value: Numeric) -> Numeric:
        return smaller(larger(value, self.low), self.high)


@record
class Truncated(Bounded):
    """`base_dist`, given that its value is from `low` to `high`. Both bounds are included."""

    _always_scores_parts = True

    @property
    def support(self) -> Constraint:
        support = clip(self.base_dist.support, self.low, self.high)
        return support if isinstance(support.base, Clipped | Point | Union) else hull(support)

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        # An end of the base's support may not be a member of it.
        value = super().observable(value, name=name, where=where)
        return self.base_dist.observable(value, name=name, where=where)

    def _relations(self) -> Iterator[tuple[str, Constraint]]:
        least, most = self._base_bounds
        reason = "for the range to hold any of the support"
        may_be_a_point = has_atoms(self.base_dist.support)
        if not is_constant(self.low, -math.inf):
            relation = "at most" if may_be_a_point and not is_absent(most) else "less than"
            yield "low", Compared(most, relation, reason)
        if not is_constant(self.high, math.inf):
            low = ceil(self.low) if self.base_dist.support.is_discrete else self.low
            relation = "at least" if may_be_a_point else "greater than"
            yield "high", Compared(larger(low, least), relation, reason)

    def _log_density(self, value: Array) -> Numeric:
        log_density = jnp.asarray(self._base._score(value))
        log_mass = self._log_mass.astype(float_type((self, log_density)))
        # Parameters at their limits can leave the range with no probability. Nothing then has any.
        return log_density - jnp.where(log_mass == -math.inf, math.inf, log_mass)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        dtype = float_type(self)
        # Half a step up, so that the ranks are symmetric and never zero.
        rank = jax.random.uniform(key, batch_shape, dtype) + 0.5 * float(np.finfo(dtype).eps)
        draws = self._invert(jnp.log(rank), jnp.log1p(-rank))
        if self.support.is_discrete:
            return draws.astype(int)
        if has_atoms(self.support):
            return draws
        # At the ends of the base's support its density may be zero or infinite.
        return self._clipped(strictly_between(draws, *self._base_bounds))

    def _tails(self, value: Numeric) -> Tails:
        value = jnp.asarray(value, float_type((self, value)))
        lower = log_interval(self._base, *self._overlap(-math.inf, value))
        upper = log_interval(self._base, *self._overlap(value, math.inf))
        is_at_an_end = (lower == -math.inf) | (upper == -math.inf)
        log_odds = jnp.where(is_at_an_end, lax.stop_gradient(lower - upper), lower - upper)
        return LogOdds(broadcast_up(log_odds, self.batch_shape)).log_sides()

    def _log_interval(self, low: Numeric, high: Numeric) -> Array:
        log_mass = log_interval(self._base, *self._overlap(low, high))
        share = jnp.where(log_mass == -math.inf, -math.inf, log_mass - self._log_mass)
        return jnp.asarray(broadcast_up(share, self.batch_shape))

    def _moments_within(self, low: Numeric, high: Numeric) -> Moments:
        return moments_within(self._base, *self._overlap(low, high))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        base = self._base
        if base.support.is_discrete or isinstance(base, Combinator):
            return super()._quantile(log_cdf, log_sf)
        at_low, at_high = tails_at(base, self.low), tails_at(base, self.high)
        interval = measure(base, self.low, self.high, at_low, at_high)
        lower = jnp.logaddexp(at_low[0], log_cdf + interval.log_mass)
        upper = jnp.logaddexp(at_high[1], log_sf + interval.log_mass)
        quantile = base._invert(*from_smaller_tail(lower, upper))
        if not (is_absent(self.low) or is_absent(self.high)):
            narrow = self._narrow_quantile(interval, log_cdf, log_sf)
            quantile = jnp.where(interval.is_narrow, narrow, quantile)
        return self._clipped(quantile)

    def _narrow_quantile(self, interval: Interval, log_cdf: Array, log_sf: Array) -> Array:
        """That of an exponential density, measured from the nearer bound."""
        low, high = (jnp.where(interval.is_narrow, end, 0) for end in (self.low, self.high))
        is_lower = log_cdf < log_sf
        rank = jnp.exp(jnp.where(is_lower, log_cdf, log_sf))
        tilt = jnp.where(is_lower, interval.tilt, -interval.tilt)
        is_flat = jnp.abs(tilt) < np.finfo(tilt.dtype).eps ** (1 / 3)
        steep = jnp.where(is_flat, 1, tilt)
        series = rank * (1 + 0.5 * tilt * (1 - rank) * (1 + tilt * (1 - 2 * rank) / 3))
        share = jnp.where(is_flat, series, jnp.log1p(rank * jnp.expm1(steep)) / steep)
        return jnp.where(is_lower, low + share * (high - low), high - share * (high - low))

    @property
    def _log_mass(self) -> Array:
        """Of the range, under the base."""
        return log_interval(self._base, *self._overlap(-math.inf, math.inf))

    def _overlap(self, low: Numeric, high: Numeric) -> tuple[Numeric, Numeric]:
        """The part of the interval (low, high] that lies in the range."""
        return larger(low, just_below(self._base, self.low)), smaller(high, self.high)


def moments_within(distribution: Distribution, low: Numeric, high: Numeric) -> Moments:
    """The mean and variance given that low < X <= high, or any numbers if that cannot be."""
    distribution = unexpanded(distribution)
    if is_constant(low, -math.inf) and is_constant(high, math.inf):
        return distribution._mean_and_variance()
    if isinstance(distribution, Combinator):
        return distribution._moments_within(low, high)

    # NaN from an empty range would reach the gradient even with no weight.
    is_empty = log_interval(distribution, low, high) == -math.inf
    is_discrete = distribution.support.is_discrete
    low = floor(low) + 1.0 if is_discrete else low
    low = low if is_absent(low) else choose(is_empty, -math.inf, low)
    high = high if is_absent(high) else choose(is_empty, math.inf, high)
    part = Truncated(distribution, low, high, validate_args=False)
    if not is_discrete:
        moments: Moments = integrate_moments(part)
        return moments
    # No sum of finitely many terms can tell that it diverges, but the whole family's moments can.
    is_unbounded = jnp.isinf(bounds(part.support)[1])
    pairs = zip(sum_moments(part), distribution._mean_and_variance())
    mean, variance = (jnp.where(is_unbounded & jnp.isinf(whole), whole, m) for m, whole in pairs)
    return mean, variance
