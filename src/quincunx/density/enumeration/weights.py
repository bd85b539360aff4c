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
    stand_in = jnp.where(total < 0.0, -np.inf, np.nan)
    return jnp.where((total > IMPOSSIBLE / 2) & (total < _INVALID / 2), total, stand_in)


@jax.custom_jvp
def log_sum(log_weights: Array) -> Array:
    """Over the first axis."""
    return log_sum_and_shares(log_weights)[0]


@log_sum.defjvp
def _log_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    total, shares = log_sum_and_shares(*primals)
    return total, jnp.sum(shares * tangents[0], 0)


def log_sum_and_shares(log_weights: Array) -> tuple[Array, Array]:
    top = lax.stop_gradient(jnp.max(log_weights, 0))
    weights = jnp.exp(log_weights - top)
    total = jnp.sum(weights, 0)
    return top + jnp.log(total), weights * (1.0 / total)


def draw(log_weights: Array, uniforms: Array) -> Array:
    """A position on the first axis for each of the `uniforms`, in proportion to its weight."""
    weights = jnp.exp(log_weights - jnp.max(log_weights, 0))
    if len(weights) > _SHORT:
        sums = jnp.cumsum(weights, 0)
        return jnp.sum(sums[:-1] <= uniforms * sums[-1], 0, dtype=np.int32)
    *partial_sums, total = accumulate(jnp.unstack(weights))
    threshold = uniforms * total
    passed = ((x <= threshold).astype(np.int32) for x in partial_sums)
    return reduce(jnp.add, passed, jnp.zeros(threshold.shape, np.int32))
