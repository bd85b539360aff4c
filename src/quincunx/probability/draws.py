"""Gamma draws that do not underflow, with pathwise derivatives."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.noise import Noise
from quincunx.probability.rejection import until_accepted
from quincunx.special.incomplete_gamma import tail_at_log

_TINY = 0.05  # Below this, a direct draw of the logarithm is rejected less often than a body.


class GammaDraws(NamedTuple):
    """Draws of unit rate, as `body * exp(exponent)`. Neither part underflows or loses digits."""

    body: Array
    exponent: Array

    @property
    def log(self) -> Array:
        return jnp.log(self.body) + self.exponent

    @property
    def shares(self) -> Array:
        """Of their sum along the last axis."""
        return _shares(*self)

    @property
    def log_shares(self) -> Array:
        # The greatest stays out of the sum, so that a share of nearly 1 keeps its digits.
        logs, is_greatest = _below_greatest(self.log, self.log)
        others = jnp.sum(jnp.where(is_greatest, 0.0, jnp.exp(logs)), axis=-1, keepdims=True)
        return logs - jnp.log1p(others)

    def times(self, scale: Numeric) -> Array:
        """Scaled draws, which stop short of infinity and of the subnormal numbers."""
        return _scaled(self.body, self.exponent, jnp.asarray(scale, self.body.dtype))


def log_gamma_draws(key: Array, concentration: Numeric, shape: Shape, dtype: Any) -> Array:
    """The logarithms of Gamma draws of unit rate. `concentration` broadcasts to `shape`."""
    return gamma_draws(key, concentration, shape, dtype).log


def gamma_draws(key: Array, concentration: Numeric, shape: Shape, dtype: Any) -> GammaDraws:
    """Like `log_gamma_draws`, before the two parts are joined. They are at least float32."""
    a = jnp.asarray(concentration, jnp.promote_types(dtype, np.float32))
    return GammaDraws(*_body_and_exponent(key, a, tuple(shape)))


@partial(jax.jit, static_argnums=2)
def _body_and_exponent(key: Array, moving: Array, shape: Shape) -> tuple[Array, Array]:
    """Takes one of four routes for each element. A loop that no element needs costs nothing.

    Above 1 the body is Marsaglia and Tsang's draw, and at 1 it is exponential. Below 1 a body drawn
    at a + 1 is shrunk by exp(-Exponential / a). For a tiny `a` the exponent is drawn directly.
    """
    a = lax.stop_gradient(jnp.where((moving > 0.0) & (moving < np.inf), moving, np.nan))
    body_key, exponent_key = jax.random.split(key)

    centre = jnp.where(a < 1.0, a + 2 / 3, a - 1 / 3)
    has_body = ~((a < _TINY) | (a == 1.0))
    spread = lax.rsqrt(9.0 * centre)
    body = until_accepted(_propose_body, body_key, shape, centre, spread, where=has_body)

    right_scale = 1.0 / (1.0 - a)
    right_chance = a / (a + math.e * (1.0 - a))
    left_scale = jnp.minimum(1.0 / a, np.finfo(a.dtype).max / 64)
    sides = left_scale, right_scale, right_chance
    direct = until_accepted(_propose_exponent, exponent_key, shape, *sides, where=a < _TINY)
    is_shrunk = (a >= _TINY) & (a <= 1.0)
    shrinkage = until_accepted(_exponential, exponent_key, shape, -left_scale, where=is_shrunk)
    exponent = jnp.where(is_shrunk, shrinkage, direct)

    body = jnp.where(has_body, body, jnp.where(a == 1.0, -exponent, 1.0))
    return body, _following(moving, body, jnp.where(a < 1.0, exponent, 0.0))


def _propose_body(noise: Noise, centre: Array, spread: Array) -> tuple[Array, Array]:
    t = spread * noise.normal(centre.dtype)
    draw = centre * (1.0 + t) ** 3
    # The test is the slow part. In float32 it moves the chance of acceptance by about 1e-6.
    t, weight = t.astype(np.float32), jnp.minimum(3.0 * centre, 1e30).astype(np.float32)
    # What is left of log(1 + t) after three terms of its series.
    rest = jnp.where(
        abs(t) < 0.1,
        t**4 * (t * (0.2 - t * (1 / 6)) - 0.25),
        jnp.log(1.0 + t) - t * (1.0 - t * (0.5 - t * (1 / 3))),
    )
    return draw, jnp.log(noise.coarse_uniform(np.float32)) < weight * rest


def _exponential(noise: Noise, scale: Array) -> tuple[Array, Array]:
    return scale * noise.exponential(scale.dtype), jnp.asarray(True)


def _propose_exponent(
    noise: Noise, left_scale: Array, right_scale: Array, right_chance: Array
) -> tuple[Array, Array]:
    """exp(a y - exp(y)) is below exp(a y) left of zero, and exp(a y - 1 - y) right of it."""
    dtype = left_scale.dtype
    is_right = noise.coarse_uniform(dtype) < right_chance
    y = noise.exponential(dtype) * jnp.where(is_right, right_scale, -left_scale)
    log_chance = jnp.where(is_right, 1.0 + y, 0.0) - jnp.exp(y)
    return y, jnp.log(noise.coarse_uniform(dtype)) <= log_chance


@jax.custom_jvp
def _scaled(body: Array, exponent: Array, scale: Array) -> Array:
    root = jnp.exp(0.5 * exponent)  # The whole might underflow before a large scale restores it.
    limits = np.finfo(body.dtype)
    return lax.clamp(limits.tiny, body * root * scale * root, limits.max)


@_scaled.defjvp
def _scaled_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Bodies have no derivative: it is all in the exponents."""
    value, limits = _scaled(*primals), np.finfo(primals[0].dtype)
    is_clamped = (value == limits.tiny) | (value == limits.max)
    return value, jnp.where(is_clamped, 0.0, value) * (tangents[1] + tangents[2] / primals[2])


