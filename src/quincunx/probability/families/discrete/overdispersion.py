"""The terms of a Poisson count whose rate is Gamma, accurate for any count and concentration.

Counts whose chances are Dirichlet are such counts, conditioned on their sum.
"""

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.probability.families.discrete.saddle import below_tangent, log_drop, log_peak
from quincunx.special import stirling_error
from quincunx.special.elementary import log1p_ratio, reciprocal
from quincunx.special.elementwise import elementwise


@elementwise
def log_dispersed_peak(count: Array, concentration: Array) -> Array:
    """The negative binomial's log probability of `count` when its mean is `count`."""
    errors = stirling_error(concentration + count) - stirling_error(concentration)
    widening = errors - 0.5 * log1p_ratio(count, concentration)
    return jnp.where(count == 0.0, 0.0, log_peak(count) + widening)


@jax.custom_jvp
def log_dispersed_drop(count: Array, concentration: Array, mean: Array) -> Array:
    """The rest of that log probability, for any mean."""
    ratio, rise = _update(count, concentration, mean)
    return log_drop(count, mean * ratio) + concentration * below_tangent(jnp.log(ratio), rise)


@log_dispersed_drop.defjvp
def _drop_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    count, concentration, mean = primals
    ratio, rise = _update(*primals)
    share = concentration * reciprocal(concentration + mean)
    # Written so that a count of zero keeps its derivatives at a mean of zero.
    per_mean = count * reciprocal(jnp.where((count == 0.0) | (mean == 0.0), 1.0, mean))
    change = below_tangent(jnp.log(ratio), rise) * tangents[1]
    return log_dispersed_drop(*primals), change + share * (per_mean - 1.0) * tangents[2]


def log_share(count: Array, concentration: Array, trials_per_concentration: Array) -> Array:
    """One category's term in a Dirichlet-multinomial, given the ratio of the two totals.

    The terms' sum, less `log_dispersed_peak` of the totals, is the log probability. That does not
    depend on the ratio, so the ratio gets no gradient.
    """
    drop = _drop_in_proportion(count, concentration, concentration * trials_per_concentration)
    return log_dispersed_peak(count, concentration) + drop


@jax.custom_jvp
def _drop_in_proportion(count: Array, concentration: Array, mean: Array) -> Array:
    return log_dispersed_drop(count, concentration, mean)


@_drop_in_proportion.defjvp
def _proportion_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    ratio, rise = _update(*primals)
    log_ratio = jnp.log(ratio)
    slope = jnp.where(abs(rise) < 0.5, below_tangent(log_ratio, rise) + rise, log_ratio)
    return _drop_in_proportion(*primals), slope * tangents[1]


def _update(count: Array, concentration: Array, mean: Array) -> tuple[Array, Array]:
    """The factor by which seeing `count` changes the expected rate, and that factor less 1."""
    inverse = reciprocal(concentration + mean)
    return (concentration + count) * inverse, (count - mean) * inverse
