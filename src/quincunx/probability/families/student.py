"""Student's t distribution, and the Cauchy, which has one degree of freedom."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    nonnegative,
    positive,
    real,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import (
    float_type,
    standardise,
)
from quincunx.records import record


@record
class StudentT(Distribution):
    df: Numeric = parameter(positive)
    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        return _student_log_density(value - self.loc, self.df, self.scale, 0.0)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.loc + self.scale * _student_noise(key, self.df, batch_shape, float_type(self))

    def _moments(self) -> tuple[Numeric, Numeric]:
        variance = jnp.where(self.df > 1.0, _second_moment(self.df, self.scale), math.nan)
        return jnp.where(self.df > 1.0, self.loc, math.nan), variance


@record
class HalfStudentT(Distribution):
    """The absolute value of `StudentT(df, 0, scale)`."""

    df: Numeric = parameter(positive)
    scale: Numeric = parameter(positive, default=1.0)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return _student_log_density(value, self.df, self.scale, math.log(2.0))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.scale * jnp.abs(_student_noise(key, self.df, batch_shape, float_type(self)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        df = jnp.where(self.df > 1.0, self.df, 2.0)
        ratio = jnp.exp(gammaln(0.5 * (df - 1.0)) - gammaln(0.5 * df))
        mean = self.scale * jnp.sqrt(df / math.pi) * ratio
        variance = _second_moment(self.df, self.scale) - mean**2
        return jnp.where(self.df > 1.0, mean, math.inf), variance


@record
class Cauchy(Distribution):
    loc: Numeric = parameter(real, default=0.0)
    scale: Numeric = parameter(positive, default=1.0)
    support = real

    def _log_density(self, value: Array) -> Numeric:
        return _cauchy_log_density(value - self.loc, self.scale, -math.log(math.pi))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.loc + self.scale * jax.random.cauchy(key, batch_shape, float_type(self))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return math.nan, math.nan


@record
class HalfCauchy(Distribution):
    """The absolute value of `Cauchy(0, scale)`."""

    scale: Numeric = parameter(positive, default=1.0)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return _cauchy_log_density(value, self.scale, math.log(2.0 / math.pi))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.scale * jnp.abs(jax.random.cauchy(key, batch_shape, float_type(self)))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return math.inf, math.inf


def _cauchy_log_density(residual: Numeric, scale: Numeric, constant: float) -> Numeric:
    return (constant - jnp.log(scale)) - jnp.log1p(jnp.square(standardise(residual, scale)))


def _student_log_density(residual: Numeric, df: Numeric, scale: Numeric, offset: float) -> Numeric:
    exponent, width = 0.5 * (df + 1.0), scale * jnp.sqrt(df)
    constant = gammaln(exponent) - gammaln(0.5 * df) + (offset - 0.5 * math.log(math.pi))
    kernel = jnp.log1p(jnp.square(standardise(residual, width)))
    return (constant - jnp.log(width)) - exponent * kernel


def _student_noise(key: Array, df: Numeric, shape: Shape, dtype: Any) -> Array:
    return jax.random.t(key, jnp.broadcast_to(df, shape), shape, dtype)


def _second_moment(df: Numeric, scale: Numeric) -> Array:
    return jnp.where(df > 2.0, scale**2 * df / jnp.where(df > 2.0, df - 2.0, 1.0), math.inf)
