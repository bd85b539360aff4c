"""Both tails of the skew-normal distribution.

The usual formula, Phi(z) - 2 T(z, a) with Owen's T, cancels to nothing in the short tail. That tail
is twice the mass of a wedge, P(X > h, Y > a X) for standard normals, so the wedge is integrated
itself and the rest follows by addition. Throughout, h and a are non-negative and k is a h.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.special.elementary import log1mexp, reciprocal
from quincunx.special.elementwise import elementwise, swapped_unless
from quincunx.special.normal import log_ndtr

_PEAK = 1 / math.sqrt(2 * math.pi)

# Up to this k, subtracting Owen's T costs under two digits. Beyond it, Laguerre's rule is exact.
_FAR = 2.0
_LEGENDRE = np.polynomial.legendre.leggauss(16)
# The last nodes have weights below 1e-19.
_LAGUERRE = tuple(part[:24] for part in np.polynomial.laguerre.laggauss(40))


@elementwise
def log_skew_normal_tails(z: Array, skewness: Array) -> tuple[Array, Array]:
    """The log probabilities below and above z, under the density 2 phi(z) Phi(skewness z)."""
    is_mirrored = skewness < 0
    z, a = jnp.where(is_mirrored, -z, z), jnp.where(is_mirrored, -skewness, skewness)
    h = jnp.where(z < 0, -z, z)
    log_normal_tail, log_share = log_ndtr(-h), _log_share(h, a)
    log_short = log_normal_tail + log_share
    log_long = log_normal_tail + jnp.log(2 - jnp.exp(log_share))
    below = lax.erf(h * math.sqrt(0.5)) + jnp.exp(log_short)

    is_lower = (z < 0) | (below < 0.5)
    log_lower = jnp.where(z < 0, log_short, jnp.log(jnp.where(z < 0, 1, below)))
    smaller = jnp.where(is_lower, log_lower, log_long)
    return swapped_unless(is_lower != is_mirrored, smaller, log1mexp(smaller))


@jax.custom_jvp
def _log_share(h: Array, a: Array) -> Array:
    """The log of the short tail over the normal's tail, Phi(-h)."""
    is_remote, h, a = _within_range(h, a)
    log_share = jnp.log(_scaled_wedge(h, a) / _scaled_tail(h)) - 0.5 * (a * h) ** 2
    return jnp.where(is_remote, -jnp.inf, log_share)


@_log_share.defjvp
def _log_share_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (is_remote, h, a), (dh, da) = _within_range(*primals), tangents
    inverse = reciprocal(_scaled_wedge(h, a))
    by_h = _PEAK * (reciprocal(_scaled_tail(h)) - 2 * _scaled_tail(a * h) * inverse)
    by_a = -inverse * reciprocal(math.pi * (1 + a * a))
    return _log_share(*primals), jnp.where(is_remote, 0, by_h * dh + by_a * da)


def _within_range(h: Array, a: Array) -> tuple[Array, Array, Array]:
    """Flags and replaces the points at which the scaled wedge would underflow."""
    is_remote = (1 + a) * (h * h + (a * h) ** 2) > 0.01 * np.finfo(h.dtype).max
    return is_remote, jnp.where(is_remote, 1, h), jnp.where(is_remote, 1, a)


def _scaled_tail(x: Array) -> Array:
    """Phi(-x) exp(x^2 / 2), from the slope of log Phi, which is accurate however far out."""
    _, slope = jax.jvp(log_ndtr, (-x,), (jnp.ones_like(x),))
    return _PEAK * reciprocal(slope)


def _scaled_wedge(h: Array, a: Array) -> Array:
    """The short tail times exp((h^2 + k^2) / 2)."""
    is_far = a * h > _FAR
    far = _far_wedge(jnp.where(is_far, h, _FAR), jnp.where(is_far, a * h, _FAR))
    return jnp.where(is_far, far, _near_wedge(jnp.where(is_far, 0, h), a))


def _far_wedge(h: Array, k: Array) -> Array:
    """Owen's integral from a to infinity, in the variable that makes its weight exp(-s)."""
    s, weights = (part.astype(h.dtype) for part in _LAGUERRE)
    square = (k * k)[..., None] + 2 * s
    terms = weights * (h[..., None] * lax.rsqrt(square)) / ((h * h)[..., None] + square)
    return jnp.sum(terms, axis=-1) / math.pi


def _near_wedge(h: Array, a: Array) -> Array:
    """By Owen's T(h, a), or if the wedge is steep by T(k, 1 / a)."""
    is_steep, k = a > 1, a * h
    lesser, greater = jnp.where(is_steep, h, k), jnp.where(is_steep, k, h)
    slope = jnp.where(is_steep, reciprocal(jnp.where(is_steep, a, 1)), a)

    nodes, weights = (part.astype(h.dtype) for part in _LEGENDRE)
    square = (0.5 * (nodes + 1)) ** 2
    heights = jnp.exp(-0.5 * (lesser * lesser)[..., None] * square)
    terms = weights * heights / (1 + (slope * slope)[..., None] * square)
    twice_owen = slope * jnp.sum(terms, axis=-1) / (2 * math.pi)

    tail = _scaled_tail(greater)
    steep = twice_owen - tail * lax.erf(lesser * math.sqrt(0.5))
    return jnp.exp(0.5 * lesser * lesser) * jnp.where(is_steep, steep, tail - twice_owen)
