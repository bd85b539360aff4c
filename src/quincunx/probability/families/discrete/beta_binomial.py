"""Successes in trials that share one unknown chance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    Constraint,
    IntegerInterval,
    nonnegative_integer,
    positive,
)
from quincunx.probability.distribution import parameter
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.overdispersion import log_share
from quincunx.probability.families.discrete.samplers import binomial_draws
from quincunx.probability.families.discrete.trials import LogOdds
from quincunx.probability.families.tails import both_tails
from quincunx.records import record
from quincunx.special.elementary import reciprocal
from quincunx.special.elementwise import Pair, elementwise, epsilon
from quincunx.special.iteration import Progress, Recurrence, iterate

# With the limit on a recurrence's steps, this allows ten million terms, which float32 can count.
_TERMS_PER_STEP = 100


@record
class BetaBinomial(Discrete):
    """A Binomial whose probability is Beta(concentration1, concentration0)."""

    concentration1: Numeric = parameter(positive)
    concentration0: Numeric = parameter(positive)
    total_count: Numeric = parameter(nonnegative_integer, default=1)

    @property
    def support(self) -> Constraint:
        return IntegerInterval(0.0, self.total_count)

    def _log_density(self, value: Array) -> Numeric:
        return _log_mass(value, self.total_count, self.concentration1, self.concentration0)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        first, second = jax.random.split(key)
        both = _stacked(len(batch_shape), self.concentration1, self.concentration0)
        ones, zeros = log_gamma_draws(first, both, (2, *batch_shape), both.dtype)
        return binomial_draws(second, self.total_count, *LogOdds(ones - zeros).sides(), batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        trials, total = self.total_count, self.concentration1 + self.concentration0
        mean = trials * (self.concentration1 / total)
        return mean, mean * (self.concentration0 / total) * ((total + trials) / (total + 1.0))

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        """Sums the tail without the mean. The upper one is the lower one of the zeros' count."""
        is_lower = value + 0.5 < self._moments()[0]
        start = jnp.where(is_lower, value, jnp.maximum(self.total_count - value - 1.0, 0.0))
        a = jnp.where(is_lower, self.concentration1, self.concentration0)
        b = jnp.where(is_lower, self.concentration0, self.concentration1)
        _, rest = iterate(_DOWN_TO_ZERO, start > 0.0, start, self.total_count, a, b)
        summed = _log_mass(start, self.total_count, a, b) + jnp.log1p(rest)
        return both_tails(is_lower, summed)


@elementwise
def _log_mass(ones: Array, trials: Array, a: Array, b: Array) -> Array:
    rank = max(x.ndim for x in (ones, trials, a, b))
    counts, concentrations = (
        _stacked(rank, ones, trials - ones, trials),
        _stacked(rank, a, b, a + b),
    )
    shares = log_share(counts, concentrations, trials / (a + b))
    return jnp.sum(shares * np.reshape([1, 1, -1], (3,) + (1,) * rank), axis=0)


def _stacked(rank: int, *arrays: Array) -> Array:
    """Along a first axis, so that long code for them all is compiled only once."""
    return jnp.stack([lax.broadcast_to_rank(x, rank) for x in jnp.broadcast_arrays(*arrays)])


def _start_sum(start: Array, trials: Array, a: Array, b: Array) -> Pair:
    """The latest probability and the sum of those below `start`, in units of the one there."""
    return jnp.ones_like(start), jnp.zeros_like(start)


def _add_terms(
    step: Array, bound: Array, state: Pair, start: Array, trials: Array, a: Array, b: Array
) -> tuple[Pair, Progress]:
    first = start - (step - 1.0) * _TERMS_PER_STEP

    def add_term(index: Array, state: Pair) -> Pair:
        term, total = state
        ones = jnp.maximum(first - index, 0.0)
        zeros = trials - ones
        term *= ones / (zeros + 1.0) * ((b + zeros) * reciprocal(a + jnp.maximum(ones - 1.0, 0.0)))
        return term, total + term

    term, total = lax.fori_loop(0, _TERMS_PER_STEP, add_term, state)
    # Terms that have become negligible only fall from there. Written so that NaN stops it too.
    goes_on = term * (first - _TERMS_PER_STEP) > epsilon(total) * total
    return (term, total), Progress(bound, ~goes_on)


_DOWN_TO_ZERO = Recurrence(_start_sum, _add_terms)
