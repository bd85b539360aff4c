"""The logarithm of the standard normal distribution function, and its inverse."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.special.elementary import LOG_HALF, LOG_SQRT_TWO_PI, one_minus_exp, reciprocal
from quincunx.special.elementwise import elementwise, polynomial

# Below this the asymptotic series is exact to rounding. Above it float32's erfc does not underflow.
_FAR = -12.0
_ASYMPTOTIC = tuple(float(math.prod(range(-1, -2 * k, -2))) for k in range(15))

# Abramowitz and Stegun 26.2.23: a quantile to within 4.5e-4.
_GUESS_NUMERATOR = (2.515517, 0.802853, 0.010328)
_GUESS_DENOMINATOR = (1.0, 1.432788, 0.189269, 0.001308)


@elementwise
def log_ndtr(x: Array) -> Array:
    """The log of the probability that a standard normal is below x."""
    return _log_ndtr(x)


@elementwise
def ndtri_exp(log_p: Array) -> Array:
    """The x at which `log_ndtr(x)` is `log_p`."""
    return _ndtri_exp(log_p)


@elementwise
def erfcx(x: Array) -> Array:
    """exp(x^2) erfc(x), which stays accurate where erfc underflows."""
    z = -math.sqrt(2.0) * x
    is_far = z < _FAR
    near = jnp.where(is_far, 0, x)
    far = math.sqrt(2.0 / math.pi) * _far_mills_ratio(jnp.where(is_far, z, _FAR))
    return jnp.where(is_far, far, jnp.exp(near * near) * lax.erfc(near))


@jax.custom_jvp
def _log_ndtr(x: Array) -> Array:
    is_far = x < _FAR
    tail = 0.5 * lax.erfc(abs(x) * math.sqrt(0.5))
    exponent = jnp.where(is_far, -0.5 * x * x - LOG_SQRT_TWO_PI, 0)
    below = exponent + jnp.log(jnp.where(is_far, _far_mills_ratio(x), tail))
    return jnp.where(x > 0, jnp.log1p(-tail), below)


@_log_ndtr.defjvp
def _log_ndtr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    value = _log_ndtr(x)
    return value, _slope(x, value) * dx


def _far_mills_ratio(x: Array) -> Array:
    """The distribution function over the density, for x below `_FAR`."""
    inverse = reciprocal(x)
    return -inverse * polynomial(inverse * inverse, _ASYMPTOTIC)


def _slope(x: Array, log_p: Array) -> Array:
    """The derivative of `log_ndtr` at x, where its value is `log_p`. Zero if x is not finite."""
    is_far, is_near = (x < _FAR) & (x > -jnp.inf), (x >= _FAR) & (x < jnp.inf)
    near = jnp.where(is_near, x, 0)
    log_slope = jnp.where(is_near, -0.5 * near * near - LOG_SQRT_TWO_PI - log_p, -jnp.inf)
    far = reciprocal(_far_mills_ratio(jnp.where(is_far, x, _FAR)))
    return jnp.where(is_far, far, jnp.exp(log_slope))


@jax.custom_jvp
def _ndtri_exp(log_p: Array) -> Array:
    is_upper = log_p > LOG_HALF
    target = jnp.where(is_upper, jnp.log(one_minus_exp(log_p)), log_p)
    t = math.sqrt(2) * jnp.sqrt(-target)
    x = polynomial(t, _GUESS_NUMERATOR) / polynomial(t, _GUESS_DENOMINATOR) - t
    for _ in range(2):
        value = _log_ndtr(x)
        step = (target - value) / _slope(x, value)
        # Where x squared overflows, the guess is exact already.
        x += jnp.where(jnp.isfinite(step), step, 0)
    x = jnp.where(target == -jnp.inf, target, x)
    return jnp.where(is_upper, -x, x)


@_ndtri_exp.defjvp
def _ndtri_exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    x = _ndtri_exp(*primals)
    slope = jnp.where(jnp.isfinite(x), _slope(x, *primals), jnp.inf)
    return x, reciprocal(slope) * tangents[0]
