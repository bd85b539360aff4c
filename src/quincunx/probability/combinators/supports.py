"""The sets that cutting and joining supports give."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, is_traced, namespace, sum_last_axes
from quincunx.probability.combinators.bounds import (
    ceil,
    choose,
    finite_or,
    floor,
    is_absent,
    is_finite,
    larger,
    smaller,
)
from quincunx.probability.constraints import Constraint, Independent, IntegerInterval, bounds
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
        return show_bound(self.at) if is_traced(self) or np.any(self.is_present) else ""

    def feasible_like(self, value: Numeric) -> Numeric:
        return finite_or(0.0, self.at)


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
        return _inner_point(self)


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
        return " or ".join(dict.fromkeys(filter(None, (part.describe() for part in self.parts))))

    def feasible_like(self, value: Numeric) -> Numeric:
        return _inner_point(self)


def clip(support: Constraint, low: Numeric, high: Numeric) -> Constraint:
    """The members from `low` to `high`, as one of the ordinary constraints where that is known."""
    least, most = bounds(support)
    if support.is_discrete:
        low, high = ceil(low), floor(high)
    low, high = larger(low, least), smaller(high, most)
    if isinstance(support, IntegerInterval):
        return IntegerInterval(low, high)
    is_plain = constraints.is_unconstrained(support) or support is constraints.unit_interval
    if is_plain and _is_known_finite(low) and (is_absent(high) or _is_known_finite(high)):
        return constraints.interval(low, high)
    return Clipped(support, low, high)


def join(supports: Sequence[Constraint]) -> Constraint | None:
    """A set that holds them all. Different sets of arrays can only be joined element by element."""
    distinct: list[Constraint] = []
    for support in supports:
        if not any(_are_same(support, other) for other in distinct):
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


def _inner_point(support: Constraint) -> Numeric:
    lower, upper = bounds(support)
    low, high = finite_or(0.0, lower), finite_or(0.0, upper)
    if support.is_discrete:
        return choose(is_finite(lower), low, high)
    above = choose(is_finite(upper), 0.5 * low + 0.5 * high, low + abs(low) + 1.0)
    return choose(is_finite(lower), above, high - abs(high) - 1.0)


def _is_known_finite(bound: Numeric) -> bool:
    return not is_traced(bound) and bool(np.isfinite(bound).all())


def _are_same(support: Constraint, other: Constraint) -> bool:
    (ours, structure), (theirs, other_structure) = map(jax.tree.flatten, (support, other))
    return structure == other_structure and all(
        a is b or (not is_traced(a, b) and np.array_equal(a, b)) for a, b in zip(ours, theirs)
    )


def _any(flags: Iterable[Numeric]) -> Numeric:
    return functools.reduce(lambda a, b: namespace(a, b).logical_or(a, b), flags, np.False_)
