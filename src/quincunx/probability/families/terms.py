"""Pieces that several families share."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric
from quincunx.special import log_gamma_ratio, trigamma
from quincunx.special.elementary import log1p_ratio, one_minus_exp, reciprocal

LOG_TWO = math.log(2.0)
_HUGE = 1e18  # Adding 1 to this changes nothing, and float32 holds its square.


def times_log(factor: Numeric, x: Numeric) -> Array:
    """`factor * log(x)`, where 0 log 0 is 0 with a finite gradient.

    The logarithm keeps the shape of `x`, so a scalar's is taken once and data's only once a fit.
    """
    at_zero = x == 0.0
    return with_limit(factor, jnp.log(jnp.where(at_zero, 1.0, x)), at_zero)


def times_log_complement(factor: Numeric, x: Numeric) -> Array:
    """`factor * log(1 - x)`, in the manner of `times_log`."""
    at_one = x == 1.0
    return with_limit(factor, jnp.log1p(-jnp.where(at_one, 0.0, x)), at_one)


def with_limit(factor: Numeric, logarithm: Array, is_singular: Numeric) -> Array:
    """`factor * logarithm`, for a logarithm that stands in for -inf where `is_singular`."""
    limit = jnp.where(factor > 0.0, -math.inf, math.inf)
    return jnp.where(is_singular & (abs(factor) > 0.0), limit, factor * logarithm)


def standardise(value: Numeric, scale: Numeric) -> Numeric:
    """`value / scale`, with one division for each scale, which the gradient then reuses."""
    return value * reciprocal(scale)


@jax.custom_jvp
def log1p_square(z: Array) -> Array:
    """log(1 + z^2), even where the square overflows."""
    is_huge = abs(z) > _HUGE
    return jnp.log1p(jnp.where(is_huge, abs(z), z * z)) * jnp.where(is_huge, 2.0, 1.0)


@log1p_square.defjvp
def _log1p_square_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    factor = jnp.where(abs(z) > _HUGE, 1.0, z)
    return log1p_square(z), 2.0 * factor / (1.0 + z * factor) * dz


def log_ratio(x: Array, scale: Array) -> Array:
    """log(x / scale), which neither cancels near zero nor overflows."""
    is_near = abs(x - scale) < 0.5 * scale
    near = log1p_ratio(jnp.where(is_near, x - scale, 0.0), scale)
    return jnp.where(is_near, near, jnp.log(x) - jnp.log(scale))


def log_or_minus_infinity(x: Array) -> Array:
    """log(x), with a gradient of zero at zero."""
    return jnp.where(x == 0.0, -math.inf, jnp.log(jnp.where(x == 0.0, 1.0, x)))


def exp_or_infinity(x: Array) -> Array:
    """exp(x), with a gradient of zero where it overflows."""
    overflows = x > math.log(np.finfo(x.dtype).max) - 1e-5
    return jnp.where(overflows, math.inf, jnp.exp(jnp.where(overflows, 0.0, x)))


def scaled(scale: Array, quantile: Array) -> Array:
    """`scale * quantile`, with a gradient of zero where a heavy tail's quantile has overflowed."""
    overflows = jnp.isinf(quantile)
    return jnp.where(overflows, quantile, scale * jnp.where(overflows, 0.0, quantile))


def positive_exp(x: Array) -> Array:
    """exp(x), short of zero and of infinity. The gradient of a clip would divide twice."""
    limits = np.finfo(x.dtype)
    return jnp.exp(lax.clamp(np.log(limits.tiny) + 1e-5, x, np.log(limits.max) - 1e-5))


def strictly_between(draws: Array, low: Numeric, high: Numeric) -> Array:
    """Moves draws that were rounded onto a bound just inside it, and keeps their gradients."""
    fixed, limits = lax.stop_gradient(draws), np.finfo(draws.dtype)
    # Enough to round to the next float, and no further. XLA would flush a subnormal gap.
    gap = jnp.maximum(abs(fixed) * (0.6 * limits.eps), limits.tiny)
    inside = jnp.where(fixed <= low, low + gap, jnp.where(fixed >= high, high - gap, fixed))
    return lax.stop_gradient(inside) + (draws - fixed)


def log_gamma_curvature(x: Numeric, step: Array) -> Array:
    """lgamma(x + 2 step) - 2 lgamma(x + step) + lgamma(x)."""
    # That is an average of trigamma, which two Gaussian nodes give exactly for a short step.
    centre, offset = x + step, step / math.sqrt(6.0)
    short = step**2 * jnp.mean(trigamma(jnp.stack([centre - offset, centre + offset])), axis=0)
    first, second = log_gamma_ratio(jnp.stack(jnp.broadcast_arrays(x, centre)), step)
    return jnp.where(step < 1e-3 * x, short, second - first)


def sum_of_others(parts: Array, total: Numeric = 1.0) -> Array:
    """`total - parts` along the last axis, which would cancel for a part that is nearly all."""
    dominates = parts > 0.75 * total
    rest = jnp.where(dominates, 0.0, parts).sum(-1, keepdims=True)
    return jnp.where(dominates, rest, total - parts)


def moments_from_logs(log_mean: Array, log_excess: Array) -> tuple[Array, Array]:
    """The mean and variance, where `log_excess` is the log of E[X^2] / E[X]^2."""
    return jnp.exp(log_mean), jnp.exp(2.0 * log_mean + log_excess) * one_minus_exp(-log_excess)


def float_type(distribution: object) -> Any:
    """The type of a distribution's draws: that of its parameters."""
    return jnp.result_type(float, *jax.tree.leaves(distribution))
