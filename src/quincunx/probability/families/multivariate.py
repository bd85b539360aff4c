"""Distributions of correlated vectors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, as_float, namespace
from quincunx.probability.constraints import lower_cholesky, positive_definite, real_vector
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import LOG_SQRT_TWO_PI, float_type
from quincunx.records import record


@record
class MultivariateNormal(Distribution):
    """Takes one of the covariance, its inverse, or its lower Cholesky factor."""

    loc: Numeric = parameter(real_vector, default=0.0)
    covariance_matrix: Numeric = parameter(positive_definite, default=None)
    precision_matrix: Numeric = parameter(positive_definite, default=None)
    scale_tril: Numeric = parameter(lower_cholesky, default=None)
    support = real_vector

    def _prepare(self) -> None:
        loc = as_float(self.loc, "MultivariateNormal's loc")
        object.__setattr__(self, "loc", loc if np.ndim(loc) else namespace(loc).reshape(loc, (1,)))
        super()._prepare()
        rows, columns = np.shape(self._matrix)[-2:]
        if rows != columns or self.loc.shape[-1] not in (1, rows):
            raise ModelError(
                "MultivariateNormal needs a square matrix as wide as loc is long, but the matrix "
                f"has shape {np.shape(self._matrix)} and loc has shape {self.loc.shape}."
            )

    @property
    def event_shape(self) -> Shape:
        return np.shape(self._matrix)[-1:]

    def _log_density(self, value: Array) -> Numeric:
        factor, residual = self._factor, value - self.loc
        log_determinant = jnp.sum(jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)), axis=-1)
        if self.precision_matrix is None:
            white, log_scale = _solve(factor, residual), log_determinant
        else:
            white, log_scale = _multiply(factor.mT, residual), -log_determinant
        constant = -log_scale - self.event_shape[0] * LOG_SQRT_TWO_PI
        return constant - 0.5 * jnp.sum(jnp.square(white), axis=-1)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        noise = jax.random.normal(key, batch_shape + self.event_shape, float_type(self))
        return self.loc + _multiply(self._covariance_root, noise)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.loc, jnp.sum(self._covariance_root**2, axis=-1)

    @property
    def _matrix(self) -> Numeric:
        choices = (self.covariance_matrix, self.precision_matrix, self.scale_tril)
        return next(matrix for matrix in choices if matrix is not None)

    @property
    def _factor(self) -> Numeric:
        """The lower Cholesky factor of the covariance or the precision, whichever was given."""
        return jnp.linalg.cholesky(self._matrix) if self.scale_tril is None else self.scale_tril

    @property
    def _covariance_root(self) -> Numeric:
        factor = self._factor
        if self.precision_matrix is None:
            return factor
        identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
        return solve_triangular(factor, identity, lower=True).mT


def _multiply(matrix: Array, vectors: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vectors)


def _solve(lower: Array, vectors: Array) -> Array:
    if lower.ndim == 2:
        # One solve with many right-hand sides, so the factor is not copied for each row.
        columns = vectors.reshape(-1, vectors.shape[-1]).T
        return solve_triangular(lower, columns, lower=True).T.reshape(vectors.shape)
    batch = np.broadcast_shapes(lower.shape[:-2], vectors.shape[:-1])
    lower = jnp.broadcast_to(lower, batch + lower.shape[-2:])
    columns = jnp.broadcast_to(vectors, batch + vectors.shape[-1:])[..., None]
    return solve_triangular(lower, columns, lower=True)[..., 0]
