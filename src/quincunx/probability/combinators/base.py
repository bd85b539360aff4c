"""What all combinators share."""

import math
from abc import abstractmethod
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability import constraints, wrappers
from quincunx.probability.arrays import (
    Numeric,
    Shape,
    broadcast_up,
    is_traced,
    namespace,
    split_shape,
)
from quincunx.probability.combinators.supports import (
    Clipped,
    Union,
    has_atoms,
    hull,
    pinned_to_atoms,
)
from quincunx.probability.distribution import Distribution
from quincunx.probability.quantiles import search_quantile
from quincunx.probability.transforms import Transform
from quincunx.probability.transforms.bijections import sampling_transform
from quincunx.records import record

Tails = tuple[Array, Array]
Moments = tuple[Numeric, Numeric]


@record
class Combinator(Distribution):
    """A distribution that answers questions about an interval by asking its parts.

    Its own tails would lose a narrow interval between two modes, and its quantiles have steps that
    would defeat quadrature.
    """

    @abstractmethod
    def _log_interval(self, low: Numeric, high: Numeric) -> Array:
        """log P(low < X <= high), for any bounds."""

    @abstractmethod
    def _moments_within(self, low: Numeric, high: Numeric) -> Moments:
        """The mean and variance given that low < X <= high, or any numbers if that cannot be."""

    def _moments(self) -> Moments:
        return self._moments_within(-math.inf, math.inf)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        quantile = search_quantile(self, log_cdf, log_sf)
        return quantile if self.support.is_discrete else pinned_to_atoms(self.support, quantile)

    @property
    def _bijection(self) -> Transform:
        """Onto everything between the ends of the support, which may have gaps."""
        support = self.support
        if has_atoms(support):
            raise ModelError(
                f"A latent {self.family} cannot be sampled by following gradients, because single "
                "values have probabilities of their own. Observe it with obs=, or sample the "
                "underlying distribution and compute this value from that."
            )
        part = constraints.without_independence(support)
        if isinstance(part, Clipped | Union):
            support = constraints.independent(hull(part), support.event_dim)
        return sampling_transform(support)

    def _can_score(self, value: Numeric) -> Numeric:
        """Which values to pass to `_log_density`. The others are impossible."""
        return self.support.check(value)

    def _score(self, value: Numeric) -> Numeric:
        # Data stay concrete on their way to the parts, whose checks then leave no trace either.
        inside = self._can_score(value)
        if not is_traced(inside) and np.all(inside):
            log_density = self._log_density(value)
        else:
            log_density = jnp.where(inside, self._log_density(self._keep(inside, value)), -np.inf)
        batch = split_shape(np.shape(value), self.event_dim)[0]
        return broadcast_up(log_density, np.broadcast_shapes(batch, self.batch_shape))

    def _with_arrays(self) -> Self:
        return self  # Bounds that are Python numbers decide what needs computing.

    def _gated(self, mask: Numeric) -> Self:
        # A mask by row must not turn the tails of scalar parameters into work for each row.
        return super()._gated(any_within(mask, self.batch_shape))


@record
class Modification(Combinator):
    """A change to one distribution of scalars."""

    base_dist: Distribution

    @property
    def can_sample(self) -> bool:
        return self.base_dist.can_sample

    def _prepare(self) -> None:
        check_part(self.base_dist, self.family)
        if self.base_dist.event_shape:
            raise ModelError(
                f"{self.family} needs a distribution of scalars, but its {self.base_dist.family} "
                f"has event shape {self.base_dist.event_shape}. Call to_event on the result."
            )
        super()._prepare()

    def _parameter_batch_shapes(self) -> dict[str, Shape]:
        shapes = super()._parameter_batch_shapes()
        return {f"its {self.base_dist.family}": self.base_dist.batch_shape, **shapes}

    @property
    def _base(self) -> Distribution:
        return wrappers.unexpanded(self.base_dist)

    @property
    def _base_bounds(self) -> tuple[Numeric, Numeric]:
        return constraints.bounds(self.base_dist.support)


def check_part(part: object, family: str) -> None:
    if not isinstance(part, Distribution):
        raise ModelError(
            f"{family} needs a distribution, such as Normal(0.0, 1.0), but was given {part!r}."
        )
    if isinstance(wrappers.unreshaped(part), wrappers.MaskedDistribution):
        raise ModelError(
            f"{family} cannot be built on a masked {part.family}, whose density does not "
            f"integrate to one. Mask the {family} instead."
        )


def any_within(mask: Numeric, shape: Shape) -> Numeric:
    """Which entries of a batch of this shape are used, once it is broadcast against the mask."""
    rank = np.ndim(mask)
    padded = ((1,) * rank + shape)[len(shape) :]
    axes = tuple(axis for axis in range(rank) if padded[axis] == 1)
    used = namespace(mask).any(mask, axis=axes, keepdims=True)
    return used.reshape(used.shape[max(rank - len(shape), 0) :])
