"""The modified Bessel functions of orders zero and one."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from quincunx.special.elementary import LOG_SQRT_TWO_PI, reciprocal
from quincunx.special.elementwise import elementwise, polynomial

_TERMS = 96  # That `ive` sums: twelve standard deviations on each side, or more.
# Both series, and their derivatives, are exact to rounding on their side of this.
_LARGE = 20.0
# In (x / _LARGE)^2, so that no coefficient underflows in float32. The first term, 1, is left out.
_POWER_SERIES = tuple((_LARGE / 2) ** (2 * k) / math.factorial(k) ** 2 for k in range(1, 37))
_ASYMPTOTIC = tuple(
    math.prod(range(1, 2 * k, 2)) ** 2 / (math.factorial(k) * (8 * _LARGE) ** k)
    for k in range(1, 27)
)

# I1 is the derivative of I0.
_POWER_SERIES_1 = tuple(2 * k * c / _LARGE**2 for k, c in enumerate(_POWER_SERIES, 1))
_ASYMPTOTIC_1 = tuple(-c * (2 * k + 1) / (2 * k - 1) for k, c in enumerate(_ASYMPTOTIC, 1))


@elementwise
def log_i0e(x: Array) -> Array:
    """log(I0(x)) - x, for x >= 0. Its derivative is I1(x) / I0(x) - 1."""
    is_large = x > _LARGE
    small, large = jnp.where(is_large, 0, x), jnp.where(is_large, x, _LARGE)
    square, inverse = (small / _LARGE) ** 2, _LARGE * reciprocal(large)
    rest = jnp.where(
        is_large,
        inverse * polynomial(inverse, _ASYMPTOTIC),
        square * polynomial(square, _POWER_SERIES),
    )
    return jnp.log1p(rest) - jnp.where(is_large, 0.5 * jnp.log(large) + LOG_SQRT_TWO_PI, small)


@elementwise
def i1e(x: Array) -> Array:
    """I1(x) exp(-|x|)."""
    is_large = abs(x) > _LARGE
    small, large = jnp.where(is_large, 0, x), jnp.where(is_large, abs(x), _LARGE)
    near = small * polynomial((small / _LARGE) ** 2, _POWER_SERIES_1) * jnp.exp(-abs(small))
    far = polynomial(_LARGE * reciprocal(large), (1.0, *_ASYMPTOTIC_1))
    return jnp.where(is_large, jnp.sign(x) * far / jnp.sqrt(2 * math.pi * large), near)


@elementwise
def ive(order: Array, x: Array) -> Array:
    """I_order(x) exp(-x), for x >= 0 and an order that is whole or above -1.

    The power series' terms form a bell, so where that is wide every few stand for them all.
    """
    order = jnp.where(order <= -1, jnp.where(order % 1 == 0, -order, jnp.nan), order)[..., None]
    x = x[..., None]
    root = lax.stop_gradient(jnp.hypot(order, x))
    peak, width = lax.stop_gradient((0.5 * (root - order), 0.5 * x / jnp.sqrt(root + 1)))
    stride = jnp.maximum(jnp.floor(0.5 * width), 1)
    k = jnp.maximum(jnp.floor(peak) - _TERMS // 2 * stride, 0) + stride * jnp.arange(_TERMS)
    log_terms = xlogy(2 * k + order, 0.5 * x) - lax.lgamma(k + 1) - lax.lgamma(k + order + 1)
    return jnp.sum(stride * jnp.exp(log_terms - x), axis=-1)
