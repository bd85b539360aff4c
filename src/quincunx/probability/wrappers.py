"""The wrappers that `expand`, `to_event` and `mask` return."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    append_axes,
    as_numeric,
    broadcast_up,
    common_shape,
    namespace,
    split_shape,
    sum_last_axes,
)
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import IndependentTransform, Transform
from quincunx.probability.validation import require
from quincunx.records import record, static


@record
class _Wrapper(Distribution):
    """Passes on to `base_dist` whatever a subclass does not change."""

    base_dist: Distribution
    _always_scores_parts = True

    @property
    def support(self) -> Constraint:
        return self.base_dist.support

    @property
    def event_shape(self) -> Shape:
        return self.base_dist.event_shape

    @property
    def can_sample(self) -> bool:
        return self.base_dist.can_sample

    @property
    def family(self) -> str:
        return self.base_dist.family

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        return self.base_dist.observable(value, name=name, where=self._for_parts(where))

    @property
    def _bijection(self) -> Transform:
        return self.base_dist._bijection

    def _as_latent(self, x: Array) -> Self:
        return self._with(base_dist=self.base_dist._as_latent(x))

    def _score(self, value: Numeric) -> Numeric:
        return self._log_density(value)  # The base deals with the support.

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.base_dist._simulate(key, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.base_dist._mean_and_variance()

    def _tails(self, value: Numeric) -> tuple[Array, Array]:
        lower, upper = self.base_dist._tails(value)
        return broadcast_up(lower, self.batch_shape), broadcast_up(upper, self.batch_shape)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return self.base_dist._invert(log_cdf, log_sf)


@record
class ExpandedDistribution(_Wrapper):
    """Widens the batch without broadcasting parameters, so work on a scalar stays scalar."""

    batch_shape: Shape = static(default=())

    def _prepare(self) -> None:
        if common_shape(self.base_dist.batch_shape, self.batch_shape) != self.batch_shape:
            raise ModelError(
                f"A {self.family} with batch shape {self.base_dist.batch_shape} cannot be "
                f"expanded to {self.batch_shape}."
            )

    def _log_density(self, value: Array) -> Numeric:
        return broadcast_up(self.base_dist._score(value), self.batch_shape)


@record
class Independent(_Wrapper):
    """Moves the last batch axes into the event, summing the log density over them."""

    reinterpreted_batch_ndims: int = static()

    def _prepare(self) -> None:
        if not 0 <= self.reinterpreted_batch_ndims <= len(self.base_dist.batch_shape):
            raise ModelError(
                f"A {self.family} with batch shape {self.base_dist.batch_shape} cannot move "
                f"{self.reinterpreted_batch_ndims} axes into its event. Call expand first."
            )

    @property
    def support(self) -> Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def batch_shape(self) -> Shape:
        return split_shape(self.base_dist.batch_shape, self.reinterpreted_batch_ndims)[0]

    @property
    def event_shape(self) -> Shape:
        return self._moved_shape + self.base_dist.event_shape

    @property
    def _moved_shape(self) -> Shape:
        return split_shape(self.base_dist.batch_shape, self.reinterpreted_batch_ndims)[1]

    @property
    def _bijection(self) -> Transform:
        return IndependentTransform(self.base_dist._bijection, self.reinterpreted_batch_ndims)

    def _for_parts(self, selected: Numeric) -> Numeric:
        return append_axes(selected, self.reinterpreted_batch_ndims)

    def _log_density(self, value: Array) -> Numeric:
        return sum_last_axes(self.base_dist._score(value), self.reinterpreted_batch_ndims)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.base_dist._simulate(key, batch_shape + self._moved_shape)


@record
class MaskedDistribution(_Wrapper):
    """Scores only the batch entries that `included` selects. Draws are unchanged."""

    included: Numeric

    def _prepare(self) -> None:
        included = as_numeric(self.included, "A mask")
        if not jnp.issubdtype(jnp.result_type(included), bool):
            included = require(constraints.boolean, included, subject="A mask", name="mask")
        object.__setattr__(self, "included", namespace(included).asarray(included).astype(bool))
        if common_shape(self.included.shape, self.base_dist.batch_shape) is None:
            raise ModelError(
                f"A mask of shape {self.included.shape} does not fit a {self.family} with batch "
                f"shape {self.base_dist.batch_shape}."
            )

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base_dist.batch_shape, np.shape(self.included))

    def _for_parts(self, selected: Numeric) -> Numeric:
        return namespace(selected, self.included).logical_and(selected, self.included)

    def _log_density(self, value: Array) -> Numeric:
        value = self._keep(self.included, namespace(value).asarray(value))
        return jnp.where(self.included, self.base_dist._gated(self.included)._score(value), 0.0)


def unexpanded(distribution: Distribution) -> Distribution:
    while isinstance(distribution, ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def unreshaped(distribution: Distribution) -> Distribution:
    """Without the outer `expand` and `to_event`, down to any mask."""
    while isinstance(distribution, ExpandedDistribution | Independent):
        distribution = distribution.base_dist
    return distribution


def unwrapped(distribution: Distribution) -> Distribution:
    """Without any `expand`, `to_event` or `mask`."""
    while isinstance(distribution, _Wrapper):
        distribution = distribution.base_dist
    return distribution


def included_by(distribution: Distribution) -> Numeric:
    """Which batch entries of the `unwrapped` distribution its masks keep. True if it has none."""
    included: Numeric = True
    while isinstance(distribution, _Wrapper):
        if isinstance(distribution, MaskedDistribution) or included is not True:
            included = distribution._for_parts(included)
        distribution = distribution.base_dist
    return included
