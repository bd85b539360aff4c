"""The distribution of a constant."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, as_float, broadcast_up, split_shape
from quincunx.probability.combinators.supports import Point
from quincunx.probability.constraints import (
    Constraint,
    extended_real,
    independent,
    real,
    real_vector,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.transforms import IndependentTransform, Transform
from quincunx.records import record, static


@record
class Delta(Distribution):
    """All its mass is at `v`, whose last `event_dim` axes make one event.

    As a latent site it has the value `v`, adds `log_density` to the model's, and gives the sampler
    no coordinate.
    """

    v: Numeric = parameter(real, default=0.0)
    log_density: Numeric = parameter(extended_real, default=0.0)
    event_dim: int = static(default=0)

    def _prepare(self) -> None:
        if not 0 <= self.event_dim <= np.ndim(as_float(self.v, "Delta's v")):
            raise ModelError(f"Delta's v does not have {self.event_dim} axes to make an event of.")
        super()._prepare()

    @property
    def support(self) -> Constraint:
        return independent(Point(self.v), self.event_dim)

    @property
    def event_shape(self) -> Shape:
        return split_shape(np.shape(self.v), self.event_dim)[1]

    def _log_density(self, value: Array) -> Numeric:
        return self.log_density

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return jnp.broadcast_to(self.v, batch_shape + self.event_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.v, jnp.zeros_like(self.v)

    def _tails(self, value: Numeric) -> tuple[Array, Array]:
        gap = broadcast_up(jnp.subtract(value, self.v), self.batch_shape)
        certain = jnp.where(jnp.isnan(gap), math.nan, jnp.zeros_like(gap))
        return jnp.where(gap < 0.0, -math.inf, certain), jnp.where(gap >= 0.0, -math.inf, certain)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return broadcast_up(self.v, np.shape(log_cdf))

    @property
    def _bijection(self) -> Transform:
        return IndependentTransform(_FromNothing(self.v), self.event_dim)

    def _parameters(self) -> list[tuple[str, Numeric, Constraint]]:
        whole_events = independent(real, self.event_dim)
        return [("v", self.v, whole_events), ("log_density", self.log_density, extended_real)]


@record
class _FromNothing(Transform):
    """A point takes no numbers to describe, so this maps an empty vector to it."""

    point: Numeric

    @property
    def domain(self) -> Constraint:
        return real_vector

    @property
    def codomain(self) -> Constraint:
        return Point(self.point)

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y = jnp.broadcast_to(self.point, self.forward_shape(x.shape))
        return y, jnp.zeros_like(y)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return jnp.zeros(self.inverse_shape(y.shape), y.dtype), jnp.zeros_like(y)

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape[:-1], np.shape(self.point))

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape, 0)
