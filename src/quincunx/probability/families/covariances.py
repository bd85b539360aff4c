"""Distributions of covariance and correlation matrices, and of their Cholesky factors.

All rest on Bartlett's triangle, which has standard normals below its diagonal and the square roots
of chi-squared variables on it. Multiplied by a scale it is the Cholesky factor of a Wishart matrix,
and with its rows normalised it is that of an LKJ matrix.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint, lower_cholesky, positive, positive_definite
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.alternatives import WithScaleMatrix
from quincunx.probability.families.shapes import positive_size, square_size
from quincunx.probability.families.terms import LOG_TWO, float_type, positive_exp
from quincunx.probability.transforms.matrices import (
    CholeskyTransform,
    CorrCholeskyTransform,
    CorrMatrixCholeskyTransform,
    FactorTransform,
    LowerCholeskyTransform,
)
from quincunx.probability.triangular import (
    Factor,
    diagonal,
    fill_below_diagonal,
    with_diagonal,
)
from quincunx.records import record, static
from quincunx.special import log1pmx, log_gamma_ratio, stirling_error
from quincunx.special.elementary import LOG_SQRT_TWO_PI


class _Factored(Distribution):
    """A distribution of Cholesky factors or, if it names a `_cholesky`, of their matrices."""

    _to_factor: ClassVar[FactorTransform]
    _cholesky: ClassVar[CholeskyTransform | None] = None

    @abstractmethod
    def _factor_log_density(self, factor: Factor) -> Array: ...

    @abstractmethod
    def _draw_factor(self, key: Array, batch_shape: Shape) -> Array: ...

    def _log_density(self, value: Array) -> Numeric:
        lower = value if self._cholesky is None else jnp.linalg.cholesky(value)
        return self._log_density_from_factor(Factor.of(lower))

    def _log_density_from_unconstrained(self, x: Array) -> Numeric:
        # This saves a factorisation, which would fail for a nearly singular matrix.
        return self._log_density_from_factor(self._to_factor.factor(x)[0])

    def _log_density_from_factor(self, factor: Factor) -> Array:
        log_density = self._factor_log_density(factor)
        if self._cholesky is None:
            return log_density
        return log_density - self._cholesky.inverse_log_det(factor.log_diagonal)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        draws = self._draw_factor(key, batch_shape)
        limits = np.finfo(draws.dtype)
        if self._cholesky is None:
            return with_diagonal(draws, jnp.maximum(diagonal(draws), limits.tiny))
        # Correlations shrink by a few roundings, so that a nearly singular draw still factorises.
        draws, kept = self._cholesky.product(draws), 1.0 - 2 * draws.shape[-1] * float(limits.eps)
        return with_diagonal(kept * draws, jnp.maximum(diagonal(draws), limits.tiny))


@record
class _LKJ(_Factored):
    dimension: int = static()
    concentration: Numeric = parameter(positive, default=1.0)
    sample_method: str = static(default="onion")
    _to_factor = CorrCholeskyTransform()

    def _prepare(self) -> None:
        object.__setattr__(self, "dimension", positive_size(self, "dimension", self.dimension))
        if self.sample_method not in ("onion", "cvine"):  # NumPyro's, which give the same law.
            raise ModelError(
                f"{self.family}'s sample_method must be 'onion' or 'cvine', but it is "
                f"{self.sample_method!r}."
            )
        super()._prepare()

    @property
    def event_shape(self) -> Shape:
        return self.dimension, self.dimension

    def _factor_log_density(self, factor: Factor) -> Array:
        # Row i is a point of the half sphere in i + 1 dimensions. The first row is constant.
        shapes = self._shapes[..., 1:]
        half_free = 0.5 * np.arange(1, self.dimension, dtype=shapes.dtype)
        constant = jnp.sum(log_gamma_ratio(shapes, half_free) - half_free * math.log(math.pi), -1)
        return constant + jnp.sum(2.0 * (shapes - 1.0) * factor.log_diagonal[..., 1:], axis=-1)

    def _draw_factor(self, key: Array, batch_shape: Shape) -> Array:
        # The first row is normalised to 1 whatever it holds, so it must only not underflow.
        shapes = jnp.where(np.arange(self.dimension) == 0, 2.0, self._shapes)
        triangle = _bartlett_triangle(key, shapes, batch_shape, float_type(self))
        return triangle / jnp.sqrt(jnp.sum(jnp.square(triangle), axis=-1, keepdims=True))

    @property
    def _shapes(self) -> Array:
        """Half the degrees of freedom of each row's chi-squared variable."""
        rows_after = np.arange(self.dimension - 1, -1, -1, dtype=self.concentration.dtype)
        return jnp.asarray(self.concentration[..., None] + 0.5 * rows_after)

    @property
    def _off_diagonal_variance(self) -> Array:
        """That of a correlation, and also of an element below the factor's diagonal."""
        return 0.5 / self._shapes[..., :1, None]


@record
class LKJ(_LKJ):
    """Correlation matrices, with density proportional to det(R) ** (concentration - 1)."""

    support = constraints.corr_matrix
    _cholesky = CorrMatrixCholeskyTransform()

    def _moments(self) -> tuple[Numeric, Numeric]:
        identity = jnp.eye(self.dimension, dtype=self.concentration.dtype)
        return identity, (1.0 - identity) * self._off_diagonal_variance


