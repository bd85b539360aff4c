"""Distributions that are weighted sums of others: mixtures, and those with atoms."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape, broadcast_up
from quincunx.probability.combinators.base import Combinator, Moments, Tails
from quincunx.probability.combinators.intervals import log_interval
from quincunx.probability.combinators.supports import Point
from quincunx.probability.combinators.truncated import moments_within
from quincunx.probability.combinators.weights import Weights
from quincunx.probability.constraints import Constraint, extended_real, is_constant
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import from_smaller_tail
from quincunx.records import record


@record
class Composite(Combinator):
    """Gets its tails, intervals and moments from its weighted parts."""

    @abstractmethod
    def _decompose(self) -> tuple[Weights, Sequence[Distribution]]: ...

    def _tails(self, value: Numeric) -> Tails:
        weights, parts = self._decompose()
        lower, upper = zip(*(part._tails(weights.spread(value)) for part in parts))
        lower_mix, upper_mix = from_smaller_tail(weights.mix(lower), weights.mix(upper))
        return broadcast_up(lower_mix, self.batch_shape), broadcast_up(upper_mix, self.batch_shape)

    def _log_interval(self, low: Numeric, high: Numeric) -> Array:
        weights, parts = self._decompose()
        low, high = weights.spread(low), weights.spread(high)
        return weights.mix([log_interval(part, low, high) for part in parts])

    def _moments_within(self, low: Numeric, high: Numeric) -> Moments:
        weights, parts = self._decompose()
        low, high = weights.spread(low), weights.spread(high)
        if not (is_constant(low, -math.inf) and is_constant(high, math.inf)):
            weights = weights.given([log_interval(part, low, high) for part in parts])
        moments = [moments_within(part, low, high) for part in parts]
        return weights.over_events(self.event_dim).combine(moments)


@record
class Atom(Combinator):
    """The part that puts all its probability on one value."""

    at: Numeric = parameter(extended_real)

    @property
    def support(self) -> Constraint:
        return Point(self.at)

    def _log_density(self, value: Array) -> Numeric:
        return 0.0

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return jnp.broadcast_to(self.at, batch_shape)

    def _tails(self, value: Numeric) -> Tails:
        return _log_indicator(value >= self.at), _log_indicator(value < self.at)

    def _log_interval(self, low: Numeric, high: Numeric) -> Array:
        return _log_indicator(jnp.less(low, self.at) & jnp.less_equal(self.at, high))

    def _moments_within(self, low: Numeric, high: Numeric) -> Moments:
        return self.at, 0.0


def _log_indicator(holds: Numeric) -> Array:
    return jnp.where(holds, 0.0, -math.inf)