@jax.custom_jvp
def _shares(body: Array, exponent: Array) -> Array:
    weights = body * jnp.exp(exponent - jnp.max(exponent, axis=-1, keepdims=True))
    return weights / jnp.sum(weights, axis=-1, keepdims=True)


@_shares.defjvp
def _shares_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The greatest draw's tangent can be huge, so it is cancelled before it is rounded."""
    shares = _shares(*primals)
    change = shares * _below_greatest(tangents[1], shares)[0]
    return shares, change - shares * jnp.sum(change, axis=-1, keepdims=True)


def _below_greatest(values: Array, sizes: Array) -> tuple[Array, Array]:
    """The values less the one of greatest size, and where that one is."""
    is_greatest = np.arange(sizes.shape[-1]) == jnp.argmax(sizes, axis=-1, keepdims=True)
    greatest = jnp.sum(jnp.where(is_greatest, values, 0.0), axis=-1, keepdims=True)
    return jnp.where(is_greatest, 0.0, values - greatest), is_greatest


@jax.custom_jvp
def _following(a: Array, body: Array, exponent: Array) -> Array:
    """The exponent, which moves with `a` so that the draw keeps its CDF."""
    return exponent


@_following.defjvp
def _following_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    a, body, _ = primals
    exponent = _following(*primals)
    return exponent, log_draw_slope(a, jnp.log(body) + exponent) * tangents[0]


@jax.jit
def log_draw_slope(a: Array, y: Array) -> Array:
    """The derivative in `a` of the log draw `y`."""
    # The CDF takes ever more steps as `a` grows, and two terms of a series in 1 / a take over.
    is_huge = a > np.finfo(a.dtype).eps ** -0.5
    gap = jnp.where(is_huge, y - jnp.log(a), 0.0)
    by_series = (1.0 + gap * (gap * (1 / 12) - 0.5) + 1 / 6 / jnp.where(is_huge, a, 1.0)) / a

    a, y = jnp.where(is_huge, 1.0, a), jnp.where(is_huge, 0.0, y)
    tail, change = jax.jvp(lambda a: tail_at_log(~is_huge, a, y), (a,), (jnp.ones_like(a),))
    by_cdf = jnp.where(tail.is_lower, -1.0, 1.0) * change.log_mass * jnp.exp(-tail.log_hazard)
    return jnp.where(is_huge, by_series, by_cdf)
