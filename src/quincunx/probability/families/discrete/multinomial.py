"""How often each category is chosen in a fixed number of trials."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    Constraint,
    independent,
    nonnegative_integer,
    positive,
    simplex,
)
from quincunx.probability.constraints.counts import CountVector, log_weights
from quincunx.probability.distribution import parameter
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.categories import Categories, log_softmax
from quincunx.probability.families.discrete.overdispersion import log_dispersed_peak, log_share
from quincunx.probability.families.discrete.saddle import log_drop, log_factorial, log_peak, refined
from quincunx.probability.families.discrete.samplers import multinomial_draws
from quincunx.probability.families.discrete.trials import repeated
from quincunx.probability.families.terms import sum_of_others
from quincunx.records import record, static


@record
class Multinomial(Categories):
    """The tally of `total_count` Categorical draws. NumPyro's `total_count_max` is not needed."""

    total_count: Numeric = parameter(nonnegative_integer, default=1)
    probs: Numeric = parameter(simplex, default=None)
    logits: Numeric = parameter(log_weights, default=None)
    total_count_max: int | None = static(default=None, kw_only=True)

    @property
    def event_shape(self) -> Shape:
        return (self._size,)

    @property
    def support(self) -> Constraint:
        return CountVector(self.total_count)

    def _count_limit(self, value: Numeric) -> Numeric:
        return self.total_count

    def _log_density(self, value: Array) -> Numeric:
        total, log_probs = self.total_count, self._log_probs
        is_mixed = jnp.max(value, axis=-1) != total
        log_ways = jnp.where(is_mixed, log_factorial(total) - log_factorial(value).sum(-1), 0.0)
        textbook = log_ways + repeated(value, log_probs).sum(-1)
        if self._has_small_counts:
            return textbook
        peak = jnp.where(is_mixed, log_peak(value).sum(-1) - log_peak(total), 0.0)
        means, log_means = total[..., None] * self._probs, jnp.log(total)[..., None] + log_probs
        return refined(textbook, peak + log_drop(value, means, log_mean=log_means).sum(-1))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return multinomial_draws(key, self.total_count, self._probs, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        mean = self.total_count[..., None] * self._probs
        return mean, mean * sum_of_others(self._probs)


@record
class DirichletMultinomial(Discrete):
    """A Multinomial whose probabilities are Dirichlet(concentration)."""

    concentration: Numeric = parameter(independent(positive, 1))
    total_count: Numeric = parameter(nonnegative_integer, default=1)
    total_count_max: int | None = static(default=None, kw_only=True)

    @property
    def event_shape(self) -> Shape:
        return np.shape(self.concentration)[-1:]

    @property
    def support(self) -> Constraint:
        return CountVector(self.total_count)

    def _log_density(self, value: Array) -> Numeric:
        total = self.concentration.sum(-1)
        shares = log_share(value, self.concentration, (self.total_count / total)[..., None])
        return shares.sum(-1) - log_dispersed_peak(self.total_count, total)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        first, second = jax.random.split(key)
        shape, dtype = batch_shape + self.event_shape, self.concentration.dtype
        probs = jnp.exp(log_softmax(log_gamma_draws(first, self.concentration, shape, dtype)))
        return multinomial_draws(second, self.total_count, probs, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        trials, total = self.total_count[..., None], self.concentration.sum(-1, keepdims=True)
        probs = self.concentration / total
        mean = trials * probs
        return mean, mean * sum_of_others(probs) * ((total + trials) / (total + 1.0))
