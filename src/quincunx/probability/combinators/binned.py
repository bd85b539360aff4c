"""The interval that a value falls in."""

import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, broadcast_up
from quincunx.probability.combinators.base import Modification, Moments, Tails
from quincunx.probability.combinators.intervals import just_below, log_interval
from quincunx.probability.combinators.ranges import Covering, Increasing
from quincunx.probability.combinators.weights import Weights
from quincunx.probability.constraints import Constraint, IntegerInterval
from quincunx.probability.distribution import parameter
from quincunx.probability.families.discrete.categories import entry
from quincunx.probability.families.terms import float_type
from quincunx.records import record


@record
class Binned(Modification):
    """The index, from 0, of the interval between `edges` in which a draw of `base_dist` falls.

    A bin holds its lower edge, and the last one its upper edge too. The edges must cover the
    support.
    """

    edges: Numeric = parameter(Increasing())

    @property
    def support(self) -> Constraint:
        return IntegerInterval(0.0, self._bins - 1.0)

    @property
    def _bins(self) -> int:
        return int(np.shape(self.edges)[-1]) - 1

    def _prepare(self) -> None:
        super()._prepare()
        if self._bins < 1:
            raise ModelError(f"Binned needs at least 2 edges, but has {self._bins + 1}.")

    def _relations(self) -> Iterator[tuple[str, Constraint]]:
        yield "edges", Covering(*self._base_bounds)

    def _log_density(self, value: Array) -> Numeric:
        rows = math.prod(np.broadcast_shapes(np.shape(value), self.batch_shape))
        if math.prod(self.batch_shape) * self._bins <= 2 * rows:
            return _pick(self._log_probs(), value)
        return self._log_interval(value - 1.0, value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        draws = lax.stop_gradient(self._base._simulate(key, batch_shape))
        return jnp.sum(draws[..., None] >= self.edges[..., 1:-1], axis=-1)

    def _tails(self, value: Numeric) -> Tails:
        lower, upper = self._base._tails(self._top_of(value))
        return broadcast_up(lower, self.batch_shape), broadcast_up(upper, self.batch_shape)

    def _log_interval(self, low: Numeric, high: Numeric) -> Array:
        return log_interval(self._base, self._top_of(low), self._top_of(high))

    def _moments_within(self, low: Numeric, high: Numeric) -> Moments:
        weights = Weights([jnp.moveaxis(self._log_probs(), 0, -1)], are_logs=True, axis=-1)
        index = jnp.arange(self._bins, dtype=float_type(self))
        is_within = (index > weights.spread(low)) & (index <= weights.spread(high))
        return weights.given([jnp.where(is_within, 0.0, -math.inf)]).combine([(index, 0.0)])

    def _log_probs(self) -> Array:
        """Of every bin, along a new first axis, from one evaluation of the tails at each edge."""
        cuts = self._cuts()
        lower, upper = self._base._tails(cuts)
        tails = (lower[:-1], upper[:-1]), (lower[1:], upper[1:])
        return log_interval(self._base, cuts[:-1], cuts[1:], tails)

    def _top_of(self, index: Numeric) -> Array:
        """The base's value whose CDF is that of this index."""
        cut = _pick(self._cuts(), jnp.clip(jnp.floor(index) + 1, 0, self._bins))
        return jnp.where(jnp.isnan(index), math.nan, cut)

    def _cuts(self) -> Array:
        """Along a first axis, the points at which the base's CDF has reached each edge.

        The outer ones are infinite, so the probabilities sum to one even if nothing is validated.
        """
        edges = jnp.asarray(self.edges, float_type(self))
        edges = jnp.moveaxis(lax.broadcast_to_rank(edges, len(self.batch_shape) + 1), -1, 0)
        top = jnp.full_like(edges[:1], math.inf)
        return jnp.concatenate([-top, just_below(self._base, edges[1:-1]), top])


def _pick(table: Array, index: Numeric) -> Array:
    """From the table's first axis. Its other axes broadcast against the index."""
    return entry(jnp.moveaxis(table, 0, -1), jnp.asarray(index))
