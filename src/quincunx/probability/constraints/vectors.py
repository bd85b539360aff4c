"""Sets of vectors."""

import numpy as np

from quincunx.probability.arrays import Numeric, namespace
from quincunx.probability.constraints.base import Constraint, Independent, rounding_tolerance
from quincunx.probability.constraints.scalars import positive, real
from quincunx.records import record, static


@record
class Simplex(Constraint):
    closed: bool = static(default=True)

    @property
    def event_dim(self) -> int:
        return 1

    @property
    def has_volume(self) -> bool:
        return False

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        value = xp.asarray(value)
        sums_to_one = abs(xp.sum(value, axis=-1) - 1.0) <= rounding_tolerance(value)
        return xp.all(value >= 0.0 if self.closed else value > 0.0, axis=-1) & sums_to_one

    def describe(self) -> str:
        return f"{'non-negative' if self.closed else 'positive'} and sum to 1"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 1.0 / np.shape(value)[-1]


@record
class OrderedVector(Constraint):
    is_positive: bool = static(default=False)

    @property
    def event_dim(self) -> int:
        return 1

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        value = xp.asarray(value)
        elements = (positive if self.is_positive else real).check(value)
        return xp.all(value[..., 1:] > value[..., :-1], axis=-1) & xp.all(elements, axis=-1)

    def describe(self) -> str:
        return "positive and increasing" if self.is_positive else "increasing"

    def feasible_like(self, value: Numeric) -> Numeric:
        return np.arange(1, np.shape(value)[-1] + 1, dtype=value.dtype)


@record
class ZeroSum(Constraint):
    """Arrays that sum to zero along each of their last axes."""

    event_dim: int = static(default=1)

    @property
    def has_volume(self) -> bool:
        return False

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        value, axes = xp.asarray(value), tuple(range(-self.event_dim, 0))
        inside = xp.all(xp.isfinite(value), axis=axes)
        allowed = rounding_tolerance(value) * xp.max(abs(value), axis=axes, keepdims=True)
        with np.errstate(invalid="ignore"):
            for axis in axes:
                mean = xp.mean(value, axis=axis, keepdims=True)
                inside &= xp.all(abs(mean) <= allowed, axis=axes)
        return inside

    def describe(self) -> str:
        return "centred to sum to 0" + (" along each axis" if self.event_dim > 1 else "")

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.0


def zero_sum(event_dim: int = 1) -> Constraint:
    """Arrays that sum to zero along each of their last `event_dim` axes."""
    return ZeroSum(event_dim)


real_vector = Independent(real, 1)
simplex = Simplex()
ordered_vector = OrderedVector()
positive_ordered_vector = OrderedVector(is_positive=True)
