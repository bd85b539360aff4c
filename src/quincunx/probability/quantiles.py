"""Quantiles of any scalar distribution, from its tail probabilities."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

if TYPE_CHECKING:
    from quincunx.probability.distribution import Distribution

# A probability that was computed as a step of a discrete CDF must land on that step.
_STEP_TOLERANCE = 256


def search_quantile(distribution: "Distribution", log_cdf: Array, log_sf: Array) -> Array:
    """The least value whose CDF reaches the target, with its implicit derivatives."""
    is_discrete = distribution.support.is_discrete
    uses_lower = log_cdf < log_sf  # The smaller tail has the digits.
    target = jnp.where(uses_lower, log_cdf, -log_sf)

    shape = np.broadcast_shapes(target.shape, distribution.batch_shape)
    like = jnp.zeros(shape, jnp.result_type(target, *jax.tree.leaves(distribution)))
    fixed, goal = jax.tree.map(_without_gradient, (distribution, target))
    if is_discrete:
        goal -= _STEP_TOLERANCE * np.finfo(like.dtype).eps * jnp.abs(goal)
    root = _bisect(lambda value: _height(fixed, value, uses_lower) >= goal, like)
    if is_discrete:
        return root
    return _following(root, distribution, target, uses_lower)


def _height(distribution: "Distribution", value: Array, uses_lower: Array) -> Array:
    """A function of the chosen tail that rises with the value."""
    lower, upper = distribution._tails(value)
    return jnp.where(uses_lower, lower, -upper)


def _bisect(has_reached: Any, like: Array) -> Array:
    """Halves the list of all floats, so any scale takes one step for each bit."""
    integer = np.dtype(f"i{like.dtype.itemsize}")
    top = np.array(np.inf, like.dtype).view(integer)

    def as_float(rank: Array) -> Array:
        size = lax.bitcast_convert_type(jnp.abs(rank), like.dtype)
        # XLA treats subnormal numbers as zero in some operations only.
        return jnp.where(size < np.finfo(like.dtype).tiny, 0, jnp.where(rank < 0, -size, size))

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low | high) - ((low ^ high) >> 1)  # Rounds up, and cannot overflow.
        reached = has_reached(as_float(middle))
        return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

    ends = jnp.full(like.shape, -top), jnp.full(like.shape, top)
    return as_float(lax.fori_loop(0, 8 * integer.itemsize, halve, ends)[1])


@jax.custom_jvp
def _following(
    root: Array, distribution: "Distribution", target: Array, uses_lower: Array
) -> Array:
    return root


@_following.defjvp
def _following_tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    _, distribution, target, uses_lower = primals
    root = _following(*primals)

    _, rise = jax.jvp(lambda d: _height(d, root, uses_lower), (distribution,), (tangents[1],))
    log_slope = distribution._score(root) - jnp.where(uses_lower, target, -target)
    return root, (tangents[2] - rise) * jnp.exp(-log_slope)


def _without_gradient(leaf: Any) -> Any:
    return lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf
