"""Sets of allowed values, for parameters and supports."""

import math
from abc import ABC, abstractmethod

import jax.numpy as jnp
import numpy as np

from quincunx.probability.arrays import Numeric, append_axes, as_float, is_traced, namespace
from quincunx.records import record, static


class Constraint(ABC):
    """A set of scalars, vectors or matrices."""

    @property
    def event_dim(self) -> int:
        """How many trailing axes make up one member."""
        return 0

    @property
    def is_discrete(self) -> bool:
        return False

    @abstractmethod
    def check(self, value: Numeric) -> Numeric:
        """Which events are members. Concrete values give a NumPy result, even inside a trace."""

    @abstractmethod
    def describe(self) -> str:
        """Words that complete "it must be ..."."""

    @abstractmethod
    def feasible_like(self, value: Numeric) -> Numeric:
        """An interior member that broadcasts against `value`."""

    def guard(self, value: Numeric) -> Numeric:
        """Replace events that are not members by NaN, so that no density is computed from them."""
        return jnp.where(append_axes(self.check(value), self.event_dim), value, jnp.nan)

    def __call__(self, value: Numeric) -> Numeric:
        return self.check(as_float(value, "The value"))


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
class GreaterThan(Constraint):
    lower_bound: Numeric
    closed: bool = static(default=False)

    def check(self, value: Numeric) -> Numeric:
        value = namespace(self, value).asarray(value)
        above = value >= self.lower_bound if self.closed else value > self.lower_bound
        return above & (value < math.inf)

    def describe(self) -> str:
        bound = _show(self.lower_bound)
        if bound == "0":
            return "non-negative" if self.closed else "positive"
        return f"at least {bound}" if self.closed else f"greater than {bound}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return self.lower_bound + abs(self.lower_bound) + 1.0


@record
class LessThan(Constraint):
    upper_bound: Numeric

    def check(self, value: Numeric) -> Numeric:
        value = namespace(self, value).asarray(value)
        return (value < self.upper_bound) & (value > -math.inf)

    def describe(self) -> str:
        return f"less than {_show(self.upper_bound)}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return self.upper_bound - abs(self.upper_bound) - 1.0


@record
class Interval(Constraint):
    """Both bounds are members."""

    lower_bound: Numeric
    upper_bound: Numeric

    def check(self, value: Numeric) -> Numeric:
        value = namespace(self, value).asarray(value)
        return (value >= self.lower_bound) & (value <= self.upper_bound)

    def describe(self) -> str:
        return f"between {_show(self.lower_bound)} and {_show(self.upper_bound)}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.5 * (self.lower_bound + self.upper_bound)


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
        is_whole = (value == xp.floor(value)) & (value < math.inf)
        return is_whole & (value >= self.lower_bound) & (value <= self.upper_bound)

    def describe(self) -> str:
        lower, upper = _show(self.lower_bound), _show(self.upper_bound)
        if upper == "inf":
            return f"a whole number, at least {lower}"
        return f"a whole number from {lower} to {upper}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return self.lower_bound


@record
class Simplex(Constraint):
    @property
    def event_dim(self) -> int:
        return 1

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        value = xp.asarray(value)
        sums_to_one = abs(xp.sum(value, axis=-1) - 1.0) <= _rounding_tolerance(value)
        return xp.all(value >= 0.0, axis=-1) & sums_to_one

    def describe(self) -> str:
        return "non-negative and sum to 1"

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
class LowerCholesky(Constraint):
    @property
    def event_dim(self) -> int:
        return 2

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        value = xp.asarray(value)
        is_lower = xp.all((value == xp.tril(value)) & xp.isfinite(value), axis=(-2, -1))
        return is_lower & xp.all(xp.diagonal(value, axis1=-2, axis2=-1) > 0.0, axis=-1)

    def describe(self) -> str:
        return "lower triangular with a positive diagonal"

    def feasible_like(self, value: Numeric) -> Numeric:
        return np.eye(np.shape(value)[-1], dtype=value.dtype)


@record
class PositiveDefinite(Constraint):
    @property
    def event_dim(self) -> int:
        return 2

    def check(self, value: Numeric) -> Numeric:
        if is_traced(value):
            is_definite = jnp.all(jnp.isfinite(jnp.linalg.cholesky(value)), axis=(-2, -1))
            return _is_symmetric(value) & is_definite
        matrices = np.asarray(value)
        factorises = np.vectorize(_has_cholesky_factor, otypes=[bool], signature="(n,n)->()")
        return _is_symmetric(matrices) & factorises(matrices)

    def describe(self) -> str:
        return "symmetric and positive definite"

    def feasible_like(self, value: Numeric) -> Numeric:
        return np.eye(np.shape(value)[-1], dtype=value.dtype)

    def guard(self, value: Numeric) -> Numeric:
        # The density's own factorisation gives NaN for an indefinite matrix.
        return jnp.where(append_axes(_is_symmetric(value), 2), value, jnp.nan)


