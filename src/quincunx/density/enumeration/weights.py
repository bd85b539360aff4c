"""Log weights, with huge finite numbers standing for -inf and NaN.

Then plain addition does what is wanted: an impossible state stays impossible even if it also makes
a parameter invalid, a possible state that does so outweighs all others, and no inf - inf arises.
"""

from functools import reduce
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

IMPOSSIBLE = -1e150
# Lower still, for a label's own site. If no state is possible, a draw then blames another site.
OUT_OF_SUPPORT = -1e200
_INVALID = 1e100
_SHORT = 8  # Up to this many states are worth a line of code each.


def encoded(log_weights: Array, impossible: float) -> Array:
    stand_in = jnp.where(log_weights < 0.0, impossible, _INVALID)
    return jnp.where(jnp.abs(log_weights) < np.inf, log_weights, stand_in)


def decoded(total: Array) -> Array:
    """By an addition, so that the gradient need not wait for the total in a pass of its own."""
    is_finite = (total > IMPOSSIBLE / 2) & (total < _INVALID / 2)
    return total + jnp.where(is_finite, 0.0, jnp.where(total < 0.0, -np.inf, np.nan))


@jax.custom_jvp
def log_sum(log_weights: Array) -> Array:
    """Over the first axis."""
    return log_sum_and_shares(log_weights)[0]


@log_sum.defjvp
def _log_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    total, shares = log_sum_and_shares(*primals)
    return total, jnp.sum(shares * tangents[0], 0)


def log_sum_and_shares(log_weights: Array) -> tuple[Array, Array]:
    if len(log_weights) == 2:  # One exponential will do.
        first, second = jnp.unstack(log_weights)
        top = jnp.where(first > second, first, second)
        odds = jnp.exp(jnp.where(first > second, second - first, first - second))
        share = 1.0 / (1.0 + odds)
        is_top = lax.broadcasted_iota(np.int64, log_weights.shape, 0) == (first <= second)
        return top + jnp.log1p(odds), jnp.where(is_top, share, odds * share)
    top = lax.stop_gradient(jnp.max(log_weights, 0))
    weights = jnp.exp(log_weights - top)
    total = jnp.sum(weights, 0)
    return top + jnp.log(total), weights * (1.0 / total)


def draw(log_weights: Array, uniforms: Array) -> Array:
    """A position on the first axis for each of the `uniforms`, in proportion to its weight."""
    if len(log_weights) == 2:
        odds = jnp.exp(log_weights[1] - log_weights[0])
        return ((1.0 - uniforms) * odds > uniforms).astype(np.int32)
    weights = jnp.exp(log_weights - jnp.max(log_weights, 0))
    if len(weights) > _SHORT:
        sums = jnp.cumsum(weights, 0)
        return jnp.sum(sums[:-1] <= uniforms * sums[-1], 0, dtype=np.int32)
    *partial_sums, total = accumulate(jnp.unstack(weights))
    threshold = uniforms * total
    passed = ((x <= threshold).astype(np.int32) for x in partial_sums)
    return reduce(jnp.add, passed, jnp.zeros(threshold.shape, np.int32))
