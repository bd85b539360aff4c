"""Distributions of counts and categories."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    Constraint,
    boolean,
    extended_real,
    independent,
    nonnegative,
    nonnegative_integer,
    simplex,
    unit_interval,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import float_type, times_log, times_log_complement
from quincunx.records import record


@record
class Bernoulli(Distribution):
    """Takes either `probs`, the probability of a one, or `logits`, its log odds."""

    probs: Numeric = parameter(unit_interval, default=None)
    logits: Numeric = parameter(extended_real, default=None)
    support = boolean

    def _log_density(self, value: Array) -> Numeric:
        if self.probs is None:
            return _bernoulli_from_logits(self.logits, value)
        return _trials_from_probs(self.probs, value, 1.0)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        success, _ = _success_and_failure(self.probs, self.logits)
        return (jax.random.uniform(key, batch_shape, float_type(self)) < success).astype(int)

    def _moments(self) -> tuple[Numeric, Numeric]:
        success, failure = _success_and_failure(self.probs, self.logits)
        return success, success * failure


@record
class Binomial(Distribution):
    """The number of ones in `total_count` Bernoulli trials."""

    total_count: Numeric = parameter(nonnegative_integer, default=1)
    probs: Numeric = parameter(unit_interval, default=None)
    logits: Numeric = parameter(extended_real, default=None)

    @property
    def support(self) -> Constraint:
        return constraints.IntegerInterval(0.0, self.total_count)

    def _log_density(self, value: Array) -> Numeric:
        count = self.total_count
        log_ways = gammaln(count + 1.0) - gammaln(value + 1.0) - gammaln(count - value + 1.0)
        if self.probs is None:
            return log_ways + _trials_from_logits(self.logits, value, count)
        return log_ways + _trials_from_probs(self.probs, value, count)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        success, _ = _success_and_failure(self.probs, self.logits)
        draws = jax.random.binomial(key, self.total_count, success, batch_shape, float_type(self))
        return draws.astype(int)

    def _moments(self) -> tuple[Numeric, Numeric]:
        success, failure = _success_and_failure(self.probs, self.logits)
        return self.total_count * success, self.total_count * success * failure


@record
class Categorical(Distribution):
    """An index, from 0, into the last axis of `probs` or of the unnormalised `logits`."""

    probs: Numeric = parameter(simplex, default=None)
    logits: Numeric = parameter(independent(extended_real, 1), default=None)

    @property
    def support(self) -> Constraint:
        weights = self.logits if self.probs is None else self.probs
        return constraints.IntegerInterval(0.0, np.shape(weights)[-1] - 1.0)

    def _log_density(self, value: Array) -> Numeric:
        table, index = self._log_probs, value.astype(int)[..., None]
        rank = max(table.ndim, index.ndim)
        table, index = (jax.lax.broadcast_to_rank(array, rank) for array in (table, index))
        return jnp.take_along_axis(table, index, axis=-1, mode="clip")[..., 0]

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return jax.random.categorical(key, self._log_probs, shape=batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        probs = jnp.exp(self._log_probs)
        index = jnp.arange(probs.shape[-1])
        mean = jnp.sum(probs * index, axis=-1)
        return mean, jnp.sum(probs * (index - mean[..., None]) ** 2, axis=-1)

    @property
    def _log_probs(self) -> Array:
        return jax.nn.log_softmax(self.logits) if self.probs is None else times_log(1.0, self.probs)


@record
class Poisson(Distribution):
    rate: Numeric = parameter(nonnegative)
    support = nonnegative_integer

    def _log_density(self, value: Array) -> Numeric:
        return times_log(value, self.rate) - self.rate - gammaln(value + 1.0)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return jax.random.poisson(key, self.rate, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.rate, self.rate


def _success_and_failure(probs: Numeric, logits: Numeric) -> tuple[Array, Array]:
    if probs is None:
        return jax.nn.sigmoid(logits), jax.nn.sigmoid(-logits)
    return probs, 1.0 - probs


def _trials_from_probs(probs: Array, successes: Array, count: Numeric) -> Array:
    return times_log(successes, probs) + times_log_complement(count - successes, probs)


@jax.custom_jvp
def _bernoulli_from_logits(logits: Array, outcome: Array) -> Array:
    agreement = (2.0 * outcome - 1.0) * logits
    return jnp.minimum(agreement, 0.0) - jnp.log1p(jnp.exp(-jnp.abs(logits)))


@_bernoulli_from_logits.defjvp
def _bernoulli_tangent(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    logits, outcome = primals
    return _bernoulli_from_logits(*primals), (outcome - jax.nn.sigmoid(logits)) * tangents[0]


@jax.custom_jvp
def _trials_from_logits(logits: Array, successes: Array, count: Array) -> Array:
    magnitude = jnp.abs(logits)
    surprises = jnp.where(logits > 0.0, count - successes, successes)
    # Infinite logits are certain, so with no surprises they cost nothing and not 0 * inf.
    cost = jnp.where(surprises == 0.0, 0.0, surprises * magnitude)
    return -cost - count * jnp.log1p(jnp.exp(-magnitude))


@_trials_from_logits.defjvp
def _trials_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    logits, successes, count = primals
    return _trials_from_logits(*primals), (successes - count * jax.nn.sigmoid(logits)) * tangents[0]