@record
class Independent(Constraint):
    """Arrays whose every element, over some trailing axes, is a member of another set."""

    base_constraint: Constraint
    reinterpreted_batch_ndims: int = static()

    @property
    def event_dim(self) -> int:
        return self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    @property
    def is_discrete(self) -> bool:
        return self.base_constraint.is_discrete

    def check(self, value: Numeric) -> Numeric:
        inside = self.base_constraint.check(value)
        return namespace(inside).all(inside, axis=tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def describe(self) -> str:
        return self.base_constraint.describe()

    def feasible_like(self, value: Numeric) -> Numeric:
        return self.base_constraint.feasible_like(value)

    def guard(self, value: Numeric) -> Numeric:
        return self.base_constraint.guard(value)


def greater_than(lower_bound: Numeric) -> Constraint:
    return GreaterThan(as_float(lower_bound, "A lower bound"))


def greater_than_eq(lower_bound: Numeric) -> Constraint:
    return GreaterThan(as_float(lower_bound, "A lower bound"), closed=True)


def less_than(upper_bound: Numeric) -> Constraint:
    return LessThan(as_float(upper_bound, "An upper bound"))


def interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    """The bounds may be arrays, and may depend on other parameters."""
    lower, upper = as_float(lower_bound, "A lower bound"), as_float(upper_bound, "An upper bound")
    if is_constant(upper, math.inf):
        return real if is_constant(lower, -math.inf) else GreaterThan(lower, closed=True)
    return LessThan(upper) if is_constant(lower, -math.inf) else Interval(lower, upper)


def integer_interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    lower, upper = as_float(lower_bound, "A lower bound"), as_float(upper_bound, "An upper bound")
    return IntegerInterval(lower, upper)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    if reinterpreted_batch_ndims == 0:
        return base_constraint
    return Independent(base_constraint, reinterpreted_batch_ndims)


def without_independence(constraint: Constraint) -> Constraint:
    """The constraint on the smallest parts that can be checked alone."""
    while isinstance(constraint, Independent):
        constraint = constraint.base_constraint
    return constraint


def bounds(constraint: Constraint) -> tuple[Numeric, Numeric]:
    """The ends of a set of scalars."""
    lower = getattr(constraint, "lower_bound", -math.inf)
    return lower, getattr(constraint, "upper_bound", math.inf)


def is_unconstrained(constraint: Constraint) -> bool:
    return isinstance(without_independence(constraint), Real)


def is_constant(bound: Numeric, constant: float) -> bool:
    """Whether the bound was written as this Python number."""
    return isinstance(bound, float) and bound == constant


def _show(bound: Numeric) -> str:
    return "its bound" if is_traced(bound) or np.ndim(bound) else f"{float(bound):.15g}"


def _rounding_tolerance(value: Numeric) -> float:
    """Loose enough in float64 for values that were first computed in float32."""
    return 1e-6 if value.dtype == np.float64 else 1e-5


def _is_symmetric(value: Numeric) -> Numeric:
    xp = namespace(value)
    allowed = _rounding_tolerance(value) * xp.max(abs(value), axis=(-2, -1), keepdims=True)
    with np.errstate(invalid="ignore"):
        return xp.all(abs(value - xp.swapaxes(value, -2, -1)) <= allowed, axis=(-2, -1))


def _has_cholesky_factor(matrix: Numeric) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


real = Real()
extended_real = Real(allows_infinity=True)
real_vector = Independent(real, 1)
positive = GreaterThan(0.0)
nonnegative = GreaterThan(0.0, closed=True)
unit_interval = Interval(0.0, 1.0)
circular = Interval(-math.pi, math.pi)
simplex = Simplex()
ordered_vector = OrderedVector()
positive_ordered_vector = OrderedVector(is_positive=True)
lower_cholesky = LowerCholesky()
positive_definite = PositiveDefinite()
boolean = IntegerInterval(0.0, 1.0)
nonnegative_integer = IntegerInterval(0.0)
positive_integer = IntegerInterval(1.0)
