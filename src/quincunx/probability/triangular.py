"""Lower triangular matrices: packing them in vectors, and using them as scales."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from quincunx.probability.arrays import Numeric


class Factor(NamedTuple):
    """A Cholesky factor, with the logarithm of its diagonal, which may have underflowed."""

    lower: Array
    log_diagonal: Array

    @classmethod
    def of(cls, lower: Array) -> Self:
        return cls(lower, jnp.log(diagonal(lower)))


class Scale(NamedTuple):
    """The lower Cholesky factor C of a covariance, held as C or else as its inverse.

    It acts on the rows of matrices, whose batch axes broadcast against its own.
    """

    lower: Array
    is_inverse: bool = False

    @classmethod
    def from_one_of(cls, covariance: Numeric, precision: Numeric, factor: Numeric) -> Self:
        if precision is not None:
            # Factorising from the last row up gives the inverse of C, with no inversion.
            upper = jnp.linalg.cholesky(precision[..., ::-1, ::-1])[..., ::-1, ::-1]
            return cls(upper.mT, is_inverse=True)
        return cls(factor if covariance is None else jnp.linalg.cholesky(covariance))

    @property
    def log_diagonal(self) -> Array:
        logarithms = jnp.log(diagonal(self.lower))
        return -logarithms if self.is_inverse else logarithms

    @property
    def log_determinant(self) -> Array:
        return jnp.sum(self.log_diagonal, axis=-1)

    @property
    def matrix(self) -> Array:
        if not self.is_inverse:
            return self.lower
        return self.colour(jnp.eye(self.lower.shape[-1], dtype=self.lower.dtype)).mT

    @property
    def variances(self) -> Array:
        return jnp.sum(jnp.square(self.matrix), axis=-1)

    def colour(self, rows: Array) -> Array:
        """C times each row."""
        return _solve(self.lower, rows) if self.is_inverse else _multiply(self.lower, rows)

    def whiten(self, rows: Array) -> Array:
        """The inverse of C times each row."""
        return _multiply(self.lower, rows) if self.is_inverse else _solve(self.lower, rows)

    def colour_vectors(self, vectors: Array) -> Array:
        return self.colour(vectors[..., None, :])[..., 0, :]

    def whiten_vectors(self, vectors: Array) -> Array:
        return self.whiten(vectors[..., None, :])[..., 0, :]


def diagonal(matrices: Array) -> Array:
    return jnp.asarray(jnp.diagonal(matrices, axis1=-2, axis2=-1))


def with_diagonal(matrices: Numeric, values: Numeric) -> Array:
    """`values` is a number or a batch of vectors."""
    values = values[..., None, :] if np.ndim(values) else values
    return jnp.where(np.eye(matrices.shape[-1], dtype=bool), values, matrices)


def below_diagonal(matrices: Array) -> Array:
    """The elements below the diagonal, row by row."""
    rows, columns = np.tril_indices(matrices.shape[-1], -1)
    return matrices[..., rows, columns]


def fill_below_diagonal(elements: Array, size: int) -> Array:
    """The inverse of `below_diagonal`, with zeros elsewhere."""
    count = elements.shape[-1]
    sources = np.full((size, size), count)
    sources[np.tril_indices(size, -1)] = np.arange(count)
    zero = jnp.zeros((*elements.shape[:-1], 1), elements.dtype)
    return jnp.concatenate([elements, zero], axis=-1)[..., sources]


def gram(lower: Array) -> Array:
    """The matrix whose Cholesky factor this is."""
    return _multiply(lower, lower)


def _multiply(lower: Array, rows: Array) -> Array:
    return jnp.einsum("...ij,...rj->...ri", lower, rows)


def _solve(lower: Array, rows: Array) -> Array:
    if lower.ndim == 2:
        # One solve with many right-hand sides, so the factor is not copied for each row.
        columns = rows.reshape(-1, rows.shape[-1]).T
        return solve_triangular(lower, columns, lower=True).T.reshape(rows.shape)
    batch = np.broadcast_shapes(lower.shape[:-2], rows.shape[:-2])
    lower = jnp.broadcast_to(lower, batch + lower.shape[-2:])
    columns = jnp.broadcast_to(rows, batch + rows.shape[-2:]).mT
    return solve_triangular(lower, columns, lower=True).mT
