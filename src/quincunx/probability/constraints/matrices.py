"""Sets of matrices."""

from abc import abstractmethod

import jax.numpy as jnp
import numpy as np

from quincunx.probability.arrays import Numeric, append_axes, is_traced, namespace
from quincunx.probability.constraints.base import Constraint, Independent, rounding_tolerance
from quincunx.probability.constraints.scalars import real
from quincunx.records import record


class _Square(Constraint):
    """Square matrices of which one triangle is fixed by the other, or is zero."""

    @property
    def event_dim(self) -> int:
        return 2

    @property
    def has_volume(self) -> bool:
        return False

    def check(self, value: Numeric) -> Numeric:
        value = namespace(value).asarray(value)
        if value.shape[-2] != value.shape[-1]:
            return np.zeros(value.shape[:-2], bool)
        return self._check_square(value)

    @abstractmethod
    def _check_square(self, value: Numeric) -> Numeric: ...

    def feasible_like(self, value: Numeric) -> Numeric:
        return np.eye(np.shape(value)[-1], dtype=value.dtype)


@record
class LowerCholesky(_Square):
    def _check_square(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        is_lower = xp.all((value == xp.tril(value)) & xp.isfinite(value), axis=(-2, -1))
        return is_lower & xp.all(_diagonal(value) > 0.0, axis=-1)

    def describe(self) -> str:
        return "lower triangular with a positive diagonal"


@record
class CorrCholesky(_Square):
    def _check_square(self, value: Numeric) -> Numeric:
        return lower_cholesky.check(value) & _are_ones((value * value).sum(axis=-1))

    def describe(self) -> str:
        return "lower triangular with a positive diagonal and rows of length 1"


@record
class PositiveDefinite(_Square):
    def _check_square(self, value: Numeric) -> Numeric:
        if is_traced(value):
            is_definite = jnp.all(jnp.isfinite(jnp.linalg.cholesky(value)), axis=(-2, -1))
            return _is_symmetric(value) & is_definite
        factorises = np.vectorize(_has_cholesky_factor, otypes=[bool], signature="(n,n)->()")
        return _is_symmetric(value) & factorises(value)

    def describe(self) -> str:
        return "symmetric and positive definite"

    def guard(self, value: Numeric) -> Numeric:
        # The density's own factorisation gives NaN for an indefinite matrix.
        return jnp.where(append_axes(_is_symmetric(value), 2), value, jnp.nan)


@record
class CorrMatrix(_Square):
    def _check_square(self, value: Numeric) -> Numeric:
        return positive_definite.check(value) & _are_ones(_diagonal(value))

    def describe(self) -> str:
        return "symmetric and positive definite with a diagonal of ones"


def _diagonal(value: Numeric) -> Numeric:
    return value.diagonal(axis1=-2, axis2=-1)


def _are_ones(vectors: Numeric) -> Numeric:
    return (abs(vectors - 1.0) <= rounding_tolerance(vectors)).all(axis=-1)


def _is_symmetric(value: Numeric) -> Numeric:
    xp = namespace(value)
    allowed = rounding_tolerance(value) * xp.max(abs(value), axis=(-2, -1), keepdims=True)
    with np.errstate(invalid="ignore"):
        return xp.all(abs(value - xp.swapaxes(value, -2, -1)) <= allowed, axis=(-2, -1))


def _has_cholesky_factor(matrix: Numeric) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


real_matrix = Independent(real, 2)
lower_cholesky = LowerCholesky()
corr_cholesky = CorrCholesky()
positive_definite = PositiveDefinite()
corr_matrix = CorrMatrix()
