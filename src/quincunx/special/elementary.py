"""Combinations of exp and log that cancel or overflow when written the obvious way."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.special.elementwise import elementwise, polynomial

LOG_HALF = math.log(0.5)
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)

_ATANH_SERIES = tuple(2 / k for k in range(3, 35, 2))


@elementwise
def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0."""
    return _log1mexp(x)


@jax.custom_jvp
def _log1mexp(x: Array) -> Array:
    return jnp.where(x > LOG_HALF, jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


@_log1mexp.defjvp
def _log1mexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    value = _log1mexp(x)
    return value, -jnp.exp(jnp.where(x < 0, x - value, -jnp.inf)) * dx


@elementwise
def log1pmx(x: Array) -> Array:
    """log(1 + x) - x."""
    return _log1pmx(x)


@jax.custom_jvp
def _log1pmx(x: Array) -> Array:
    plain = jnp.where(x == jnp.inf, -x, jnp.log1p(x) - x)
    return jnp.where(abs(x) < 0.5, log1pmx_near_zero(x), plain)


@_log1pmx.defjvp
def _log1pmx_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    inside = jnp.where((x > -1) & (x < jnp.inf), x, 0)
    # Each form has an accurate derivative of its own where it is used.
    slope = jnp.where(inside < 1, -inside / (1 + inside), 1 / (1 + inside) - 1)
    return _log1pmx(x), slope * dx


@jax.custom_jvp
def log1pmx_near_zero(x: Array) -> Array:
    """log(1 + x) - x for |x| <= 1/2."""
    # log(1 + x) = 2 atanh(s), whose first term less x is -x s.
    s = x / (2 + x)
    return s * (s * s * polynomial(s * s, _ATANH_SERIES) - x)


log1pmx_near_zero.defjvps(lambda dx, _, x: -x / (1 + x) * dx)


@jax.custom_jvp
def one_minus_exp(x: Array) -> Array:
    """JAX differentiates expm1 as expm1(x) + 1, which rounds to zero for very negative x."""
    return -jnp.expm1(x)


one_minus_exp.defjvps(lambda dx, _, x: -jnp.exp(x) * dx)


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, with derivatives that divide no further."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = reciprocal(*primals)
    return value, -value * tangents[0] * value


@jax.custom_jvp
def log1p_ratio(p: Array, q: Array) -> Array:
    """log(1 + p / q), with a derivative that does not square a tiny q."""
    return jnp.log1p(p / q)


@log1p_ratio.defjvp
def _log1p_ratio_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (p, q), (dp, dq) = primals, tangents
    inverse = reciprocal(p + q)
    return log1p_ratio(p, q), inverse * dp - p * inverse / q * dq


def log_and_log_complement(p: Array) -> tuple[Array, Array]:
    """log(p) and log(1 - p), with zero derivatives where they are not finite."""
    inside = (p > 0) & (p < 1)
    safe = jnp.where(inside, p, 0.5)

    def limit(is_zero: Array, is_one: Array) -> Array:
        return jnp.where(is_zero, -jnp.inf, jnp.where(is_one, 0, jnp.nan))

    return (
        jnp.where(inside, jnp.log(safe), limit(p == 0, p == 1)),
        jnp.where(inside, jnp.log1p(-safe), limit(p == 1, p == 0)),
    )
