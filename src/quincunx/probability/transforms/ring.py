"""The coordinates in which a latent angle is sampled."""

import math

import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint, circular, real_vector
from quincunx.probability.transforms.base import Transform
from quincunx.records import record

# The standard deviation of the log radius. A thin ring takes many steps to go round, and a thick
# one makes a long sliver of an angle that the data fix closely.
_RING_WIDTH = 0.15


@record
class RingTransform(Transform):
    """From points of the plane to their angles, so that a sampler meets no cut.

    It is not a bijection. The log-determinant includes a proper density for the radius, which
    keeps the points near the unit circle and leaves the distribution of the angle as it is.
    """

    @property
    def domain(self) -> Constraint:
        return real_vector

    @property
    def codomain(self) -> Constraint:
        return circular

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        log_radius = 0.5 * jnp.log(x[..., 0] ** 2 + x[..., 1] ** 2)
        return jnp.arctan2(x[..., 1], x[..., 0]), _log_ring_density(log_radius)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        return jnp.stack([jnp.cos(y), jnp.sin(y)], axis=-1), -_log_ring_density(jnp.zeros_like(y))

    def forward_shape(self, shape: Shape) -> Shape:
        return shape[:-1]

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)


def _log_ring_density(log_radius: Array) -> Array:
    """A normal density for the log radius, with the Jacobian of log-polar coordinates."""
    constant = -math.log(math.sqrt(2.0 * math.pi) * _RING_WIDTH)
    return constant - log_radius * (2.0 + log_radius * (0.5 / _RING_WIDTH**2))
