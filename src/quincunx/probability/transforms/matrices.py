"""Transforms onto Cholesky factors, and between those and the matrices they factorise.

Determinants are those of the free elements: the lower triangle, less the diagonal for correlations.
"""

import math
from abc import abstractmethod
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint
from quincunx.probability.transforms.base import Transform
from quincunx.probability.transforms.vectors import sums_after
from quincunx.probability.triangular import (
    Factor,
    below_diagonal,
    fill_below_diagonal,
    gram,
    with_diagonal,
)
from quincunx.records import record


class FactorTransform(Transform):
    """From the free elements of a Cholesky factor, as an unconstrained vector."""

    _has_free_diagonal: ClassVar[bool]

    @property
    def domain(self) -> Constraint:
        return constraints.real_vector

    @abstractmethod
    def factor(self, x: Numeric) -> tuple[Factor, Array]:
        """Like `forward`, with a logarithm of the diagonal that cannot underflow."""

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        factor, log_det = self.factor(x)
        return factor.lower, log_det

    def forward_shape(self, shape: Shape) -> Shape:
        batch, (count,) = self._split_event(shape, 1)
        side = math.isqrt(2 * count)
        if side * (side + 1) != 2 * count:
            raise ModelError(
                f"{self.name} needs enough numbers to fill a triangle (1, 3, 6, 10, ...), but is "
                f"given {count}."
            )
        size = side if self._has_free_diagonal else side + 1
        return (*batch, size, size)

    def inverse_shape(self, shape: Shape) -> Shape:
        batch, (rows, columns) = self._split_event(shape, 2)
        if rows != columns:
            raise ModelError(f"{self.name} gives square matrices, not shape {shape}.")
        side = rows if self._has_free_diagonal else rows - 1
        return (*batch, side * (side + 1) // 2)


@record
class LowerCholeskyTransform(FactorTransform):
    """The elements below the diagonal, row by row, then the logarithms of the diagonal."""

    _has_free_diagonal = True

    @property
    def codomain(self) -> Constraint:
        return constraints.lower_cholesky

    def factor(self, x: Numeric) -> tuple[Factor, Array]:
        size = self.forward_shape(x.shape)[-1]
        below, log_diagonal = x[..., :-size], x[..., -size:]
        lower = with_diagonal(fill_below_diagonal(below, size), jnp.exp(log_diagonal))
        return Factor(lower, log_diagonal), jnp.sum(log_diagonal, axis=-1)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        log_diagonal = Factor.of(y).log_diagonal
        x = jnp.concatenate([below_diagonal(y), log_diagonal], axis=-1)
        return x, -jnp.sum(log_diagonal, axis=-1)


@record
class CorrCholeskyTransform(FactorTransform):
    """Row by row, each element takes the share tanh(x) of the length that its row has left."""

    _has_free_diagonal = False

    @property
    def codomain(self) -> Constraint:
        return constraints.corr_cholesky

    def factor(self, x: Numeric) -> tuple[Factor, Array]:
        size = self.forward_shape(x.shape)[-1]
        shares = jnp.tanh(x)
        log_kept = _log_sech(x, shares)
        log_left = jnp.cumsum(fill_below_diagonal(log_kept, size), axis=-1)
        before = jnp.concatenate([jnp.zeros_like(log_left[..., :1]), log_left[..., :-1]], axis=-1)
        lower = with_diagonal(fill_below_diagonal(shares, size), 1.0) * jnp.exp(before)

        # A share has the slope sech(x)^2, and scales the later free elements of its row by sech(x).
        rows, columns = np.tril_indices(size, -1)
        log_det = jnp.sum(log_kept * (rows - columns + 1).astype(x.dtype), axis=-1)
        return Factor(lower, log_left[..., -1]), log_det

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        rows, columns = np.tril_indices(y.shape[-1], -1)
        length_after = jnp.sqrt(sums_after(jnp.square(y))[..., rows, columns])
        x = jnp.arcsinh(below_diagonal(y) / length_after)
        return x, -self.factor(x)[1]


@record
class CholeskyTransform(Transform):
    """From a positive definite matrix to its lower Cholesky factor."""

    @property
    def domain(self) -> Constraint:
        return constraints.positive_definite

    @property
    def codomain(self) -> Constraint:
        return constraints.lower_cholesky

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        factor = Factor.of(jnp.linalg.cholesky(x))
        return factor.lower, -self.inverse_log_det(factor.log_diagonal)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return self.product(y), self.inverse_log_det(Factor.of(y).log_diagonal)

    def product(self, lower: Array) -> Array:
        return gram(lower)

    def inverse_log_det(self, log_diagonal: Array) -> Array:
        size = log_diagonal.shape[-1]
        powers = np.arange(size, 0, -1, dtype=log_diagonal.dtype)
        return jnp.sum(powers * log_diagonal, axis=-1) + size * math.log(2.0)


@record
class CorrMatrixCholeskyTransform(CholeskyTransform):
    """From a correlation matrix to its lower Cholesky factor."""

    @property
    def domain(self) -> Constraint:
        return constraints.corr_matrix

    @property
    def codomain(self) -> Constraint:
        return constraints.corr_cholesky

    def product(self, lower: Array) -> Array:
        return with_diagonal(gram(lower), 1.0)

    def inverse_log_det(self, log_diagonal: Array) -> Array:
        size = log_diagonal.shape[-1]
        powers = np.arange(size - 2, -1, -1, dtype=log_diagonal.dtype)
        return jnp.sum(powers * log_diagonal[..., 1:], axis=-1)


@record
class GramTransform(Transform):
    """`to_factor` and then `cholesky.inv`, with a determinant that survives a tiny diagonal."""

    to_factor: FactorTransform
    cholesky: CholeskyTransform

    @property
    def domain(self) -> Constraint:
        return self.to_factor.domain

    @property
    def codomain(self) -> Constraint:
        return self.cholesky.domain

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        (lower, log_diagonal), log_det = self.to_factor.factor(x)
        return self.cholesky.product(lower), log_det + self.cholesky.inverse_log_det(log_diagonal)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        lower, first = self.cholesky.forward(y)
        x, second = self.to_factor.inverse(lower)
        return x, first + second

    def forward_shape(self, shape: Shape) -> Shape:
        return self.to_factor.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.to_factor.inverse_shape(shape)


def _log_sech(x: Array, tanh: Array) -> Array:
    """Half of log(1 - tanh^2), which far out is log(1 + |tanh|) - |x|."""
    is_near = jnp.abs(x) < 1.0
    logarithm = jnp.log1p(jnp.where(is_near, -tanh * tanh, jnp.abs(tanh)))
    return jnp.where(is_near, 0.5 * logarithm, logarithm - jnp.abs(x))
