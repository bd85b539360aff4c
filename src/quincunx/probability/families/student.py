"""Student's t distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import nonnegative, positive, real
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.tails import folded, folded_level, unfolded_tails
from quincunx.probability.families.terms import (
    LOG_TWO,
    exp_or_infinity,
    float_type,
    log1p_square,
    log_or_minus_infinity,
    scaled,
    standardise,
)
from quincunx.records import record
from quincunx.special import beta_quantile, log1mexp, log_beta_tails, log_gamma_ratio
from quincunx.special.elementary import one_minus_exp, reciprocal

# The tails are incomplete beta functions of w^2 / (1 + w^2), where w = abs(t) / sqrt(df). That
# square would underflow or overflow, and has no slope at zero, so series take over at both ends.
_NEAR = 1e-3  # For w sqrt(df + 1).
_FAR = 1e9


@record
class StudentT(Distribution):
    """`df` is the degrees of freedom. `scale` is less than the standard deviation."""

    df: Numeric = parameter(positive)
    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        return _student_log_density(value - self.loc, self.df, self.scale, 0.0)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.loc + _residuals(key, self.df, self.scale, batch_shape, float_type(self))

    def _moments(self) -> tuple[Numeric, Numeric]:
        variance = jnp.where(self.df > 1.0, _second_moment(self.df, self.scale), math.nan)
        return jnp.where(self.df > 1.0, self.loc, math.nan), variance

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        w = standardise(value - self.loc, _width(self.df, self.scale))
        return unfolded_tails(w, _half_tails(self.df, folded(w))[1])

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        sign, log_outside = folded_level(log_cdf, log_sf)
        w = _half_quantile(self.df, one_minus_exp(log_outside), log_outside)
        return self.loc + scaled(_width(self.df, self.scale), sign * w)


@record
class HalfStudentT(Distribution):
    """The absolute value of `StudentT(df, 0, scale)`."""

    df: Numeric = parameter(positive)
    scale: Numeric = parameter(positive, default=1.0, is_logged=True)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return _student_log_density(value, self.df, self.scale, LOG_TWO)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return jnp.abs(_residuals(key, self.df, self.scale, batch_shape, float_type(self)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        df = jnp.where(self.df > 1.0, self.df, 2.0)
        mean = 2.0 * _width(df, self.scale) * jnp.exp(_log_peak(df)) / (df - 1.0)
        variance = _second_moment(self.df, self.scale) - mean**2
        return jnp.where(self.df > 1.0, mean, math.inf), variance

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        return _half_tails(self.df, standardise(value, _width(self.df, self.scale)))

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return scaled(
            _width(self.df, self.scale), _half_quantile(self.df, jnp.exp(log_cdf), log_sf)
        )


def _width(df: Array, scale: Array) -> Array:
    """The unit in which w is measured."""
    return scale * jnp.sqrt(df)


def _log_peak(df: Array) -> Array:
    """The log density of w at zero, before folding."""
    return log_gamma_ratio(0.5 * df, 0.5) - 0.5 * math.log(math.pi)


def _student_log_density(residual: Numeric, df: Array, scale: Array, offset: float) -> Numeric:
    width = _width(df, scale)
    kernel = log1p_square(standardise(residual, width))
    return (_log_peak(df) + offset - jnp.log(width)) - 0.5 * (df + 1.0) * kernel


def _residuals(key: Array, df: Array, scale: Array, shape: Shape, dtype: Any) -> Array:
    normal_key, gamma_key = jax.random.split(key)
    log_spread = -0.5 * (LOG_TWO + log_gamma_draws(gamma_key, 0.5 * df, shape, dtype))
    # With a tiny df, neither the draw nor its w may overflow.
    width = _width(df, scale)
    ceiling = math.log(0.05 * np.finfo(dtype).max) - jnp.maximum(jnp.log(width), 0.0)
    spread = jnp.exp(jnp.minimum(log_spread, lax.stop_gradient(ceiling)))
    return width * spread * jax.random.normal(normal_key, shape, dtype)


def _second_moment(df: Numeric, scale: Numeric) -> Array:
    return jnp.where(df > 2.0, scale**2 * (df / jnp.where(df > 2.0, df - 2.0, 1.0)), math.inf)


def _series(df: Array, w: Array) -> tuple[Array, Array]:
    """The first and second corrections, by which P(W < w) is 2 peak w (1 - first + second)."""
    first = (df + 1.0) * w * w / 6.0
    return first, 0.15 * first * (df + 3.0) * w * w


def _log_far_factor(df: Array) -> Array:
    """Far out, P(W > w) is this factor over w^df."""
    return _log_peak(df) - jnp.log(0.5 * df)


def _half_tails(df: Array, w: Array) -> tuple[Array, Array]:
    is_near, is_far = w * jnp.sqrt(df + 1.0) < _NEAR, w > _FAR
    near = jnp.where(is_near, w, 0.0)
    first, second = _series(df, near)
    inside = 2.0 * jnp.exp(_log_peak(df)) * near * (1.0 - first + second)
    far = _log_far_factor(df) - df * jnp.log(jnp.where(is_far, w, _FAR))

    square = jnp.where(is_near | is_far, 1.0, w) ** 2
    x = reciprocal(1.0 + square)
    upper, lower = log_beta_tails(0.5 * df, 0.5, x, jnp.where(x < 0.5, 1.0 - x, square * x))
    return (
        jnp.where(is_near, log_or_minus_infinity(inside), jnp.where(is_far, log1mexp(far), lower)),
        jnp.where(is_near, jnp.log1p(-inside), jnp.where(is_far, far, upper)),
    )


def _half_quantile(df: Array, inside: Array, log_outside: Array) -> Array:
    linear = 0.5 * inside * jnp.exp(-_log_peak(df))
    log_far = standardise(_log_far_factor(df) - log_outside, df)
    is_near, is_far = linear * jnp.sqrt(df + 1.0) < _NEAR, log_far > math.log(_FAR)
    first, second = _series(df, jnp.where(is_near, linear, 0.0))
    near = linear * (1.0 + first + (3.0 * first**2 - second))

    # Elsewhere a level of minus infinity takes no step.
    is_between = ~(is_near | is_far)
    log_inside = jnp.where(is_between, jnp.log(jnp.where(is_between, inside, 1.0)), -math.inf)
    x, y = beta_quantile(0.5 * df, 0.5, jnp.where(is_between, log_outside, 0.0), log_inside)
    between = jnp.sqrt(jnp.where(is_between, y, 1.0)) * lax.rsqrt(jnp.where(is_between, x, 1.0))
    return jnp.where(is_near, near, jnp.where(is_far, exp_or_infinity(log_far), between))
