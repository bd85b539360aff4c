"""Successes in a fixed number of independent trials."""

import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    Constraint,
    IntegerInterval,
    boolean,
    extended_real,
    nonnegative_integer,
    unit_interval,
)
from quincunx.probability.distribution import parameter
from quincunx.probability.families.discrete.saddle import log_factorial, log_peak, refined
from quincunx.probability.families.discrete.samplers import binomial_draws
from quincunx.probability.families.discrete.trials import Trials
from quincunx.probability.noise import fresh_noise
from quincunx.records import record


@record
class Bernoulli(Trials):
    """Takes either `probs`, the probability of a one, or `logits`, its log odds."""

    probs: Numeric = parameter(unit_interval, default=None, is_logged=True)
    logits: Numeric = parameter(extended_real, default=None)
    support = boolean

    def _log_density(self, value: Array) -> Numeric:
        return self._chance.log_outcome(value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        success, failure = self._chance.sides()
        uniform = fresh_noise(key, batch_shape).uniform(success.dtype)  # It is finest near zero.
        return jnp.where(success <= failure, uniform < success, uniform > failure).astype(int)

    def _moments(self) -> tuple[Numeric, Numeric]:
        success, failure = self._chance.sides()
        return success, success * failure

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        log_success, log_failure = self._chance.log_sides()
        return log_failure, log_success


@record
class Binomial(Trials):
    """The number of ones in `total_count` Bernoulli trials."""

    total_count: Numeric = parameter(nonnegative_integer, default=1)
    probs: Numeric = parameter(unit_interval, default=None, is_logged=True)
    logits: Numeric = parameter(extended_real, default=None)

    @property
    def support(self) -> Constraint:
        return IntegerInterval(0.0, self.total_count)

    def _count_limit(self, value: Numeric) -> Numeric:
        return self.total_count

    def _log_density(self, value: Array) -> Numeric:
        total, failures = self.total_count, self.total_count - value
        is_mixed = value * failures != 0.0
        log_ways = log_factorial(total) - log_factorial(value) - log_factorial(failures)
        textbook = jnp.where(is_mixed, log_ways, 0.0) + self._chance.log_sequence(value, failures)
        if self._has_small_counts:
            return textbook
        peak = jnp.where(is_mixed, log_peak(value) + log_peak(failures) - log_peak(total), 0.0)
        return refined(textbook, peak + self._chance.log_drop(value, failures))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return binomial_draws(key, self.total_count, *self._chance.sides(), batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        success, failure = self._chance.sides()
        return self.total_count * success, self.total_count * success * failure

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        failures = jnp.maximum(self.total_count - value, 1.0)  # There may be no trials at all.
        upper, lower = self._chance.log_race(value + 1.0, failures)
        return lower, upper
