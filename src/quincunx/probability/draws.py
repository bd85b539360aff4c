"""Gamma draws that do not underflow, with pathwise derivatives."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.rejection import Noise, fresh_noise, until_accepted
from quincunx.special.incomplete_gamma import _tail_at_log

__all__ = ["Noise", "fresh_noise", "gamma_draws", "log_gamma_draws", "until_accepted"]


class GammaDraws(NamedTuple):
    """Draws of unit rate, as `body * exp(exponent)`. Neither part underflows or loses digits."""

    body: Array
    exponent: Array

    @property
    def log(self) -> Array:
        return jnp.log(self.body) + self.exponent


def log_gamma_draws(key: Array, concentration: Numeric, shape: Shape, dtype: Any) -> Array:
    """The logarithms of Gamma draws of unit rate. `concentration` broadcasts to `shape`."""
    return gamma_draws(key, concentration, shape, dtype).log


@partial(jax.jit, static_argnums=(2, 3))
def gamma_draws(key: Array, concentration: Numeric, shape: Shape, dtype: Any) -> GammaDraws:
    """Marsaglia and Tsang's method. Below 1, a draw at a + 1 is shrunk by exp(-Exponential / a)."""
    moving = jnp.asarray(concentration, dtype)
    a = lax.stop_gradient(jnp.where((moving > 0.0) & (moving < np.inf), moving, np.nan))
    is_small = a < 1.0
    centre = jnp.where(is_small, a + 2 / 3, a - 1 / 3)
    body = until_accepted(_propose, key, shape, centre, lax.rsqrt(9.0 * centre))
    exponent = fresh_noise(key, shape).exponential(dtype) * jnp.where(is_small, -1.0 / a, 0.0)
    return GammaDraws(body, _following(moving, body, exponent))


def _propose(noise: Noise, centre: Array, spread: Array) -> tuple[Array, Array]:
    t = spread * noise.normal(centre.dtype)
    # The log of the acceptance probability is 3 centre times the rest of log1p's cubic series.
    rest = jnp.where(
        abs(t) < 0.01, t**4 * (0.2 * t - 0.25), jnp.log1p(t) - t * (1.0 - t * (0.5 - t * (1 / 3)))
    )
    return centre * (1.0 + t) ** 3, jnp.log(noise.uniform(t.dtype)) < 3.0 * rest * centre


@jax.custom_jvp
def _following(a: Array, body: Array, exponent: Array) -> Array:
    """The exponent, which moves with `a` so that the draw keeps its CDF."""
    return exponent


@_following.defjvp
def _following_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    a, body, _ = primals
    exponent = _following(*primals)
    return exponent, log_draw_slope(a, jnp.log(body) + exponent) * tangents[0]


def log_draw_slope(a: Array, y: Array) -> Array:
    """The derivative in `a` of the log draw `y`."""
    tail, change = jax.jvp(lambda a: _tail_at_log(jnp.isfinite(y), a, y), (a,), (jnp.ones_like(a),))
    return jnp.where(tail.is_lower, -1.0, 1.0) * change.log_mass * jnp.exp(-tail.log_hazard)
