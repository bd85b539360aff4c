"""A set that holds every result of a program. It may hold more."""

import math

import numpy as np

from quincunx.errors import ModelError
from quincunx.model.custom.facts import Facts, Kind
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric
from quincunx.probability.combinators.supports import Point, Union
from quincunx.probability.constraints import Constraint, counts, scalars
from quincunx.records import record

_MARGIN = 1e-6  # Point masses lie on the bounds, where the program rounds in its own way.


def support_from(facts: Facts) -> Constraint:
    """For one element."""
    low, high = facts.low, facts.high
    if facts.is_whole:
        return counts.integer if low == -math.inf else constraints.integer_interval(low, high)
    if np.all(facts.kind == Kind.CONTINUOUS):
        between = scalars.between(low, high, closed=facts.reaches_ends)
        return constraints.TransformedReal() if between == constraints.real else between
    hull = constraints.interval(low - _MARGIN * abs(low), high + _MARGIN * abs(high))
    return _WithPointMasses((hull, _SomePoints(hull.feasible_like(0.0))))


@record
class _WithPointMasses(Union):
    """An interval, and points in it that have probabilities of their own."""

    @property
    def has_volume(self) -> bool:
        return False

    def check(self, value: Numeric) -> Numeric:
        return self.parts[0].check(value)

    def describe(self) -> str:
        return self.parts[0].describe()


@record
class _SomePoints(Point):
    def check(self, value: Numeric) -> Numeric:
        raise ModelError(
            "A CustomDist does not tell which of its values are point masses, which is needed "
            "here. Build it from Censored or Binned, or make the whole one CustomDist."
        )
