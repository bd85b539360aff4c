"""A distribution whose values are recorded as the bound when they lie beyond it."""

import math
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape, broadcast_up, namespace
from quincunx.probability.combinators.base import Tails
from quincunx.probability.combinators.bounds import choose
from quincunx.probability.combinators.composite import Atom, Composite
from quincunx.probability.combinators.intervals import just_below, log_interval, tails_at
from quincunx.probability.combinators.ranges import Compared, WholeOrInfinite
from quincunx.probability.combinators.supports import Point, Union, clip
from quincunx.probability.combinators.truncated import Bounded, Truncated
from quincunx.probability.combinators.weights import Weights
from quincunx.probability.constraints import Constraint, IntegerInterval, is_constant
from quincunx.probability.constraints.scalars import is_absent
from quincunx.probability.distribution import Distribution
from quincunx.records import record


@record
class Censored(Bounded, Composite):
    """A draw of `base_dist`, clipped to the range from `low` to `high`.

    A value equal to a bound has the probability of everything at or beyond that bound.
    """

    @property
    def support(self) -> Constraint:
        support = self.base_dist.support
        if isinstance(support, IntegerInterval):
            return IntegerInterval(*map(self._clipped, self._base_bounds))
        ends = [
            IntegerInterval(end.at, end.at) if support.is_discrete else end for end in self._ends
        ]
        present = [end for end, bound in zip(ends, (self.low, self.high)) if not is_absent(bound)]
        return Union((clip(support, self.low, self.high), *present))

    @property
    def _ends(self) -> tuple[Point, Point]:
        """A bound that has none of the base's support beyond it censors nothing."""
        least, most = self._base_bounds
        xp = namespace(self.low, self.high, least, most)
        return (
            Point(self._clipped(least), xp.greater(self.low, least)),
            Point(self._clipped(most), xp.less(self.high, most)),
        )

    def _relations(self) -> Iterator[tuple[str, Constraint]]:
        reason = "for the range not to be empty"
        if not is_constant(self.high, math.inf):
            yield "high", Compared(self.low, "greater than", reason)
        elif not is_constant(self.low, -math.inf):
            yield "low", Compared(self.high, "less than", reason)
        for name in ("low", "high") if self.base_dist.support.is_discrete else ():
            yield name, WholeOrInfinite()

    def _can_score(self, value: Numeric) -> Numeric:
        xp = namespace(value, self.low, self.high)
        return xp.greater_equal(value, self.low) & xp.less_equal(value, self.high)

    def _log_density(self, value: Array) -> Numeric:
        base = self._base
        at_low, at_high = (
            np.False_ if is_absent(bound) else end.check(value)
            for end, bound in zip(self._ends, (self.low, self.high))
        )
        log_density = base._score(base._keep(~(at_low | at_high), value))
        low, high = self.low, just_below(base, self.high)
        if np.size(value) > math.prod(self.batch_shape):
            below, above = tails_at(base, low)[0], tails_at(base, high)[1]
        else:
            # With tails for each row anyway, one evaluation serves both bounds.
            point = base._keep(at_low | at_high, choose(at_low, low, high))
            below, above = base._tails(point)
        result = choose(at_low, below, choose(at_high, above, log_density))
        return jnp.asarray(result, jnp.result_type(log_density))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        draws = self._base._simulate(key, batch_shape)
        return jnp.asarray(self._clipped(draws), draws.dtype if self.support.is_discrete else None)

    def _tails(self, value: Numeric) -> Tails:
        beyond = jnp.where(value < self.low, -math.inf, math.inf)
        is_within = jnp.greater_equal(value, self.low) & jnp.less(value, self.high)
        lower, upper = self._base._tails(jnp.where(is_within | jnp.isnan(value), value, beyond))
        return broadcast_up(lower, self.batch_shape), broadcast_up(upper, self.batch_shape)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return self._clipped(self._base._invert(log_cdf, log_sf))

    def _decompose(self) -> tuple[Weights, Sequence[Distribution]]:
        base, below = self._base, just_below(self._base, self.low)
        within = log_interval(base, below, self.high)
        logs = tails_at(base, below)[0], within, tails_at(base, self.high)[1]
        # Where the bounds leave nothing between them, any valid part will do.
        low, high = (
            bound if is_absent(bound) else jnp.where(within == -math.inf, absent, bound)
            for bound, absent in ((self.low, -math.inf), (self.high, math.inf))
        )
        parts = (
            Atom(self.low, validate_args=False),
            Truncated(base, low, high, validate_args=False),
            Atom(self.high, validate_args=False),
        )
        return Weights(logs, are_logs=True), parts
