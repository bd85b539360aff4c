"""A random walk with a drift and a start of its own, as PyMC defines one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import positive, real, real_vector
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.normal import Normal
from quincunx.probability.families.terms import float_type
from quincunx.records import record, static


@record
class DriftingWalk(Distribution):
    """A normal first element, and then normal steps of mean `drift`. It has `length` in all."""

    first_loc: Numeric = parameter(real)
    first_scale: Numeric = parameter(positive, is_logged=True)
    drift: Numeric = parameter(real)
    scale: Numeric = parameter(positive)
    length: int = static(default=1)
    support = real_vector

    @property
    def event_shape(self) -> Shape:
        return (self.length,)

    @property
    def steps(self) -> tuple[Array, Array]:
        """The mean and the scale of the step to each element, of which the first is from zero."""
        is_first = np.arange(self.length) == 0

        def by_step(first: Numeric, later: Numeric) -> Array:
            return jnp.where(is_first, jnp.expand_dims(first, -1), jnp.expand_dims(later, -1))

        return by_step(self.first_loc, self.drift), by_step(self.first_scale, self.scale)

    def _log_density(self, value: Array) -> Numeric:
        first = Normal(self.first_loc, self.first_scale, validate_args=False)
        later = Normal(self.drift[..., None], self.scale[..., None], validate_args=False)
        return first._score(value[..., 0]) + jnp.sum(later._score(jnp.diff(value)), axis=-1)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        loc, scale = self.steps
        noise = jax.random.normal(key, batch_shape + self.event_shape, float_type(self))
        return jnp.cumsum(loc + scale * noise, axis=-1)
