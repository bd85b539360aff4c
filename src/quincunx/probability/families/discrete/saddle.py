"""Log probabilities of large counts, as sums of terms that do not cancel.

A Poisson's log probability is `log_peak(count) + log_drop(count, mean)`, and both are negative.
The binomial, multinomial and negative binomial ones are ratios of Poissons.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.special.elementary import LOG_SQRT_TWO_PI
from quincunx.special.elementwise import elementwise, polynomial
from quincunx.special.log_gamma import SHIFT, stirling_series

_NEAR = 0.1
_LOG1P_FROM_SQUARE = tuple((-1) ** (k + 1) / k for k in range(2, 17))


def log_factorial(count: Array) -> Array:
    """Exactly zero at 0 and 1, which XLA's lgamma is not."""
    return jnp.where(count < 2.0, 0.0, lax.lgamma(count + 1.0))


@elementwise
def log_peak(count: Array) -> Array:
    """The log probability of a whole `count` under a Poisson with that mean. It has no gradient."""
    positive = lax.stop_gradient(jnp.where(count == 0.0, 1.0, count))
    peak = -(stirling_series(1.0 / positive) + 0.5 * jnp.log(positive) + LOG_SQRT_TWO_PI)
    for k in range(SHIFT):  # Too small for the series. A choice is far less code than lgamma.
        peak = jnp.where(count == k, math.log(k**k / math.factorial(k)) - k, peak)
    return peak


def log_drop(
    count: Array, mean: Array, *, log_mean: Array | None = None, excess: Array | None = None
) -> Array:
    """count log(mean / count) - (mean - count), for use without derivatives.

    Give `log_mean` if the mean may have underflowed, and `excess` if `mean - count` is rounded.
    """
    positive = jnp.where(count == 0.0, 1.0, count)
    inverse = 1.0 / positive
    ratio = mean * inverse
    underflows = ratio < np.finfo(ratio.dtype).tiny
    log_ratio = jnp.log(jnp.where(underflows, mean, ratio))
    by_parts = (log_ratio if log_mean is None else log_mean) - jnp.log(positive)
    excess = mean - count if excess is None else excess
    gap = below_tangent(jnp.where(underflows, by_parts, log_ratio), excess * inverse)
    return jnp.where(count == 0.0, -mean, count * gap)


def below_tangent(log_ratio: Array, rise: Array) -> Array:
    """`log_ratio - rise`, for a ratio of 1 + rise.

    Unlike `log1pmx`, it takes no logarithm of its own and is accurate for a ratio near zero.
    """
    is_near = abs(rise) < _NEAR
    near = jnp.where(is_near, rise, 0.0)
    return jnp.where(is_near, near * near * polynomial(near, _LOG1P_FROM_SQUARE), log_ratio - rise)


def refined(textbook: Array, accurate: Array) -> Array:
    """The accurate value, with the textbook formula's derivatives, which cancel far less."""
    return _with_value(textbook, lax.stop_gradient(accurate))


@jax.custom_jvp
def _with_value(textbook: Array, accurate: Array) -> Array:
    return jnp.where(jnp.isnan(textbook), textbook, accurate)  # An invalid parameter must show.


@_with_value.defjvp
def _with_value_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _with_value(*primals), tangents[0]
