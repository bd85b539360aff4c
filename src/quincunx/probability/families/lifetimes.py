"""Distributions of waiting times and sizes."""

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    nonnegative,
    positive,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.terms import (
    float_type,
)
from quincunx.records import record


@record
class Exponential(Distribution):
    rate: Numeric = parameter(positive, default=1.0)
    support = nonnegative

    def _log_density(self, value: Array) -> Numeric:
        return jnp.log(self.rate) - self.rate * value

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return jax.random.exponential(key, batch_shape, float_type(self)) / self.rate

    def _moments(self) -> tuple[Numeric, Numeric]:
        return 1.0 / self.rate, 1.0 / self.rate**2
