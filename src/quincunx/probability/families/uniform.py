"""Distributions with a constant density."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint, independent, real
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import both_tails
from quincunx.probability.families.terms import float_type, strictly_between
from quincunx.records import record, static


@record
class Uniform(Distribution):
    """The bounds may depend on other parameters."""

    low: Numeric = parameter(real, default=0.0)
    high: Numeric = parameter(real, default=1.0)

    @property
    def support(self) -> Constraint:
        return constraints.Interval(self.low, self.high)

    def _relations(self) -> Iterable[tuple[str, Constraint]]:
        return [("high", constraints.GreaterThan(self.low))]

    def _log_density(self, value: Array) -> Numeric:
        return -jnp.log(self._width).astype(float_type((self, value)))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        fraction = jax.random.uniform(key, batch_shape, float_type(self))
        return strictly_between(self.low + self._width * fraction, self.low, self.high)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.low + 0.5 * self._width, self._width**2 / 12.0

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        below, above = value - self.low, self.high - value
        is_lower = below < above
        return both_tails(
            is_lower, jnp.log(jnp.where(is_lower, below, above)) - jnp.log(self._width)
        )

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        is_lower = log_cdf < log_sf
        distance = self._width * jnp.exp(jnp.where(is_lower, log_cdf, log_sf))
        return jnp.where(is_lower, self.low + distance, self.high - distance)

    @property
    def _width(self) -> Numeric:
        return self.high - self.low


@record
class ImproperUniform(Distribution):
    """A log density of zero all over `support`: a flat prior. It cannot be sampled."""

    support: Constraint
    batch_shape: Shape = static(default=())
    event_shape: Shape = static(default=())

    def _prepare(self) -> None:
        for name in ("batch_shape", "event_shape"):
            object.__setattr__(self, name, tuple(int(size) for size in getattr(self, name)))
        spare_axes = self.event_dim - self.support.event_dim
        if spare_axes < 0:
            raise ModelError(
                f"Values that are {self.support.describe()} need an event_shape of length "
                f"{self.support.event_dim}, but ImproperUniform's is {self.event_shape}."
            )
        object.__setattr__(self, "support", independent(self.support, spare_axes))

    @property
    def can_sample(self) -> bool:
        return False

    def _log_density(self, value: Array) -> Numeric:
        return jnp.zeros((), value.dtype)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        raise ModelError("ImproperUniform cannot be sampled. Give it a value, or a proper prior.")
