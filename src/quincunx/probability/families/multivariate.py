"""Normal and Student distributions of correlated vectors and matrices."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    append_axes,
    as_float,
    is_traced,
    namespace,
    sum_last_axes,
)
from quincunx.probability.constraints import (
    Constraint,
    lower_cholesky,
    positive,
    positive_definite,
    real_matrix,
    real_vector,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.alternatives import WithScaleMatrix
from quincunx.probability.families.shapes import positive_size, square_size
from quincunx.probability.families.terms import float_type, standardise
from quincunx.probability.transforms import ZeroSumTransform
from quincunx.probability.triangular import Scale
from quincunx.records import record, static
from quincunx.special import log_gamma_ratio
from quincunx.special.elementary import LOG_SQRT_TWO_PI

_SMALL_MATRIX = 8  # Up to this size, sums over rows are reduced, and a rule would prevent that.


class _OnRealArrays(Distribution):
    def _score(self, value: Numeric) -> Numeric:
        """Mixing an infinite element with others would give NaN instead of -inf."""
        if self._unconstrained is not None:
            return super()._score(value)
        xp = namespace(value)
        is_infinite = xp.any(xp.isinf(value), axis=tuple(range(-self.event_dim, 0)))
        if not (is_traced(value) or is_infinite.any()):
            return super()._score(value)
        return jnp.where(is_infinite, -math.inf, super()._score(self._keep(~is_infinite, value)))

    def _noise(self, key: Array, batch_shape: Shape) -> Array:
        return jax.random.normal(key, batch_shape + self.event_shape, float_type(self))


class _Located(_OnRealArrays):
    """Its matrices set the event's shape, and `loc` broadcasts to that."""

    loc: Numeric

    def _prepare(self) -> None:
        loc, event_dim = as_float(self.loc, f"{self.family}'s loc"), self.support.event_dim
        is_number = isinstance(loc, float)
        if np.ndim(loc) < event_dim:
            loc = namespace(loc).reshape(loc, (1,) * (event_dim - np.ndim(loc)) + np.shape(loc))
        object.__setattr__(self, "loc", loc)
        super()._prepare()
        if is_number:  # As an array it would otherwise widen float32 matrices.
            others = [value for name, value, _ in self._parameters() if name != "loc"]
            object.__setattr__(self, "loc", loc.astype(float_type(others)))
        sizes = zip(np.shape(loc)[-event_dim:], self.event_shape)
        if any(given not in (1, needed) for given, needed in sizes):
            raise ModelError(
                f"{self.family} needs a square matrix as wide as loc is long, but its events have "
                f"shape {self.event_shape} and loc has shape {np.shape(loc)}."
            )


@record
class MultivariateNormal(_Located, WithScaleMatrix):
    """Takes one of the covariance, its inverse, or its lower Cholesky factor."""

    loc: Numeric = parameter(real_vector, default=0.0)
    covariance_matrix: Numeric = parameter(positive_definite, default=None)
    precision_matrix: Numeric = parameter(positive_definite, default=None)
    scale_tril: Numeric = parameter(lower_cholesky, default=None)
    support = real_vector
    _alternatives = ("covariance_matrix", "precision_matrix", "scale_tril")

    @property
    def event_shape(self) -> Shape:
        return (square_size(self, *self._alternatives),)

    def _log_density(self, value: Array) -> Numeric:
        covariance = vars(self)["covariance_matrix"]
        if np.ndim(covariance) == 2 and self.event_shape[0] > _SMALL_MATRIX:
            return _log_normal_by_covariance(covariance, value - self.loc)
        return _log_normal(self._scale, value - self.loc)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.loc + self._scale.colour_vectors(self._noise(key, batch_shape))

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.loc, self._scale.variances


