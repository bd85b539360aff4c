"""Sets of numbers."""

import math

import numpy as np

from quincunx.probability.arrays import Numeric, as_float, is_traced, namespace
from quincunx.probability.constraints.base import Constraint, detached, without_independence
from quincunx.records import record, static


@record
class Real(Constraint):
    allows_infinity: bool = static(default=False)

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        return ~xp.isnan(value) if self.allows_infinity else xp.isfinite(value)

    def describe(self) -> str:
        return "a number" if self.allows_infinity else "finite"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.0

    def guard(self, value: Numeric) -> Numeric:
        return value  # NaN and infinity spoil a density by themselves.


@record
class TransformedReal(Real):
    """The real line as a transform's output: equal to `real`, but infinities are kept out."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Real) and not other.allows_infinity

    def __hash__(self) -> int:
        return hash(real)


@record
class NonZero(Constraint):
    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        return xp.isfinite(value) & xp.not_equal(value, 0.0)

    def describe(self) -> str:
        return "non-zero"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 1.0


@record
class GreaterThan(Constraint):
    lower_bound: Numeric
    closed: bool = static(default=False)

    def check(self, value: Numeric) -> Numeric:
        value, lower = namespace(self, value).asarray(value), detached(self.lower_bound)
        return (value >= lower if self.closed else value > lower) & (value < math.inf)

    def describe(self) -> str:
        bound = _show(self.lower_bound)
        if bound == "0":
            return "non-negative" if self.closed else "positive"
        return f"at least {bound}" if self.closed else f"greater than {bound}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return _above(detached(self.lower_bound))


@record
class SoftplusPositive(GreaterThan):
    """The positive numbers, reached through softplus instead of exp."""


@record
class LessThan(Constraint):
    upper_bound: Numeric
    closed: bool = static(default=False)

    def check(self, value: Numeric) -> Numeric:
        value, upper = namespace(self, value).asarray(value), detached(self.upper_bound)
        return (value <= upper if self.closed else value < upper) & (value > -math.inf)

    def describe(self) -> str:
        return f"{'at most' if self.closed else 'less than'} {_show(self.upper_bound)}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return -_above(-detached(self.upper_bound))


@record
class Interval(Constraint):
    """Both bounds are finite."""

    lower_bound: Numeric
    upper_bound: Numeric
    closed: bool = static(default=True)

    def check(self, value: Numeric) -> Numeric:
        value = namespace(self, value).asarray(value)
        lower, upper = map(detached, bounds(self))
        if self.closed:
            return (value >= lower) & (value <= upper)
        return (value > lower) & (value < upper)

    def describe(self) -> str:
        words = f"between {_show(self.lower_bound)} and {_show(self.upper_bound)}"
        return words if self.closed else f"strictly {words}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.5 * (detached(self.lower_bound) + detached(self.upper_bound))


@record
class Circular(Interval):
    """An interval whose ends meet."""


@record
class ExtendedInterval(Interval):
    """Any element of either bound may be infinite, and which ones may be known only at run time."""

    def check(self, value: Numeric) -> Numeric:
        return super().check(value) & namespace(self, value).isfinite(value)

    def feasible_like(self, value: Numeric) -> Numeric:
        xp = namespace(self)
        lower, upper = map(detached, bounds(self))
        has_lower, has_upper = xp.isfinite(lower), xp.isfinite(upper)
        lower, upper = xp.where(has_lower, lower, 0.0), xp.where(has_upper, upper, 0.0)
        one_sided = xp.where(has_lower, _above(lower), -_above(-upper))
        return xp.where(has_lower & has_upper, 0.5 * (lower + upper), one_sided)


@record
class IntegerInterval(Constraint):
    """Whole numbers of any type, so 2.0 is a member. Both bounds are members."""

    lower_bound: Numeric
    upper_bound: Numeric = math.inf

    @property
    def is_discrete(self) -> bool:
        return True

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(self, value)
        value = xp.asarray(value)
        lower, upper = map(detached, bounds(self))
        is_whole = (value == xp.floor(value)) & (value < math.inf)
        return is_whole & (value >= lower) & (value <= upper)

    def describe(self) -> str:
        lower, upper = _show(self.lower_bound), _show(self.upper_bound)
        if upper == "inf":
            return f"a whole number, at least {lower}"
        return f"a whole number from {lower} to {upper}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return detached(self.lower_bound)


def greater_than(lower_bound: Numeric) -> Constraint:
    """Numbers above the bound."""
    return between(lower_bound, math.inf, closed=False)


def greater_than_eq(lower_bound: Numeric) -> Constraint:
    """Numbers at or above the bound."""
    return between(lower_bound, math.inf, closed=True)


def less_than(upper_bound: Numeric) -> Constraint:
    """Numbers below the bound."""
    return between(-math.inf, upper_bound, closed=False)


def less_than_eq(upper_bound: Numeric) -> Constraint:
    """Numbers at or below the bound."""
    return between(-math.inf, upper_bound, closed=True)


def interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    """Numbers between the bounds, both included."""
    return between(lower_bound, upper_bound, closed=True)


def open_interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    """Numbers strictly between the bounds."""
    return between(lower_bound, upper_bound, closed=False)


def between(lower_bound: Numeric, upper_bound: Numeric, *, closed: bool) -> Constraint:
    """The plainest constraint with these bounds. A traced bound is taken to be finite."""
    lower, upper = as_float(lower_bound, "A lower bound"), as_float(upper_bound, "An upper bound")
    if any(_is_array_with_infinity(bound) for bound in (lower, upper)):
        return ExtendedInterval(lower, upper, closed)
    found: Constraint
    if is_constant(upper, math.inf):
        found = real if is_constant(lower, -math.inf) else GreaterThan(lower, closed)
    elif is_constant(lower, -math.inf):
        found = LessThan(upper, closed)
    else:
        found = Interval(lower, upper, closed)
    return next(
        (named for named in (positive, nonnegative, unit_interval) if named == found), found
    )


def integer_interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    """Whole numbers between the bounds, both included."""
    lower, upper = as_float(lower_bound, "A lower bound"), as_float(upper_bound, "An upper bound")
    return IntegerInterval(lower, upper)


def integer_greater_than(lower_bound: Numeric) -> Constraint:
    """The bound is a member, as in NumPyro."""
    return integer_interval(lower_bound, math.inf)


def bounds(constraint: Constraint) -> tuple[Numeric, Numeric]:
    """The ends of a set of scalars."""
    lower = getattr(constraint, "lower_bound", -math.inf)
    return lower, getattr(constraint, "upper_bound", math.inf)


def is_unconstrained(constraint: Constraint) -> bool:
    """Whether any value can be scored unchecked."""
    return type(without_independence(constraint)) is Real


def is_constant(bound: Numeric, constant: float) -> bool:
    """Whether the bound was written as this Python number."""
    return isinstance(bound, float) and bound == constant


def is_absent(bound: Numeric) -> bool:
    """Whether the bound was written as an infinite Python number."""
    return isinstance(bound, float) and math.isinf(bound)


def _is_array_with_infinity(bound: Numeric) -> bool:
    return not (isinstance(bound, float) or is_traced(bound)) and bool(np.isinf(bound).any())


def _above(bound: Numeric) -> Numeric:
    """A greater number, however large the bound."""
    return bound + abs(bound) + 1.0


def _show(bound: Numeric) -> str:
    return "its bound" if is_traced(bound) or np.ndim(bound) else f"{float(bound):.15g}"


real = Real()
extended_real = Real(allows_infinity=True)
nonzero = NonZero()
positive = GreaterThan(0.0)
softplus_positive = SoftplusPositive(0.0)
nonnegative = GreaterThan(0.0, closed=True)
unit_interval = Interval(0.0, 1.0)
circular = Circular(-math.pi, math.pi)
boolean = IntegerInterval(0.0, 1.0)
nonnegative_integer = IntegerInterval(0.0)
positive_integer = IntegerInterval(1.0)
