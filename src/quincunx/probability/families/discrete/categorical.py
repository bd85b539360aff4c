"""One choice from a list."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    Constraint,
    IntegerInterval,
    ordered_vector,
    real,
    simplex,
)
from quincunx.probability.constraints.counts import integer, log_weights
from quincunx.probability.distribution import parameter
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.categories import Categories, entry, index_moments
from quincunx.probability.families.discrete.choice import choose
from quincunx.probability.families.discrete.samplers import integer_draws
from quincunx.probability.families.discrete.trials import LogOdds, Probability, log_sigmoid
from quincunx.probability.families.tails import from_smaller_tail
from quincunx.probability.families.terms import log_or_minus_infinity
from quincunx.probability.noise import fresh_noise
from quincunx.records import record
from quincunx.special import log1mexp
from quincunx.special.elementwise import Pair, swapped_unless


@record
class Categorical(Categories):
    """An index, from 0, into the last axis of `probs` or of the unnormalised `logits`."""

    probs: Numeric = parameter(simplex, default=None)
    logits: Numeric = parameter(log_weights, default=None)

    @property
    def support(self) -> Constraint:
        return IntegerInterval(0.0, self._size - 1.0)

    def _log_density(self, value: Array) -> Numeric:
        if not self._has_logits and value.size < self.probs.size:  # Take the fewer logarithms.
            return log_or_minus_infinity(entry(self.probs, value))
        return entry(self._log_probs, value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return choose(key, lax.stop_gradient(self._weights), batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return index_moments(self._probs)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        is_reached = jnp.arange(self._size) <= value[..., None]
        if not self._has_logits:
            sums = (jnp.where(side, self.probs, 0.0).sum(-1) for side in (is_reached, ~is_reached))
            return _log_tails_from_lesser(*sums)
        lower, upper = (_log_sum(self._log_probs, side) for side in (is_reached, ~is_reached))
        return from_smaller_tail(lower, upper)


@record
class OrderedLogistic(Discrete):
    """How many of the increasing `cutpoints` lie below `predictor` plus logistic noise."""

    predictor: Numeric = parameter(real)
    cutpoints: Numeric = parameter(ordered_vector)

    @property
    def support(self) -> Constraint:
        return IntegerInterval(0.0, float(np.shape(self.cutpoints)[-1]))

    @property
    def probs(self) -> Array:
        """Of each category, along the last axis."""
        return jnp.exp(self.logits)

    @property
    def logits(self) -> Array:
        predictor = jnp.asarray(self.predictor)[..., None]
        return _log_between(predictor, *_intervals(jnp.asarray(self.cutpoints)))

    def _log_density(self, value: Array) -> Numeric:
        interval = (entry(table, value) for table in _intervals(self.cutpoints))
        return _log_between(self.predictor, *interval)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        uniform = fresh_noise(key, batch_shape).uniform(self.cutpoints.dtype)
        noise = jnp.log(uniform) - jnp.log1p(-uniform)
        return jnp.sum(noise[..., None] > self.cutpoints - self.predictor[..., None], axis=-1)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return index_moments(self.probs)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        _, high, _ = _intervals(self.cutpoints)
        return LogOdds(entry(high, value) - self.predictor).log_sides()


@record
class DiscreteUniform(Discrete):
    """The whole numbers from `low` to `high`, both included."""

    low: Numeric = parameter(integer, default=0)
    high: Numeric = parameter(integer, default=1)

    @property
    def support(self) -> Constraint:
        return IntegerInterval(self.low, self.high)

    @property
    def _size(self) -> Numeric:
        return self.high - self.low + 1.0

    def _relations(self) -> Iterable[tuple[str, Constraint]]:
        return [("high", IntegerInterval(self.low))]

    def _log_density(self, value: Array) -> Numeric:
        return -jnp.log(self._size)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return integer_draws(key, self.low, self.high, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return 0.5 * (self.low + self.high), (self._size - 1.0) * (self._size + 1.0) / 12.0

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        reached, left = value - self.low + 1.0, self.high - value
        return _log_tails_from_lesser(reached / self._size, left / self._size)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        from_below = self.low + jnp.maximum(jnp.ceil(jnp.exp(log_cdf) * self._size) - 1.0, 0.0)
        from_above = self.high - jnp.floor(jnp.exp(log_sf) * self._size)
        return jnp.where(log_cdf < log_sf, from_below, from_above)


def _log_sum(log_terms: Array, selected: Array) -> Array:
    """With a finite gradient even if every selected term is zero."""
    log_terms = jnp.where(selected, log_terms, -math.inf)
    top = lax.stop_gradient(jnp.max(log_terms, axis=-1))
    top = jnp.where(top == -math.inf, 0.0, top)
    return top + log_or_minus_infinity(jnp.sum(jnp.exp(log_terms - top[..., None]), axis=-1))


def _log_tails_from_lesser(lower: Array, upper: Array) -> Pair:
    lesser = Probability(jnp.where(lower < upper, lower, upper))
    return swapped_unless(lower < upper, *lesser.log_sides())


def _intervals(cutpoints: Array) -> tuple[Array, Array, Array]:
    """The two ends of each category, and the part of its log probability that its width sets."""
    end = jnp.full((*cutpoints.shape[:-1], 1), math.inf, cutpoints.dtype)
    low, high = jnp.concatenate([-end, cutpoints], -1), jnp.concatenate([cutpoints, end], -1)
    return low, high, log1mexp(low - high)


def _log_between(predictor: Array, low: Array, high: Array, log_width_factor: Array) -> Array:
    """A difference of sigmoids, written as a product so that nothing cancels."""
    return log_sigmoid(high - predictor) + log_sigmoid(predictor - low) + log_width_factor
