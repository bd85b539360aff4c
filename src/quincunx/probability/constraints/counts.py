"""The sets that only discrete families need."""

import math

import numpy as np

from quincunx.probability.arrays import Numeric, append_axes, as_float, is_traced, namespace
from quincunx.probability.constraints.base import Constraint
from quincunx.probability.constraints.scalars import IntegerInterval, nonnegative_integer
from quincunx.records import record


@record
class Integer(IntegerInterval):
    """Whole numbers of either sign."""

    def check(self, value: Numeric) -> Numeric:
        return super().check(abs(value))

    def describe(self) -> str:
        return "a whole number"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.0


@record
class LogWeights(Constraint):
    """Vectors whose softmax exists. Minus infinity rules a category out."""

    @property
    def event_dim(self) -> int:
        return 1

    def check(self, value: Numeric) -> Numeric:
        return namespace(value).max(value, axis=-1, initial=-math.inf) > -math.inf

    def describe(self) -> str:
        return "numbers that are not all minus infinity"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.0

    def guard(self, value: Numeric) -> Numeric:
        return value  # The softmax of any other vector is NaN by itself.


@record
class CountVector(Constraint):
    total_count: Numeric

    @property
    def event_dim(self) -> int:
        return 1

    @property
    def is_discrete(self) -> bool:
        return True

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(self, value)
        are_counts = xp.all(nonnegative_integer.check(value), axis=-1)
        return are_counts & (xp.sum(value, axis=-1) == xp.asarray(self.total_count))

    def describe(self) -> str:
        total = self.total_count
        shown = "total_count" if is_traced(total) or np.ndim(total) else f"{float(total):.15g}"
        return f"whole numbers, at least 0, that sum to {shown}"

    def feasible_like(self, value: Numeric) -> Numeric:
        is_first = np.arange(np.shape(value)[-1]) == 0
        return namespace(self).where(is_first, append_axes(self.total_count, 1), 0.0)


def multinomial(total_count: Numeric) -> Constraint:
    """Vectors of counts that sum to `total_count`."""
    return CountVector(as_float(total_count, "A total count"))


integer = Integer(-math.inf)
log_weights = LogWeights()
