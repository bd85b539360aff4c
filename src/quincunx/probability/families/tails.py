"""Ways from one tail of a distribution to both, and back, that lose no digits."""

import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric
from quincunx.probability.families.terms import LOG_TWO, exp_or_infinity
from quincunx.special import log1mexp
from quincunx.special.elementwise import Pair, swapped_unless

# Below the exponential of this, a probability and its cumulative hazard are the same float.
_NEGLIGIBLE = -40.0


def both_tails(is_lower: Numeric, log_tail: Array) -> Pair:
    """The logs of the lower and upper tails, from the one that `is_lower` names."""
    return swapped_unless(is_lower, log_tail, log1mexp(log_tail))


def from_smaller_tail(log_cdf: Array, log_sf: Array) -> Pair:
    """Both logs again, with the one nearer zero recomputed from the other, which has the digits."""
    is_lower = log_cdf < log_sf
    return both_tails(is_lower, jnp.where(is_lower, log_cdf, log_sf))


def folded(z: Array) -> Array:
    """abs(z), whose derivative at zero is that of the side on which `unfolded_tails` puts it."""
    return jnp.where(z < 0.0, -z, z)


def unfolded_tails(z: Array, log_outside: Array) -> Pair:
    """The tails of a distribution that is symmetric about zero, given log P(abs(Z) > abs(z))."""
    return both_tails(z < 0.0, log_outside - LOG_TWO)


def folded_level(log_cdf: Array, log_sf: Array) -> Pair:
    """The inverse of `unfolded_tails`: the sign of z, and log P(abs(Z) > abs(z))."""
    is_lower = log_cdf < log_sf
    log_outside = jnp.where(is_lower, log_cdf, log_sf) + LOG_TWO
    return jnp.where(is_lower, -1.0, 1.0), log_outside


def cloglog(log_p: Array) -> Array:
    """log(-log(1 - p)): the log of the cumulative hazard at which the CDF is p."""
    is_tiny = log_p < _NEGLIGIBLE
    return jnp.where(is_tiny, log_p, jnp.log(-log1mexp(jnp.where(is_tiny, -1.0, log_p))))


def hazard_tails(log_hazard: Array) -> Pair:
    """The logs of both tails, from the log of the cumulative hazard."""
    is_tiny, log_sf = log_hazard < _NEGLIGIBLE, -exp_or_infinity(log_hazard)
    return jnp.where(is_tiny, log_hazard, log1mexp(jnp.where(is_tiny, -1.0, log_sf))), log_sf


def hazard_level(log_cdf: Array, log_sf: Array) -> Array:
    """The inverse of `hazard_tails`."""
    is_lower = log_cdf < log_sf
    from_lower = cloglog(jnp.where(is_lower, log_cdf, -1.0))
    return jnp.where(is_lower, from_lower, jnp.log(-jnp.where(is_lower, -1.0, log_sf)))
