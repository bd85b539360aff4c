"""The mean and variance of a truncated family, which have no general formula."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.probability.combinators.base import Moments
from quincunx.probability.combinators.intervals import simpson_rule
from quincunx.probability.constraints import bounds
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.terms import float_type

# The tanh-sinh rule: equal steps in t, for quantiles whose log odds are sinh(t).
_STEP = 1 / 40
_STEPS = _STEP * np.arange(560)
_LOG_ODDS = np.sinh(_STEPS)
_LOG_WEIGHTS = np.log(_STEP * np.cosh(_STEPS)) - _LOG_ODDS - 2 * np.log1p(np.exp(-_LOG_ODDS))

_BLOCKS = 1024
_BLOCKS_AT_ONCE = 32
_NEGLIGIBLE_LOG_ODDS = 50.0


@jax.jit
def integrate_moments(distribution: Distribution) -> Moments:
    """By quadrature over the quantiles, about the median.

    Quantiles are computed as far out as their squares could fit in a float. Beyond that each tail
    carries on as the power law that it has reached, which also tells which moments are infinite.
    """
    dtype = float_type(distribution)
    count = int(np.searchsorted(_LOG_ODDS, 0.4 * math.log(np.finfo(dtype).max)))
    quantiles = _quantiles(distribution, np.concatenate([-_LOG_ODDS[:count], _LOG_ODDS[:count]]))
    median = quantiles[0]
    least, most = bounds(distribution.support)
    mean_below, square_below = _half_moments(median - quantiles[:count], jnp.isinf(least))
    mean_above, square_above = _half_moments(quantiles[count:] - median, jnp.isinf(most))
    shift = mean_above - mean_below
    variance = square_below + square_above - jnp.where(jnp.isinf(shift), 0, shift) ** 2
    return median + shift, variance


def _half_moments(distances: Array, is_unbounded: Array) -> tuple[Array, Array]:
    """What one side of the median adds to the mean distance from it, and to the mean square."""
    count, limits = len(distances), np.finfo(distances.dtype)
    halfway = int(np.searchsorted(_LOG_ODDS, 0.5 * _LOG_ODDS[count - 1]))
    has_overflowed = distances[-1] == math.inf
    distances = jnp.where(has_overflowed, 1, distances)
    log_last, log_halfway = (jnp.log(jnp.maximum(distances[i], limits.tiny)) for i in (-1, halfway))
    # The distance grows as the tail's probability to the power of minus this.
    growth = (log_last - log_halfway) / float(_LOG_ODDS[count - 1] - _LOG_ODDS[halfway])
    growth = jnp.where(is_unbounded, growth, 0)

    weights = _column(np.exp(_LOG_WEIGHTS[:count]), distances[0])
    far_log_weights = _column(_LOG_WEIGHTS[count:], distances[0])
    further = _column(_LOG_ODDS[count:] - _LOG_ODDS[count - 1], distances[0])

    def moment(power: int) -> Array:
        diverges = has_overflowed | (power * growth > 1 - max(1e-4, 1e4 * float(limits.eps)))
        near = weights * jnp.where(diverges, 0, distances) ** power
        log_far = power * (log_last + growth * further) + far_log_weights
        far = jnp.exp(jnp.where(diverges, 0, log_far))
        return jnp.where(diverges, math.inf, near.sum(axis=0) + far.sum(axis=0))

    return moment(1), moment(2)


@jax.jit
def sum_moments(distribution: Distribution) -> Moments:
    """By summing over all counts that are not negligible, in a fixed number of blocks.

    The sum is exact while blocks of three counts suffice. Wider blocks are summed by Simpson's
    rule, and stay narrow towards both ends, where the mass function may be steep.
    """
    first, median, last = _quantiles(distribution, _NEGLIGIBLE_LOG_ODDS * np.array([-1, 0, 1]))
    first = jnp.maximum(first - 3, bounds(distribution.support)[0])
    surplus = jnp.maximum(last + 1 - first - 3 * _BLOCKS, 0)

    def start_of(block: Array) -> Array:
        rising, falling = (block / _BLOCKS) ** 6, (1 - block / _BLOCKS) ** 6
        return first + 3 * block + jnp.round(surplus * (rising / (rising + falling)))

    def sums(blocks: Array) -> Array:
        counts, weights = simpson_rule(start_of(blocks), start_of(blocks + 1) - 1, True)
        masses, distances = weights * jnp.exp(distribution._score(counts)), counts - median
        return jnp.stack([jnp.sum(masses * distances**power, axis=(0, 1)) for power in range(3)])

    blocks = _column(np.arange(_BLOCKS), median).reshape(-1, _BLOCKS_AT_ONCE, *[1] * median.ndim)
    total, linear, square = lax.map(sums, blocks).sum(axis=0)
    shift = linear / total
    return median + shift, square / total - shift**2


def _quantiles(distribution: Distribution, log_odds: NDArray[np.float64]) -> Array:
    """Along a new first axis."""
    like = jax.ShapeDtypeStruct(distribution.batch_shape, float_type(distribution))
    tails = (_column(-np.logaddexp(0, sign * log_odds), like) for sign in (-1, 1))
    return jnp.asarray(distribution._invert(*tails))


def _column(numbers: NDArray[np.generic], like: Array | jax.ShapeDtypeStruct) -> Array:
    """Along an axis in front of those of `like`, and in its type."""
    return jnp.asarray(numbers.reshape(-1, *[1] * like.ndim), like.dtype)
