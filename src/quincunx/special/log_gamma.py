"""Differences of log-gamma functions, arranged so that their large parts cancel on paper."""

import jax.numpy as jnp
from jax import Array, lax

from quincunx.special.elementary import LOG_SQRT_TWO_PI, log1p_ratio, reciprocal
from quincunx.special.elementwise import elementwise, is_shape, polynomial

# Stirling's series is exact to rounding from here on. Smaller arguments are shifted by this much.
SHIFT = 8
_STIRLING = (
    *(1 / 12, -1 / 360, 1 / 1260, -1 / 1680),
    *(1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400),
)

SMALL_SHAPE = 0.1
# Minus Euler's constant, then (-1)^k zeta(k) / k from k = 2.
_TAYLOR_AT_ONE = (
    -0.5772156649015329,
    0.8224670334241132,
    -0.40068563438653143,
    0.27058080842778454,
    -0.207385551028674,
    0.16955717699740822,
    -0.14404989676884614,
    0.12550966952474304,
    -0.11133426586956469,
    0.10009945751278179,
    -0.09095401714582904,
    0.083353840546109,
    -0.0769325164113522,
    0.07143294629536134,
    -0.06666870588242046,
    0.06250095514121304,
)


@elementwise
def stirling_error(x: Array) -> Array:
    """lgamma(x + 1) - (x + 1/2) log(x) + x - log(2 pi) / 2, for x >= 0."""
    is_small, is_large = (x > 0) & (x < SHIFT), x >= SHIFT
    small = jnp.where(is_small, x, 1)
    rescaling = small * log1p_ratio(jnp.full_like(x, SHIFT), small) + 0.5 * jnp.log(small)
    below = log_scaled_gamma(small) + rescaling - LOG_SQRT_TWO_PI
    above = stirling_series(reciprocal(jnp.where(is_large, x, SHIFT)))
    outside = jnp.where(x == 0, jnp.inf, jnp.nan)
    return jnp.where(is_small, below, jnp.where(is_large, above, outside))


@elementwise
def log_gamma_ratio(x: Array, n: Array) -> Array:
    """lgamma(x + n) - lgamma(x), for positive x and x + n."""
    is_valid = is_shape(x) & is_shape(x + n)
    falls = n < 0
    start = jnp.where(is_valid, jnp.where(falls, x + n, x), 1)
    rise = log_rising(start, jnp.where(is_valid, jnp.where(falls, -n, n), 0))
    return jnp.where(is_valid, jnp.where(falls, -rise, rise), jnp.nan)


@elementwise
def log_beta(a: Array, b: Array) -> Array:
    """lgamma(a) + lgamma(b) - lgamma(a + b), for positive a and b."""
    is_valid = is_shape(a) & is_shape(b)
    low = jnp.where(is_valid, jnp.where(a < b, a, b), 1)
    high = jnp.where(is_valid, jnp.where(a < b, b, a), 1)
    return jnp.where(is_valid, lax.lgamma(low) - log_rising(high, low), jnp.nan)


@elementwise
def trigamma(x: Array) -> Array:
    """The second derivative of lgamma."""
    # XLA's polygamma is wrong below about -8, so negative arguments are reflected here.
    is_negative = x < 0
    positive = lax.polygamma(jnp.ones_like(x), jnp.where(is_negative, 1 - x, x))
    sine = jnp.sin(jnp.pi * jnp.where(is_negative, x - jnp.round(x), 0.5))
    value = jnp.where(is_negative, (jnp.pi / sine) ** 2 - positive, positive)
    return jnp.where(x == jnp.inf, 0, value)


def log_scaled_gamma(x: Array) -> Array:
    """lgamma(x) - x log(x + SHIFT) + x, which grows only like log(x)."""
    w = reciprocal(x + SHIFT)
    # The product of (x + k) w over k < SHIFT, with k and SHIFT - k taken together.
    q, w2 = x * w, w * w
    product = q * (q + 4 * w) * (q + 7 * w2) * (q + 12 * w2) * (q + 15 * w2)
    return stirling_series(w) - jnp.log(product * jnp.sqrt(x + SHIFT)) + (LOG_SQRT_TWO_PI - SHIFT)


def lgamma1p(a: Array) -> Array:
    """lgamma(1 + a) for a up to SMALL_SHAPE, without rounding 1 + a."""
    return a * polynomial(a, _TAYLOR_AT_ONE)


def log_rising(x: Array, n: Array) -> Array:
    """lgamma(x + n) - lgamma(x) for n >= 0. Every term vanishes with n, so none cancels."""
    is_shifted = x < SHIFT
    # A long rise needs no shift at its top, and its product there could overflow.
    is_long = is_shifted & (n >= SHIFT)
    bottom, rise = jnp.where(is_shifted, x, 1), jnp.where(is_shifted & ~is_long, n, 0)
    product, growth = bottom, rise
    for k in range(1, SHIFT):
        product, growth = product * (bottom + k), growth * (bottom + rise + k) + rise * product
    shifted = _log_rising_from_large(
        jnp.where(is_shifted, x + SHIFT, x), jnp.where(is_long, n - SHIFT, n)
    )
    return shifted + jnp.where(is_long, jnp.log(product), -log1p_ratio(growth, product))


def _log_rising_from_large(x: Array, n: Array) -> Array:
    u, v = reciprocal(x), reciprocal(x + n)
    # Horner's rule for the series at u^2, and for its divided difference between u^2 and v^2.
    series, slope = _STIRLING[-1] * u * u + _STIRLING[-2], jnp.full_like(v, _STIRLING[-1])
    for coefficient in reversed(_STIRLING[:-2]):
        series, slope = series * (u * u) + coefficient, slope * (v * v) + series
    errors = n * v * u * (series + v * (u + v) * slope)
    return (x - 0.5) * log1p_ratio(n, x) + n * (jnp.log(x + n) - 1) - errors


def stirling_series(inverse: Array) -> Array:
    return inverse * polynomial(inverse * inverse, _STIRLING)
