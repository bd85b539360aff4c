"""Quantiles of any scalar distribution, from its tail probabilities."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.constraints import bounds

if TYPE_CHECKING:
    from quincunx.probability.distribution import Distribution

# A probability that was computed as a step of a discrete CDF must land on that step.
_STEP_TOLERANCE = 256


def search_quantile(distribution: "Distribution", log_cdf: Array, log_sf: Array) -> Array:
    """The least value whose CDF reaches the target, with its implicit derivatives."""
    uses_lower = log_cdf < log_sf  # The smaller tail has the digits.
    target = jnp.where(uses_lower, log_cdf, -log_sf)

    shape = np.broadcast_shapes(target.shape, distribution.batch_shape)
    like = jnp.zeros(shape, jnp.result_type(target, *jax.tree.leaves(distribution)))
    fixed, goal = jax.tree.map(_without_gradient, (distribution, target))
    if fixed.support.is_discrete:
        goal -= _STEP_TOLERANCE * np.finfo(like.dtype).eps * jnp.abs(goal)
        least, most = (jnp.full_like(like, bound) for bound in bounds(fixed.support))
        return _gallop(lambda count: _height(fixed, count, uses_lower) < goal, least, most)
    root = bisect(lambda value: _height(fixed, value, uses_lower) >= goal, like)
    return _following(root, distribution, target, uses_lower)


def _height(distribution: "Distribution", value: Array, uses_lower: Array) -> Array:
    """A function of the chosen tail that rises with the value."""
    lower, upper = distribution._tails(value)
    return jnp.where(uses_lower, lower, -upper)


def _gallop(is_too_low: Callable[[Array], Array], least: Array, most: Array) -> Array:
    """Strides from the lowest count double until one passes the answer, and then halve."""

    def next_probe(below: Array, above: Array, stride: Array) -> tuple[Array, Array]:
        probe = jnp.minimum(below + stride, jnp.floor(0.5 * below + 0.5 * above))
        return probe, (below < probe) & (probe < above)

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        below, above, stride = state
        probe, is_open = next_probe(*state)
        is_short = is_too_low(probe)  # Not so for NaN, which ends the search.
        below = jnp.where(is_open & is_short, probe, below)
        return below, jnp.where(is_open & ~is_short, probe, above), 2 * stride

    epsilon = np.finfo(least.dtype).eps
    below = jnp.maximum(least - 1, -1 / epsilon)
    start = below, most, jnp.maximum(jnp.ceil(jnp.abs(below) * epsilon), 1)
    return lax.while_loop(lambda state: next_probe(*state)[1].any(), narrow, start)[1]


def bisect(has_reached: Callable[[Array], Array], like: Array) -> Array:
    """Halves the list of all floats, so any scale takes one step for each bit."""
    integer = np.dtype(f"i{like.dtype.itemsize}")
    top = np.array(np.inf, like.dtype).view(integer)

    def as_float(rank: Array) -> Array:
        size = lax.bitcast_convert_type(jnp.abs(rank), like.dtype)
        # XLA treats subnormal numbers as zero in some operations only.
        return jnp.where(size < np.finfo(like.dtype).tiny, 0, jnp.where(rank < 0, -size, size))

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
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