@record
class MultivariateStudentT(_Located):
    """`scale_tril` is the lower Cholesky factor of the scale matrix, not of the covariance."""

    df: Numeric = parameter(positive)
    loc: Numeric = parameter(real_vector, default=0.0)
    scale_tril: Numeric = parameter(lower_cholesky, default=None)
    support = real_vector

    @property
    def event_shape(self) -> Shape:
        return (square_size(self, "scale_tril"),)

    def _log_density(self, value: Array) -> Numeric:
        scale, half_size = Scale(self.scale_tril), 0.5 * self.event_shape[0]
        constant = log_gamma_ratio(0.5 * self.df, half_size) - scale.log_determinant
        constant -= half_size * jnp.log(math.pi * self.df)
        white = scale.whiten_vectors(value - self.loc) * append_axes(lax.rsqrt(self.df), 1)
        return constant - (0.5 * self.df + half_size) * _log1p_square_sum(white)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        normal_key, gamma_key = jax.random.split(key)
        shape, dtype = 0.5 * self.df, float_type(self)
        log_spread = 0.5 * (jnp.log(shape) - log_gamma_draws(gamma_key, shape, batch_shape, dtype))
        # A tiny df would overflow. This leaves room for the scale and the noise.
        spread = jnp.exp(jnp.minimum(log_spread, 0.8 * math.log(np.finfo(dtype).max)))
        noise = Scale(self.scale_tril).colour_vectors(self._noise(normal_key, batch_shape))
        return self.loc + spread[..., None] * noise

    def _moments(self) -> tuple[Numeric, Numeric]:
        df = self.df[..., None]
        finite = Scale(self.scale_tril).variances * (df / jnp.where(df > 2.0, df - 2.0, 1.0))
        variance = jnp.where(df > 2.0, finite, math.inf)
        return jnp.where(df > 1.0, self.loc, math.nan), jnp.where(df > 1.0, variance, math.nan)


@record
class MatrixNormal(_Located):
    """`loc + scale_tril_row @ noise @ scale_tril_column.T`, for standard normal noise."""

    loc: Numeric = parameter(real_matrix)
    scale_tril_row: Numeric = parameter(lower_cholesky)
    scale_tril_column: Numeric = parameter(lower_cholesky)
    support = real_matrix

    @property
    def event_shape(self) -> Shape:
        return square_size(self, "scale_tril_row"), square_size(self, "scale_tril_column")

    def _log_density(self, value: Array) -> Numeric:
        (down, across), (rows, columns) = self._scales, self.event_shape
        log_determinant = columns * down.log_determinant + rows * across.log_determinant
        white = down.whiten(across.whiten(value - self.loc).mT)
        return (-log_determinant - rows * columns * LOG_SQRT_TWO_PI) - _half_square_sum(white, 2)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        down, across = self._scales
        return self.loc + across.colour(down.colour(self._noise(key, batch_shape).mT).mT)

    def _moments(self) -> tuple[Numeric, Numeric]:
        down, across = self._scales
        return self.loc, down.variances[..., :, None] * across.variances[..., None, :]

    @property
    def _scales(self) -> tuple[Scale, Scale]:
        return Scale(self.scale_tril_row), Scale(self.scale_tril_column)


@record
class GaussianRandomWalk(_OnRealArrays):
    """The positions after each of `num_steps` normal steps from zero."""

    scale: Numeric = parameter(positive, default=1.0)
    num_steps: int = static(default=1)
    support = real_vector

    def _prepare(self) -> None:
        object.__setattr__(self, "num_steps", positive_size(self, "num_steps", self.num_steps))
        super()._prepare()

    @property
    def event_shape(self) -> Shape:
        return (self.num_steps,)

    def _log_density(self, value: Array) -> Numeric:
        before = jnp.concatenate([jnp.zeros_like(value[..., :1]), value[..., :-1]], axis=-1)
        return _isotropic_log_density(value - before, self.scale, 1, self.num_steps)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.scale[..., None] * jnp.cumsum(self._noise(key, batch_shape), axis=-1)

    def _moments(self) -> tuple[Numeric, Numeric]:
        counts = np.arange(1, self.num_steps + 1, dtype=self.scale.dtype)
        return jnp.zeros_like(self.scale[..., None]), jnp.square(self.scale)[..., None] * counts


