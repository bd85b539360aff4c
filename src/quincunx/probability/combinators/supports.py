"""The sets that cutting and joining supports give."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, is_traced, namespace, sum_last_axes
from quincunx.probability.combinators.bounds import ceil, finite_or, floor, larger, smaller
from quincunx.probability.constraints import Constraint, Independent, IntegerInterval, bounds
from quincunx.probability.constraints.base import detached
from quincunx.probability.constraints.scalars import is_absent
from quincunx.probability.validation import show
from quincunx.records import record


@record
class Point(Constraint):
    """One value with a probability of its own, in the batch entries where it `is_present`."""

    at: Numeric
    is_present: Numeric = True

    @property
    def lower_bound(self) -> Numeric:
        return self.at

    @property
    def upper_bound(self) -> Numeric:
        return self.at

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(self, value)
        return xp.equal(value, self.at) & xp.isfinite(value) & self.is_present

    def describe(self) -> str:
        return show_bound(self.at)

    def feasible_like(self, value: Numeric) -> Numeric:
        return finite_or(0.0, detached(self.at))


@record
class Clipped(Constraint):
    """The members of `base` from one bound to the other. Elements of either may be infinite."""

    base: Constraint
    lower_bound: Numeric
    upper_bound: Numeric

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    def check(self, value: Numeric) -> Numeric:
        value = namespace(self, value).asarray(value)
        return self.base.check(value) & (value >= self.lower_bound) & (value <= self.upper_bound)

    def describe(self) -> str:
        low, high, members = *map(show_bound, bounds(self)), self.base.describe()
        if low == "-inf":
            ends = "finite" if high == "inf" else f"at most {high}"
        else:
            ends = f"at least {low}" if high == "inf" else f"between {low} and {high}"
        return ends if members == "finite" else f"{members}, and {ends}"

    def feasible_like(self, value: Numeric) -> Numeric:
        return hull(self).feasible_like(value)


@record
class Union(Constraint):
    """The members of any of several sets of scalars."""

    parts: tuple[Constraint, ...]

    @property
    def is_discrete(self) -> bool:
        return all(part.is_discrete for part in self.parts)

    @property
    def lower_bound(self) -> Numeric:
        return functools.reduce(smaller, (bounds(part)[0] for part in self.parts))

    @property
    def upper_bound(self) -> Numeric:
        return functools.reduce(larger, (bounds(part)[1] for part in self.parts))

    def check(self, value: Numeric) -> Numeric:
        return _any(part.check(value) for part in self.parts)

    def describe(self) -> str:
        ranges = [part for part in self.parts if not isinstance(part, Point)]

        def says_more(part: Constraint) -> bool:
            if not isinstance(part, Point) or is_traced(self):
                return True
            return bool(np.any(part.is_present & ~_any(each.check(part.at) for each in ranges)))

        return " or ".join(dict.fromkeys(part.describe() for part in self.parts if says_more(part)))

    def feasible_like(self, value: Numeric) -> Numeric:
        return hull(self).feasible_like(value)


def clip(support: Constraint, low: Numeric, high: Numeric) -> Clipped:
    least, most = bounds(support)
    if support.is_discrete:
        low, high = ceil(low), floor(high)
    return Clipped(support, larger(low, least), smaller(high, most))


def hull(support: Constraint) -> Constraint:
    """The ordinary constraint that has the same ends, includes both, and has no gaps."""
    low, high = bounds(support)
    if support.is_discrete:
        return IntegerInterval(low, high)
    if is_traced(low, high):  # Then it cannot be known whether they are finite.
        return constraints.ExtendedInterval(low, high)
    return constraints.interval(low, high)


def join(supports: Sequence[Constraint]) -> Constraint | None:
    """A set that holds them all. Different sets of arrays can only be joined element by element."""
    distinct: list[Constraint] = []
    for support in supports:
        if support not in distinct:
            distinct.append(support)
    if len(distinct) == 1:
        return distinct[0]
    parts = tuple(map(constraints.without_independence, distinct))
    if any(part.event_dim for part in parts):
        return None
    return constraints.independent(Union(parts), supports[0].event_dim)


def has_atoms(support: Constraint) -> bool:
    """Whether single values may have probabilities of their own."""
    return any(isinstance(piece, Point) or piece.is_discrete for piece in _pieces(support))


def is_atom(support: Constraint, value: Numeric) -> Numeric:
    """Of each scalar value."""
    match support:
        case Union(parts):
            return _any(is_atom(part, value) for part in parts)
        case Clipped(base):
            return support.check(value) & is_atom(base, value)
    return support.check(value) if has_atoms(support) else False


def count_atoms(support: Constraint, value: Numeric) -> Numeric:
    """How many elements of each event are atoms."""
    part = constraints.without_independence(support)
    elements = math.prod(np.shape(value)[np.ndim(value) - part.event_dim :])
    counts = jnp.where(is_atom(part, value) & part.check(value), elements, 0)
    return sum_last_axes(counts, support.event_dim - part.event_dim)


def pinned_to_atoms(support: Constraint, value: Numeric) -> Numeric:
    """The same value, which where it is an atom moves only as that atom does."""
    for piece in _pieces(support):
        if has_atoms(piece):
            at = piece.at if isinstance(piece, Point) else jax.lax.stop_gradient(value)
            value = jnp.where(piece.check(value), at, value)
    return value


def is_known_connected(support: Constraint) -> bool:
    """Whether a set of scalars is certainly one interval, without atoms."""
    match support:
        case Clipped(base):
            return is_known_connected(base)
        case Union(parts):
            ends = [bounds(part) for part in parts]
            if not all(map(is_known_connected, parts)):
                return False
            if any(is_absent(low) and is_absent(high) for low, high in ends):
                return True
            return not is_traced(ends) and all(_is_continued(high, ends) for _, high in ends)
    return not has_atoms(support)


def show_bound(bound: Numeric) -> str:
    return "its bound" if is_traced(bound) or np.ndim(bound) else show(bound)


def _is_continued(end: Numeric, intervals: Sequence[tuple[Numeric, Numeric]]) -> bool:
    """Whether some interval carries on from this upper end, if any lies beyond it."""
    has_more = _any(np.greater(high, end) for _, high in intervals)
    carries_on = _any(np.less_equal(low, end) & np.greater(high, end) for low, high in intervals)
    return bool(np.all(carries_on | ~has_more))


def _pieces(support: Constraint) -> Iterator[Constraint]:
    match support:
        case Union(parts):
            for part in parts:
                yield from _pieces(part)
        case Clipped(base) | Independent(base):
            yield from _pieces(base)
        case _:
            yield support


def _any(flags: Iterable[Numeric]) -> Numeric:
    return functools.reduce(lambda a, b: namespace(a, b).logical_or(a, b), flags, np.False_)
