"""Random partitions, as the tables at which customers sit."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint, positive
from quincunx.probability.constraints.partitions import Seating, opens_table
from quincunx.probability.distribution import parameter
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.saddle import log_factorial
from quincunx.probability.families.shapes import positive_size
from quincunx.probability.noise import fresh_noise
from quincunx.records import record, static
from quincunx.special.elementary import log1p_ratio


@record
class ChineseRestaurantProcess(Discrete):
    """The tables of `size` customers, numbered from 0 in order of first use.

    A customer joins a table in proportion to the number already there, or opens a new one in
    proportion to `concentration`.
    """

    concentration: Numeric = parameter(positive)
    size: int = static()  # type: ignore[misc]

    @property
    def event_shape(self) -> Shape:
        return (self.size,)

    @property
    def support(self) -> Constraint:
        return Seating()

    def _prepare(self) -> None:
        object.__setattr__(self, "size", positive_size(self, "size", self.size))
        super()._prepare()

    def _log_density(self, value: Array) -> Numeric:
        """Each customer's choice between a new table and the old ones, then among the old ones."""
        concentration, earlier = self.concentration[..., None], np.arange(1.0, self.size)
        is_new = opens_table(value)[..., 1:]
        chosen = jnp.where(is_new, concentration, earlier)
        declined = jnp.where(is_new, earlier, concentration)
        new_or_old = -log1p_ratio(declined, chosen).sum(-1)
        company = log_factorial(_table_sizes(value) - 1.0).sum(-1)
        which_old = company - jnp.where(is_new, 0.0, np.log(earlier)).sum(-1)
        # At one table the two sums are equal, and their rounding would swamp a tiny concentration.
        return new_or_old + jnp.where(is_new.any(-1), which_old, 0.0)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        """Sitting beside a random earlier customer picks each table in proportion to its size."""
        noise, earlier = fresh_noise(key, (*batch_shape, self.size)), jnp.arange(self.size)
        concentration = self.concentration[..., None]
        is_new = noise.uniform(concentration.dtype) * (concentration + earlier) >= earlier
        neighbours = (noise.uniform(concentration.dtype) * earlier).astype(int)
        neighbours = jnp.where(is_new, earlier, jnp.minimum(neighbours, earlier - 1))
        return _follow(neighbours, jnp.cumsum(is_new, axis=-1) - 1)


@partial(jnp.vectorize, signature="(n)->(n)")
def _table_sizes(tables: Array) -> Array:
    return jnp.zeros_like(tables).at[tables.astype(int)].add(1.0)


@jax.jit  # An eager loop would be compiled at every call.
@partial(jnp.vectorize, signature="(n),(n)->(n)")
def _follow(neighbours: Array, newest: Array) -> Array:
    """Give each customer their neighbour's table. One who opens a table is their own neighbour."""

    def seat(customer: Array, tables: Array) -> Array:
        return with_row(tables, customer, row(tables, row(neighbours, customer)))

    return jnp.asarray(lax.fori_loop(0, len(newest), seat, newest))
