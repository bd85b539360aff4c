"""Distributions of only those elements of an observation that are present."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, append_axes, is_traced, namespace
from quincunx.probability.distribution import Distribution
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.multivariate import MultivariateNormal, MultivariateStudentT
from quincunx.probability.triangular import Scale, gram
from quincunx.probability.validation import element, first_index
from quincunx.probability.wrappers import (
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    _Wrapper,
    unwrapped,
)
from quincunx.records import record
from quincunx.special import log_gamma_ratio
from quincunx.special.elementary import LOG_SQRT_TWO_PI


def without(
    distribution: Distribution, missing: Numeric, name: str, everywhere: Numeric = None
) -> Distribution:
    """The marginal of the elements that are not `missing`.

    In a loop that is traced, and `everywhere` is what it will be at all the steps.
    """
    known = missing if everywhere is None else everywhere
    axes = tuple(range(-min(distribution.event_dim, np.ndim(missing)), 0))
    is_partial = known.any(axes) & ~known.all(axes)
    if not is_partial.any():
        return distribution.mask(~missing.any(axes))
    if isinstance(distribution, Independent):
        base = without(distribution.base_dist, missing, name, everywhere)
        return base.to_event(distribution.reinterpreted_batch_ndims)
    if isinstance(distribution, ExpandedDistribution):
        base = without(distribution.base_dist, missing, name, everywhere)
        return base.expand(np.broadcast_shapes(base.batch_shape, distribution.batch_shape))
    if isinstance(distribution, MaskedDistribution):
        if not is_traced(missing, included := distribution.included):
            missing = missing | append_axes(~included, len(axes))
        return without(distribution.base_dist, missing, name, everywhere).mask(included)
    if isinstance(distribution, MultivariateNormal | MultivariateStudentT):
        return EllipticalMarginal(distribution, ~missing).mask(~missing.all(axes))
    raise ModelError(
        f"{element(name, first_index(is_partial))} is partly missing, and a {distribution.family} "
        "has no marginal for the rest. Make the whole event NaN to leave it out, or write it as "
        "sites of its own."
    )


def partly_observed(distribution: Distribution, value: Numeric) -> "EllipticalMarginal | None":
    """The marginal of what is present, if `value` is known to lack part of an elliptical event."""
    core = unwrapped(distribution)
    if is_traced(value) or not isinstance(core, MultivariateNormal | MultivariateStudentT):
        return None
    present = ~np.isnan(np.broadcast_to(value, distribution.shape()))
    return EllipticalMarginal(core, present) if (present.any(-1) & ~present.all(-1)).any() else None


@record
class EllipticalMarginal(_Wrapper):
    """Of a multivariate Normal or Student: the same family, on a block of the matrix."""

    present: Numeric

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.base_dist.batch_shape, np.shape(self.present)[:-1])

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        super().observable(self._with_zeros(value), name=name, where=where)
        return value

    def completed(self, key: Array, value: Numeric) -> Array:
        """`value`, with a draw of what is missing given what is present.

        The rest's noise is the whole event's, less its regression on the present part.
        """
        family, matrix = self._family_and_matrix()
        scale, (normal_key, gamma_key) = self._scale(matrix), jax.random.split(key)
        inverse = scale.whiten(jnp.broadcast_to(np.eye(matrix.shape[-1]), scale.lower.shape))

        def regressed(white: Array) -> Array:
            weights = self._with_zeros(jnp.sum(inverse * white[..., None, :], -1))
            return jnp.sum(matrix * weights[..., None, :], -1)

        white = scale.whiten_vectors(self._with_zeros(self._with_zeros(value) - family.loc))
        whole = Scale(jnp.linalg.cholesky(matrix))
        noise = whole.colour_vectors(jax.random.normal(normal_key, self.present.shape))
        noise -= regressed(scale.whiten_vectors(self._with_zeros(noise)))
        if isinstance(family, MultivariateStudentT):
            half = 0.5 * (family.df + self.present.sum(-1))
            gamma = jnp.exp(log_gamma_draws(gamma_key, half, self.batch_shape, noise.dtype))
            noise *= jnp.sqrt(0.5 * (family.df + jnp.sum(white**2, -1)) / gamma)[..., None]
        return jnp.where(self.present, value, family.loc + regressed(white) + noise)

    def _family_and_matrix(self) -> tuple[MultivariateNormal | MultivariateStudentT, Array]:
        family = self.base_dist._with_arrays()
        if isinstance(family, MultivariateNormal):
            return family, family.covariance_matrix
        assert isinstance(family, MultivariateStudentT)
        return family, gram(family.scale_tril)

    def _log_density(self, value: Array) -> Numeric:
        family, matrix = self._family_and_matrix()
        scale = self._scale(matrix)
        residuals = self._with_zeros(self._with_zeros(value) - family.loc)
        squares = jnp.sum(jnp.square(scale.whiten_vectors(residuals)), -1)
        count = self.present.sum(-1).astype(float)
        if isinstance(family, MultivariateNormal):
            return -0.5 * squares - scale.log_determinant - count * LOG_SQRT_TWO_PI
        df, half = family.df, 0.5 * count
        constant = log_gamma_ratio(0.5 * df, half) - half * jnp.log(math.pi * df)
        return constant - scale.log_determinant - (0.5 * df + half) * jnp.log1p(squares / df)

    def _with_zeros(self, value: Numeric) -> Numeric:
        return namespace(self.present, value).where(self.present, value, 0.0)

    def _scale(self, matrix: Array) -> Scale:
        """With the identity's rows and columns for what is missing, which then adds nothing."""

        def factor(present: Numeric) -> Array:
            both = present[..., :, None] & present[..., None, :]
            return jnp.asarray(jnp.linalg.cholesky(jnp.where(both, matrix, np.eye(size))))

        size = self.event_shape[0]
        if matrix.ndim > 2 or self.present.ndim == 1 or is_traced(self.present):
            return Scale(factor(self.present))
        rows = np.ascontiguousarray(self.present).reshape(-1, size)
        _, first, pattern = np.unique(rows.view(f"V{size}").ravel(), True, True)
        return Scale(factor(rows[first])[pattern.reshape(self.present.shape[:-1])])
