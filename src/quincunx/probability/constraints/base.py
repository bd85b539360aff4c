"""What every constraint can do, and constraints on several independent parts."""

import dataclasses
from abc import ABC, abstractmethod

import jax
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
        """Whether its members are whole numbers."""
        return False

    @property
    def has_volume(self) -> bool:
        """Whether each element of a member can move alone, which in a simplex it cannot."""
        return not self.is_discrete

    @abstractmethod
    def check(self, value: Numeric) -> Numeric:
        """Which events are members. Concrete values give a NumPy result, even inside a trace."""

    @abstractmethod
    def describe(self) -> str:
        """Words that complete "it must be ..."."""

    @abstractmethod
    def feasible_like(self, value: Numeric) -> Numeric:
        """An interior member that broadcasts against `value`, and carries no gradient."""

    def guard(self, value: Numeric) -> Numeric:
        """Replace events that are not members by NaN, so that no density is computed from them."""
        return _nan_unless(append_axes(self.check(value), self.event_dim), value)

    def __call__(self, value: Numeric) -> Numeric:
        return self.check(as_float(value, "The value"))

    def __eq__(self, other: object) -> bool:
        """Whether the two are known to be the same set. A traced bound equals only itself."""
        if type(self) is not type(other) or not dataclasses.is_dataclass(self):
            return self is other
        return all(
            _is_same(getattr(self, field.name), getattr(other, field.name))
            for field in dataclasses.fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))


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

    @property
    def has_volume(self) -> bool:
        return self.base_constraint.has_volume

    def check(self, value: Numeric) -> Numeric:
        inside = self.base_constraint.check(value)
        return namespace(inside).all(inside, axis=tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def describe(self) -> str:
        return self.base_constraint.describe()

    def feasible_like(self, value: Numeric) -> Numeric:
        return self.base_constraint.feasible_like(value)

    def guard(self, value: Numeric) -> Numeric:
        return self.base_constraint.guard(value)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """The same set, with so many more axes in one event."""
    if reinterpreted_batch_ndims == 0:
        return base_constraint
    part = without_independence(base_constraint)
    return Independent(part, base_constraint.event_dim + reinterpreted_batch_ndims - part.event_dim)


def widen(constraint: Constraint, event_dim: int) -> Constraint:
    """The constraint on events of at least `event_dim` axes."""
    return independent(constraint, max(event_dim - constraint.event_dim, 0))


def without_independence(constraint: Constraint) -> Constraint:
    """The constraint on the smallest parts that can be checked alone."""
    while isinstance(constraint, Independent):
        constraint = constraint.base_constraint
    return constraint


def interior(constraint: Constraint) -> Constraint:
    """The set without its boundary."""
    part = without_independence(constraint)
    if not getattr(part, "closed", False):
        return constraint
    return widen(dataclasses.replace(part, closed=False), constraint.event_dim)  # type: ignore[type-var]


def detached(value: Numeric) -> Numeric:
    """`value` without a gradient. Arithmetic on a concrete one is NumPy's, even inside a trace."""
    if is_traced(value):
        return jax.lax.stop_gradient(value)
    return np.asarray(value) if isinstance(value, jax.Array) else value


def rounding_tolerance(value: Numeric) -> float:
    """Loose enough in float64 for values that were first computed in float32."""
    return 1e-6 if value.dtype == np.float64 else 1e-5


def _is_same(first: Numeric, second: Numeric) -> bool:
    if isinstance(first, Constraint):
        return bool(first == second)
    return first is second or (not is_traced(first, second) and np.array_equal(first, second))


@jax.custom_jvp
def _nan_unless(is_member: Numeric, value: Numeric) -> Numeric:
    return jnp.where(is_member, value, jnp.nan)


@_nan_unless.defjvp
def _nan_unless_jvp(primals: tuple[Numeric, ...], tangents: tuple[Numeric, ...]) -> Numeric:
    """Masking the derivative too would cost as much again, for a point that is rejected anyway."""
    guarded = _nan_unless(*primals)
    return guarded, jnp.broadcast_to(tangents[1], guarded.shape)
