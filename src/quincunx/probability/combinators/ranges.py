"""Constraints on the bounds and edges that combinators take, which may be infinite."""

import math

import numpy as np

from quincunx.probability.arrays import Numeric, namespace
from quincunx.probability.combinators.supports import show_bound
from quincunx.probability.constraints import Constraint
from quincunx.records import record, static

_COMPARISONS = {
    "greater than": "greater",
    "at least": "greater_equal",
    "less than": "less",
    "at most": "less_equal",
}


@record
class Compared(Constraint):
    """Numbers that stand in some `relation`, such as "at most", to a limit."""

    limit: Numeric
    relation: str = static()
    reason: str = static()

    def check(self, value: Numeric) -> Numeric:
        return getattr(namespace(self, value), _COMPARISONS[self.relation])(value, self.limit)

    def describe(self) -> str:
        return f"{self.relation} {show_bound(self.limit)} {self.reason}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return math.inf if self.relation in ("greater than", "at least") else -math.inf


@record
class WholeOrInfinite(Constraint):
    def check(self, value: Numeric) -> Numeric:
        return namespace(value).floor(value) == value

    def describe(self) -> str:
        return "a whole number or infinite"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.0


@record
class Increasing(Constraint):
    @property
    def event_dim(self) -> int:
        return 1

    def check(self, value: Numeric) -> Numeric:
        value = namespace(value).asarray(value)
        return (value[..., 1:] > value[..., :-1]).all(axis=-1)

    def describe(self) -> str:
        return "increasing"

    def feasible_like(self, value: Numeric) -> Numeric:
        return np.arange(np.shape(value)[-1], dtype=value.dtype)


@record
class Covering(Increasing):
    """Increasing vectors that reach from one bound to the other."""

    lower_bound: Numeric
    upper_bound: Numeric

    def check(self, value: Numeric) -> Numeric:
        value = namespace(self, value).asarray(value)
        return (value[..., 0] <= self.lower_bound) & (value[..., -1] >= self.upper_bound)

    def describe(self) -> str:
        return (
            f"spread over the whole support, from {show_bound(self.lower_bound)} to "
            f"{show_bound(self.upper_bound)} (extend the outer edges to count what lies beyond "
            "them, or bin a Truncated distribution to leave it out)"
        )
