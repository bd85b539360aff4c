"""Pieces that several families share."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric

LOG_SQRT_TWO_PI = 0.5 * math.log(2.0 * math.pi)


def times_log(factor: Numeric, x: Numeric) -> Array:
    """`factor * log(x)`, where 0 log 0 is 0 with a finite gradient.

    The logarithm keeps the shape of `x`, so a scalar's is taken once and data's only once a fit.
    """
    at_zero = x == 0.0
    return _with_limit(factor, jnp.log(jnp.where(at_zero, 1.0, x)), at_zero)


def times_log_complement(factor: Numeric, x: Numeric) -> Array:
    """`factor * log(1 - x)`, in the manner of `times_log`."""
    at_one = x == 1.0
    return _with_limit(factor, jnp.log1p(-jnp.where(at_one, 0.0, x)), at_one)


def _with_limit(factor: Numeric, logarithm: Array, is_singular: Numeric) -> Array:
    limit = jnp.where(factor > 0.0, -math.inf, math.inf)
    return jnp.where(is_singular & (factor != 0.0), limit, factor * logarithm)


def standardise(value: Numeric, scale: Numeric) -> Numeric:
    """`value / scale`, with one division for each scale, which the gradient then reuses."""
    return value * (1.0 / scale)


def float_type(distribution: object) -> Any:
    """The type of a distribution's draws: that of its parameters."""
    return jnp.result_type(float, *jax.tree.leaves(distribution))
