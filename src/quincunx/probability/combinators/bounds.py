"""Arithmetic on bounds, which may be infinite.

A bound that is a Python number stays one, so that an absent bound costs nothing and a present one
never widens float32.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, is_traced, namespace
from quincunx.probability.constraints import is_constant
from quincunx.probability.constraints.scalars import is_absent


def choose(condition: Numeric, if_true: Numeric, if_false: Numeric) -> Numeric:
    """`where`, which stages nothing if one known flag decides."""
    if not is_traced(condition) and np.ndim(condition) == 0:
        return if_true if condition else if_false
    # NumPy would turn two Python numbers into float64.
    is_weak = isinstance(if_true, float) and isinstance(if_false, float)
    xp = jnp if is_weak else namespace(condition, if_true, if_false)
    return xp.where(condition, if_true, if_false)


def larger(bound: Numeric, other: Numeric) -> Numeric:
    """The maximum. A tie or a NaN gives `bound`, with all of the gradient."""
    if is_constant(bound, -math.inf) or is_constant(other, math.inf):
        return other
    if is_constant(other, -math.inf) or is_constant(bound, math.inf):
        return bound
    return choose(_array(other) > _array(bound), other, bound)


def smaller(bound: Numeric, other: Numeric) -> Numeric:
    """The minimum, in the manner of `larger`."""
    if is_constant(bound, math.inf) or is_constant(other, -math.inf):
        return other
    if is_constant(other, math.inf) or is_constant(bound, -math.inf):
        return bound
    return choose(_array(other) < _array(bound), other, bound)


def floor(bound: Numeric) -> Numeric:
    return float(np.floor(bound)) if isinstance(bound, float) else namespace(bound).floor(bound)


def ceil(bound: Numeric) -> Numeric:
    return float(np.ceil(bound)) if isinstance(bound, float) else namespace(bound).ceil(bound)


def is_finite(bound: Numeric) -> Numeric:
    return namespace(bound).isfinite(bound)


def finite_or(substitute: Numeric, bound: Numeric) -> Numeric:
    return choose(is_finite(bound), bound, substitute)


def nudged(bound: Numeric, direction: int, dtype: np.dtype) -> Numeric:
    """A float or two above the bound, or below it, and never a subnormal one, which XLA flushes."""
    if is_absent(bound):
        return bound
    exact: Array = jnp.asarray(bound, dtype)
    limits = np.finfo(dtype)
    size = jnp.abs(lax.stop_gradient(finite_or(0.0, exact)))
    return exact + direction * jnp.maximum(size * limits.eps, limits.tiny)


def snapped(value: Numeric, *bounds: Numeric) -> Numeric:
    """The value, or a bound from which it differs only because one of the two is float32."""
    result = value
    for bound in bounds:
        types = {getattr(number, "dtype", None) for number in (value, bound)}
        if types == {np.dtype(np.float32), np.dtype(np.float64)}:
            xp = namespace(result, bound)
            with np.errstate(over="ignore"):
                is_same = xp.asarray(value, np.float32) == xp.asarray(bound, np.float32)
            result = xp.where(is_same, bound, result)
    return result


def _array(bound: Numeric) -> Numeric:
    """Comparing a concrete JAX array would stage the comparison."""
    return bound if isinstance(bound, float) else namespace(bound).asarray(bound)
