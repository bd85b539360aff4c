"""Exact draws of counts. They are JAX's default integers, and stop at the largest of those.

A Poisson is drawn as a binomial with endless trials. Small means use inversion. Others use
Hoermann's transformed rejection (BTRS), for the distance from the mean: float32 holds that exactly
even where it cannot hold the count.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Shape
from quincunx.probability.families.discrete.saddle import log_drop, log_peak
from quincunx.probability.noise import Noise, fresh_noise
from quincunx.probability.rejection import until_accepted
from quincunx.special.elementwise import epsilon

# From this mean on, the rejection method's hat lies above every probability.
_LARGE_MEAN = 10.0


@partial(jax.jit, static_argnames="shape")
def poisson_draws(key: Array, rate: Array, shape: Shape) -> Array:
    rate = lax.stop_gradient(rate)
    return _counts(key, shape, -rate, rate, jnp.zeros((), rate.dtype))


@partial(jax.jit, static_argnames="shape")
def binomial_draws(
    key: Array, trials: Array, success: Array, failure: Array, shape: Shape
) -> Array:
    """`trials` may be integers. Both chances are given, so that the lesser has all its digits."""
    whole, size = trials.astype(int), lax.stop_gradient(trials.astype(success.dtype))
    rare = lax.stop_gradient(jnp.minimum(success, failure))
    count = _counts(key, shape, size * jnp.log1p(-rare), size * rare, rare, size)
    others = jnp.where(_fits(size), whole - count, (size - count).astype(int))
    return jnp.where(success <= failure, count, others)


def multinomial_draws(key: Array, trials: Array, weights: Array, shape: Shape) -> Array:
    """Each category in turn takes a binomial share of the trials that are left."""
    weights = jnp.moveaxis(weights, -1, 0)
    remaining = lax.cumsum(weights, reverse=True)
    scale = jnp.where(remaining[:-1] == 0.0, 1.0, remaining[:-1])

    def take(left: Array, category: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        key, success, failure = category
        count = binomial_draws(key, left, success, failure, shape)
        return left - count, count

    categories = jax.random.split(key, len(scale)), weights[:-1] / scale, remaining[1:] / scale
    last, counts = lax.scan(take, jnp.broadcast_to(trials.astype(int), shape), categories)
    return jnp.moveaxis(jnp.concatenate([counts, last[None]]), 0, -1)


def integer_draws(key: Array, low: Array, high: Array, shape: Shape) -> Array:
    """From `low` to `high` inclusive. JAX's `randint` favours the start of a wide range."""
    start = low.astype(int)
    unsigned = np.dtype(f"u{start.dtype.itemsize}")
    span = jnp.broadcast_to((high.astype(int) - start + 1).astype(unsigned), shape)
    surplus = lax.rem(-span, span)  # Without the words below this, each value has as many.

    def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, words = state
        fresh = jax.random.bits(jax.random.fold_in(key, attempt), shape, unsigned)
        return attempt + 1, jnp.where((attempt == 0) | (words < surplus), fresh, words)

    def is_unfinished(state: tuple[Array, Array]) -> Array:
        return (state[0] == 0) | jnp.any(state[1] < surplus)

    _, words = lax.while_loop(is_unfinished, redraw, (jnp.uint32(0), jnp.zeros(shape, unsigned)))
    return start + lax.rem(words, span).astype(int)


def _counts(
    key: Array, shape: Shape, log_none: Array, mean: Array, chance: Array, *trials: Array
) -> Array:
    """`log_none` is the log probability of 0, and `chance` is at most 1/2."""
    is_large = mean >= _LARGE_MEAN
    uniform = jnp.where(is_large, 1.0, fresh_noise(key, shape).uniform(mean.dtype))
    small = jnp.vectorize(_invert)(uniform, log_none, mean, chance)

    whole = jnp.floor(mean)
    mode = _log_weight(jnp.floor(mean - whole + chance), mean, *trials)
    active = jnp.where(is_large & (mean < np.inf), mean, np.nan)
    offset = until_accepted(_propose, key, shape, active, chance, mode, *trials)
    large = jnp.where(_fits(whole + offset), whole.astype(int) + offset.astype(int), _largest())
    return jnp.where(is_large, large, small.astype(int))


def _largest() -> int:
    return int(np.iinfo(jnp.result_type(int)).max)


def _fits(count: Array) -> Array:
    return count < float(_largest())


def _invert(uniform: Array, log_none: Array, mean: Array, chance: Array) -> Array:
    """Counts up until the upper tail falls below `uniform`, which is finest near zero."""
    any_at_all = -jnp.expm1(log_none)
    # Rounding may keep the tail above `uniform` for ever, so stop when terms no longer move it.
    negligible = 0.01 * epsilon(mean) * any_at_all

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        _, term, tail = state
        return (uniform < tail) & (term > negligible)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, term, tail = state
        term *= (mean - count * chance) / ((count + 1.0) * (1.0 - chance))
        return count + 1.0, term, tail - term

    count, term, _ = lax.while_loop(
        goes_on, step, (jnp.zeros_like(uniform), jnp.exp(log_none), any_at_all)
    )
    return jnp.where((term > negligible) | (count == 0.0), count, count - 1.0)


def _propose(
    noise: Noise, mean: Array, chance: Array, log_mode_weight: Array, *trials: Array
) -> tuple[Array, Array]:
    """A count less the mean's whole part. The hat's constants are Hoermann's."""
    deviation = jnp.sqrt(mean * (1.0 - chance))
    width = 1.15 + 2.53 * deviation
    flare = 0.0248 * width + 0.01 * chance - 0.0873
    height = (2.83 + 5.1 / width) * deviation

    u = noise.uniform(mean.dtype) - 0.5
    stretch = 1.0 / (0.5 - abs(u))
    offset = jnp.floor((2.0 * flare * stretch + width) * u + (mean - jnp.floor(mean) + 0.5))
    level = noise.uniform(mean.dtype) * height / (flare * stretch * stretch + width)
    return offset, jnp.log(level) < _log_weight(offset, mean, *trials) - log_mode_weight


def _log_weight(offset: Array, mean: Array, trials: Array | None = None) -> Array:
    """The log probability of floor(mean) + offset, up to a constant. It is NaN out of range."""
    whole = jnp.floor(mean)
    count, excess = whole + offset, mean - whole - offset
    weight = log_peak(count) + log_drop(count, mean, excess=excess)
    if trials is None:
        return weight
    others = trials - whole - offset
    return weight + log_peak(others) + log_drop(others, trials - mean, excess=-excess)
