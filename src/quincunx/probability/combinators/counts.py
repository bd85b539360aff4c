"""Quantiles of counts, in a number of steps that grows with the count."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.constraints import bounds
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.terms import float_type

# A probability that was computed as a step of the CDF must land on that step.
_STEP_TOLERANCE = 256


def search_count(distribution: Distribution, log_cdf: Array, log_sf: Array) -> Array:
    """The least count whose CDF reaches the target.

    Strides from the lowest count double until one passes it, and then the bracket is halved. Most
    truncated counts are small, and bisecting the list of all floats would take 64 steps for each.
    """
    distribution, log_cdf, log_sf = jax.tree.map(
        lambda leaf: lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf,
        (distribution, log_cdf, log_sf),
    )
    dtype = float_type((distribution, log_cdf))
    limits = np.finfo(dtype)
    uses_lower = log_cdf < log_sf
    goal = jnp.where(uses_lower, log_cdf, -log_sf)
    goal -= _STEP_TOLERANCE * limits.eps * jnp.abs(goal)

    def next_probe(below: Array, above: Array, stride: Array) -> tuple[Array, Array]:
        probe = jnp.minimum(below + stride, jnp.floor(0.5 * below + 0.5 * above))
        return probe, (below < probe) & (probe < above)

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        below, above, stride = state
        probe, is_open = next_probe(*state)
        lower, upper = distribution._tails(probe)
        is_short = jnp.where(uses_lower, lower, -upper) < goal  # Not so for NaN, which ends it.
        below = jnp.where(is_open & is_short, probe, below)
        return below, jnp.where(is_open & ~is_short, probe, above), 2 * stride

    shape = np.broadcast_shapes(goal.shape, distribution.batch_shape)
    least, most = (jnp.full(shape, bound, dtype) for bound in bounds(distribution.support))
    below = jnp.maximum(least - 1, -1 / limits.eps)
    start = below, most, jnp.maximum(jnp.ceil(jnp.abs(below) * limits.eps), 1)
    return lax.while_loop(lambda state: next_probe(*state)[1].any(), narrow, start)[1]