@record
class ZeroSumNormal(Distribution):
    """Independent normals, conditioned to sum to zero along each axis of the event.

    The density is with respect to volume within that subspace.
    """

    scale: Numeric = parameter(positive)
    event_shape: Shape = static(default=())

    def _prepare(self) -> None:
        given = np.atleast_1d(self.event_shape).tolist()
        if not given:
            raise ModelError("ZeroSumNormal needs an event_shape with at least one axis.")
        sizes = tuple(positive_size(self, "event_shape", size) for size in given)
        object.__setattr__(self, "event_shape", sizes)
        super()._prepare()

    @property
    def support(self) -> Constraint:
        return constraints.zero_sum(self.event_dim)

    def _log_density(self, value: Array) -> Numeric:
        free = math.prod(self._free_shape)
        return _isotropic_log_density(value, self.scale, self.event_dim, free)

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        return self._log_density(x)  # The bijection keeps lengths.

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        noise = jax.random.normal(key, batch_shape + self._free_shape, float_type(self))
        return append_axes(self.scale, self.event_dim) * ZeroSumTransform(self.event_dim)(noise)

    def _moments(self) -> tuple[Numeric, Numeric]:
        scale = append_axes(self.scale, self.event_dim)
        share = math.prod(self._free_shape) / math.prod(self.event_shape)
        return jnp.zeros_like(scale), share * jnp.square(scale)

    @property
    def _free_shape(self) -> Shape:
        return tuple(size - 1 for size in self.event_shape)


def _log_normal(scale: Scale, residuals: Array) -> Numeric:
    constant = -scale.log_determinant - residuals.shape[-1] * LOG_SQRT_TWO_PI
    return constant - _half_square_sum(scale.whiten_vectors(residuals), 1)


@jax.custom_jvp
def _log_normal_by_covariance(covariance: Array, residuals: Array) -> Numeric:
    """Its derivative takes half the work of one that goes back through the factorisation."""
    return _log_normal(Scale(jnp.linalg.cholesky(covariance)), residuals)


@partial(_log_normal_by_covariance.defjvp, symbolic_zeros=True)
def _log_normal_by_covariance_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (covariance, residuals), (d_covariance, d_residuals) = primals, tangents
    scale = Scale(jnp.linalg.cholesky(covariance))
    inverse = scale.whiten(jnp.eye(len(covariance), dtype=covariance.dtype))  # Transposed.
    pulls = scale.whiten_vectors(residuals) @ inverse.T
    change = jnp.zeros(pulls.shape[:-1], pulls.dtype)
    if not isinstance(d_residuals, SymbolicZero):
        change -= jnp.sum(pulls * d_residuals, -1)
    if not isinstance(d_covariance, SymbolicZero):
        spread = jnp.sum((inverse @ inverse.T) * d_covariance)
        change += 0.5 * (jnp.sum((pulls @ d_covariance) * pulls, -1) - spread)
    return _log_normal(scale, residuals), change


def _half_square_sum(white: Array, axes: int) -> Numeric:
    return 0.5 * sum_last_axes(jnp.square(white), axes)


def _isotropic_log_density(x: Array, scale: Array, axes: int, dimension: int) -> Numeric:
    white = standardise(x, append_axes(scale, axes))
    return -dimension * (jnp.log(scale) + LOG_SQRT_TWO_PI) - _half_square_sum(white, axes)


def _log1p_square_sum(vectors: Array) -> Array:
    """Even where the squares overflow. A shrunk vector is still long enough to swamp the 1."""
    limit = 2.0**32
    largest = jnp.max(jnp.abs(lax.stop_gradient(vectors)), axis=-1)
    shrinkage = limit / jnp.maximum(largest, limit)
    square_sum = jnp.sum(jnp.square(vectors * shrinkage[..., None]), axis=-1)
    return jnp.log1p(square_sum) - 2.0 * jnp.log(shrinkage)