@record
class LKJCholesky(_LKJ):
    """The lower Cholesky factor of an `LKJ` matrix."""

    support = constraints.corr_cholesky

    def _moments(self) -> tuple[Numeric, Numeric]:
        shapes, below = self._shapes, np.tri(self.dimension, dtype=bool)
        # The square of a diagonal element is one Gamma variable over a sum that includes it.
        deficits = _log_root_deficit(shapes)
        mean, variance = _root_moments(shapes / shapes[..., :1], deficits - deficits[..., :1])
        variances = with_diagonal(jnp.where(below, self._off_diagonal_variance, 0.0), variance)
        return with_diagonal(jnp.zeros_like(variances), mean), variances


@record
class _Wishart(_Factored, WithScaleMatrix):
    concentration: Numeric = parameter(positive)
    scale_matrix: Numeric = parameter(positive_definite, default=None)
    rate_matrix: Numeric = parameter(positive_definite, default=None)
    scale_tril: Numeric = parameter(lower_cholesky, default=None)
    _alternatives = ("scale_matrix", "rate_matrix", "scale_tril")
    _to_factor = LowerCholeskyTransform()

    def _prepare(self) -> None:
        super()._prepare()
        square_size(self, *self._alternatives)

    @property
    def event_shape(self) -> Shape:
        return self._size, self._size

    def _relations(self) -> Iterable[tuple[str, Constraint]]:
        return [("concentration", constraints.GreaterThan(self._size - 1.0))]

    def _factor_log_density(self, factor: Factor) -> Array:
        scale, shapes, size = self._scale, self._shapes, self._size
        log_roots = factor.log_diagonal - scale.log_diagonal
        # Each Gamma variable is measured against its mean, so that large terms cancel on paper.
        log_ratios = 2.0 * log_roots - jnp.log(2.0 * shapes)
        gammas = shapes * (log_ratios - jnp.expm1(log_ratios)) - log_roots
        normals = jnp.square(jnp.triu(scale.whiten(factor.lower.mT), 1))

        row_lengths = np.arange(1, size + 1, dtype=shapes.dtype)
        constants = 0.5 * jnp.log(shapes) - stirling_error(shapes) + LOG_TWO
        constants -= row_lengths * (scale.log_diagonal + LOG_SQRT_TWO_PI)
        return jnp.sum(constants, -1) + jnp.sum(gammas, -1) - 0.5 * jnp.sum(normals, (-2, -1))

    def _draw_factor(self, key: Array, batch_shape: Shape) -> Array:
        triangle = _bartlett_triangle(key, self._shapes, batch_shape, float_type(self))
        return self._scale.colour(triangle.mT).mT

    @property
    def _size(self) -> int:
        return square_size(self, *self._alternatives)

    @property
    def _shapes(self) -> Array:
        """Half the degrees of freedom of each row's chi-squared variable."""
        rows_before = np.arange(self._size, dtype=float_type(self))
        return jnp.asarray(0.5 * (self.concentration[..., None] - rows_before))


@record
class Wishart(_Wishart):
    """`concentration` is the degrees of freedom. The mean is that times the scale matrix."""

    support = positive_definite
    _cholesky = CholeskyTransform()

    def _moments(self) -> tuple[Numeric, Numeric]:
        df = self.concentration[..., None, None]
        matrix = self.scale_matrix
        products = diagonal(matrix)[..., :, None] * diagonal(matrix)[..., None, :]
        return df * matrix, df * (jnp.square(matrix) + products)


@record
class WishartCholesky(_Wishart):
    """The lower Cholesky factor of a `Wishart` matrix."""

    support = lower_cholesky

    def _moments(self) -> tuple[Numeric, Numeric]:
        scale, shapes = self._scale.matrix, self._shapes
        mean, variance = _root_moments(2.0 * shapes, _log_root_deficit(shapes))
        variances = with_diagonal(np.tri(self._size, dtype=variance.dtype), variance)
        return scale * mean[..., None, :], jnp.square(scale) @ variances


def _bartlett_triangle(key: Array, shapes: Array, batch_shape: Shape, dtype: Any) -> Array:
    normal_key, gamma_key = jax.random.split(key)
    size = shapes.shape[-1]
    normals = jax.random.normal(normal_key, (*batch_shape, size * (size - 1) // 2), dtype)
    log_squares = LOG_TWO + log_gamma_draws(gamma_key, shapes, (*batch_shape, size), dtype)
    return with_diagonal(fill_below_diagonal(normals, size), positive_exp(0.5 * log_squares))


def _log_root_deficit(shape: Array) -> Array:
    """log(E[sqrt(X)] / sqrt(E[X])) for a Gamma variable X, which is near -1 / (8 shape)."""
    errors = stirling_error(jnp.stack([shape + 0.5, shape]))
    return shape * log1pmx(0.5 / shape) + (errors[0] - errors[1])


def _root_moments(mean_square: Array, log_deficit: Array) -> tuple[Array, Array]:
    return jnp.sqrt(mean_square) * jnp.exp(log_deficit), -mean_square * jnp.expm1(2.0 * log_deficit)
