"""JAX's special functions that have no polynomial of their own."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.special.bessel import i1e, log_i0e
from quincunx.special.incomplete_beta import betainc
from quincunx.special.incomplete_gamma import gammainc, gammaincc

# The Bernoulli numbers B2 to B16.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# A negative argument takes one step for each unit that it lies below zero.
_LOWEST = -1e6


def _sinpi(x: Array) -> Array:
    """The nearest whole number is taken off first, which is exact."""
    whole = jnp.round(x)
    value = jnp.where(whole % 2 == 0, 1, -1) * jnp.sin(np.pi * (x - whole))
    return jnp.where(x == whole, 0 * x, value)


def _cospi(x: Array) -> Array:
    whole = jnp.round(x)
    return jnp.where(whole % 2 == 0, 1, -1) * jnp.sin(np.pi * (0.5 - abs(x - whole))) + 0.0


def _lower_gamma(a: Array, x: Array) -> Array:
    """JAX takes a shape of zero for its limit. So do the next two."""
    return jnp.where((a == 0) & (x > 0), 1, gammainc(a, x))


def _upper_gamma(a: Array, x: Array) -> Array:
    return jnp.where((a == 0) & (x > 0), 0, gammaincc(a, x))


def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    is_inside = (x >= 0) & (x <= 1)
    all_at_zero, all_at_one = is_inside & (a == 0) & (b > 0), is_inside & (b == 0) & (a > 0)
    return jnp.where(all_at_zero, x > 0, jnp.where(all_at_one, x == 1, betainc(a, b, x)))


def _lower_gamma_slope(a: Array, x: Array) -> Array:
    slope: Array = jax.jvp(lambda a: gammainc(a, x), (a,), (jnp.ones_like(a),))[1]
    return slope


def _polygamma(n: Array, x: Array) -> Array:
    order = n.astype(np.float64)
    factorial = jnp.round(jnp.exp(lax.lgamma(order + 1)))
    value = jnp.where(order % 2 == 1, factorial, -factorial) * _zeta(
        order + 1, x.astype(np.float64)
    )
    value = jnp.where(n == 0, lax.digamma(x), value.astype(x.dtype))
    return jnp.where((n >= 0) & (n == jnp.floor(n)), value, jnp.nan)


def _zeta(s: Array, q: Array) -> Array:
    """Hurwitz's function: the sum of (q + k)^-s over k >= 0."""
    value: Array = jnp.vectorize(_zeta_of_scalars)(s.astype(np.float64), q.astype(np.float64))
    return value.astype(q.dtype)


def _zeta_of_scalars(s: Array, q: Array) -> Array:
    is_pole = (q <= 0) & (q == jnp.floor(q))
    is_regular = (s > 1) & (q > _LOWEST) & ~is_pole & ((q > 0) | (s == jnp.floor(s)))
    far = 8 + 1.5 * s

    def continues(state: tuple[Array, Array, Array]) -> Array:
        q, term, total = state
        # With a large s the terms vanish long before q is far enough for the remainder's formula.
        return is_regular & (q < far) & ((q <= 2) | (term > 1e-18 * abs(total)))

    def add_term(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        q, _, total = state
        term = q**-s
        return q + 1, term, total + term

    q, _, total = lax.while_loop(continues, add_term, (q, jnp.ones_like(q), jnp.zeros_like(q)))
    total += jnp.where(q < far, 0, _remainder(s, q))
    is_infinite = (s == 1) | (is_pole & (s > 1) & (s % 2 == 0))
    return jnp.where(is_regular, total, jnp.where(is_infinite, jnp.inf, jnp.nan))


def _remainder(s: Array, q: Array) -> Array:
    """The sum for a large q, by the Euler-Maclaurin formula."""
    inverse = 1 / q
    factor, total = 0.5 * s * inverse, jnp.full_like(q, 0.5)
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        total += bernoulli * factor
        factor *= (s + (2 * k - 1)) * (s + 2 * k) * inverse**2 * (1 / ((2 * k + 1) * (2 * k + 2)))
    return q ** (1 - s) * (1 / (s - 1) + inverse * total)


SPECIAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "bessel_i0e": lambda x: jnp.exp(log_i0e(abs(x))),
    "bessel_i1e": i1e,
    "igamma": _lower_gamma,
    "igammac": _upper_gamma,
    "igamma_grad_a": _lower_gamma_slope,
    "regularized_incomplete_beta": _incomplete_beta,
    "polygamma": _polygamma,
    "zeta": _zeta,
    # From JAX 0.12.
    "sinpi": lambda x, **_: _sinpi(x),
    "cospi": lambda x, **_: _cospi(x),
    "tanpi": lambda x, **_: _sinpi(x) / _cospi(x),
    "asinpi": lambda x, **_: jnp.arcsin(x) / np.pi,
    "acospi": lambda x, **_: jnp.arccos(x) / np.pi,
    "atanpi": lambda x, **_: jnp.arctan(x) / np.pi,
    "atan2pi": lambda y, x, **_: jnp.arctan2(y, x) / np.pi,
    "exp2m1": lambda x, **_: jnp.expm1(math.log(2) * x),
    "log2p1": lambda x, **_: jnp.log1p(x) / math.log(2),
}
