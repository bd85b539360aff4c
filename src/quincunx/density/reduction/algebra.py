"""Separating the data from the parameters in a row's expression.

The expression becomes a sum of terms. Each is a coefficient, which is any function of the
parameters and of the *key* columns, times a part that can be summed in advance over all the rows
that have the same key. A column is in the key only if the expression is not linear or quadratic
in it, so an operation that has no rule here costs speed and never correctness.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from quincunx.density.reduction.rows import (
    MINUS_ONE,
    ONE,
    Column,
    Constant,
    Operation,
    Product,
    Row,
    Rows,
    chunks,
    columns_of,
    plus,
    primitive_cost,
    times,
)
from quincunx.special.elementary import reciprocal

# Repeated doubling or squaring would otherwise take exponential time.
_MOST_TERMS = 128
_MOST_FACTORS = 8


@dataclass(frozen=True, eq=False)
class Term:
    """`coefficient * columns * core`, in the rows where each gate has its given value."""

    coefficient: Row = ONE
    columns: tuple[Column, ...] = ()
    core: "Product | Outcome | Square | Bracket | None" = None
    gates: tuple[tuple[Row, bool], ...] = ()

    def __mul__(self, other: "Term") -> "Term":
        """At most one of the two may have a core."""
        coefficient = times(self.coefficient, other.coefficient)
        core = self.core or other.core
        return Term(coefficient, self.columns + other.columns, core, self.gates + other.gates)

    @property
    def is_offset(self) -> bool:
        """Whether it is free of the parameters."""
        return isinstance(self.coefficient, Constant) and self.core is None

    @property
    def factors(self) -> list[Row]:
        """What multiplies the whole of the core, and may depend on the parameters."""
        inner = [self.core.scale.coefficient] if isinstance(self.core, Square) else []
        return [self.coefficient, *inner, *(gate for gate, _ in self.gates)]

    @property
    def keyed(self) -> list[Row]:
        """Everything that is evaluated once for each key."""
        match self.core:
            case Product(vector=inner) | Outcome(logits=inner):
                return [*self.factors, inner]
            case Square(parts=parts):
                return [*self.factors, *(row for part in parts for row in part.keyed)]
        return self.factors


@dataclass(frozen=True, eq=False)
class Outcome:
    """The log probability of a column of zeros and ones."""

    logits: Row
    column: Column


@dataclass(frozen=True, eq=False)
class Square:
    """The square of `scale` times the sum of the `parts`, whose only cores are products."""

    scale: Term
    parts: tuple[Term, ...]
    splits_a_difference: bool  # Such as those in (y - mu) - rho * (x - mu).


@dataclass(frozen=True, eq=False)
class Bracket:
    """A sum that has not been multiplied out, since it may yet be squared."""

    row: Row
    terms: tuple[Term, ...]

    @cached_property
    def count(self) -> int:
        return sum(x.core.count if isinstance(x.core, Bracket) else 1 for x in self.terms)

    @property
    def may_cancel(self) -> bool:
        """`y - mu` is exact where the two are close, and `sum(y) - n * mu` is not."""
        is_bare = [x.is_offset for x in self.terms if x.columns]
        return is_bare == [True] and not any(x.core or x.gates for x in self.terms)

    @property
    def has_offset(self) -> bool:
        return any(
            x.core.has_offset if isinstance(x.core, Bracket) else x.is_offset and x.columns
            for x in self.terms
        )

    def splits_a_difference(self, collects: bool) -> bool:
        """Whether multiplying out rounds the two sides of an inner `y - mu` separately."""
        return any(
            bool(collects or x.columns or x.coefficient not in (ONE, MINUS_ONE))
            or x.core.splits_a_difference(collects)
            for x in self.terms
            if isinstance(x.core, Bracket) and x.core.has_offset
        )


def separate(row: Row, count: int) -> tuple[list[Term], tuple[Column, ...]]:
    """The terms of an expression of `count` rows, and their key."""
    key: tuple[Column, ...] = ()
    while True:
        terms = _collected(_multiplied_out(_Expansion(count, set(key))(row), in_square=False))
        needed = columns_of([*key, *(x for term in terms for x in term.keyed)])
        if len(needed) == len(key):
            return terms, key
        key = needed  # Once more, leaving as it was written whatever needs only these.


class _Expansion:
    def __init__(self, count: int, key: set[Column]) -> None:
        self._count, self._key = count, key
        self._known: dict[Row, Term] = {}

    def __call__(self, row: Row) -> Term:
        if row not in self._known:
            term = None if self._key.issuperset(row.columns) else self._expand(row)
            if not (term and (term.columns or term.core) and len(term.columns) <= _MOST_FACTORS):
                term = Term(row)
            self._known[row] = term
        return self._known[row]

    def _expand(self, row: Row) -> Term | None:
        match row:
            case Column():
                return Term(columns=(row,))
            case Product():
                return Term(core=row)
            case Operation(exponent=float() | int() as exponent, args=args):
                return self._power(self(args[0]), exponent)
            case Operation(name="add" | "add_any", args=args):
                return _sum(row, map(self, args))
            case Operation(name="sub", args=(left, right)):
                return _sum(row, [self(left), Term(MINUS_ONE) * self(right)])
            case Operation(name="neg", args=(x,)):
                return Term(MINUS_ONE) * self(x)
            case Operation(name="mul", args=(left, right)):
                return _product(self(left), self(right))
            case Operation(name="div", args=(left, right)):
                inverse = self._power(self(right), -1)
                return None if inverse is None else self(left) * inverse
            case Operation(name="log", args=(x,)):
                return self._log(row, self(x))
            case Operation(name="select_n", args=(gate, if_false, if_true)):
                sides = (self._branch(if_false), False), (self._branch(if_true), True)
                return _sum(row, [x * Term(gates=((gate, side),)) for x, side in sides])
            case Operation(name="log_outcome", args=(logits, Column() as outcome)):
                is_binary = self._holds(lambda x: (x == 0.0) | (x == 1.0), [outcome])
                return Term(core=Outcome(logits, outcome)) if is_binary else None
        return None

    def _branch(self, row: Row) -> Term:
        """Infinite data cannot be summed in advance, but are the usual limit of a formula."""
        is_limit = isinstance(row, Column) and not self._holds(np.isfinite, [row])
        return Term(row) if is_limit else self(row)

    def _power(self, base: Term, exponent: float) -> Term | None:
        if exponent == 2:
            return base * base if base.core is None else _square(base)
        if base.core is not None or not self._holds(lambda x: x > 0.0, base.columns):
            return None
        columns = tuple(_mapped(lambda x: x**exponent, column) for column in base.columns)
        if base.coefficient is ONE:
            return Term(columns=columns)
        power = reciprocal if exponent == -1 else lambda x: x**exponent
        cost = primitive_cost("div" if exponent == -1 else "pow")
        return Term(Operation("power", power, (base.coefficient,), cost), columns)

    def _log(self, row: Row, x: Term) -> Term | None:
        if x.core is not None or not self._holds(lambda x: x > 0.0, x.columns):
            return None
        logarithm = Operation("log", jnp.log, (x.coefficient,), primitive_cost("log"))
        terms = (Term(columns=(_mapped(np.log, column),)) for column in x.columns)
        # Behind a bracket of its own, since nothing is exact here that could be lost.
        return _sum(row, [Term(core=Bracket(logarithm, (Term(logarithm),))), *terms])

    def _holds(self, test: Callable[[Any], Any], columns: Iterable[Column]) -> bool:
        return all(test(x.read(rows)).all() for x in columns for rows in chunks(self._count))


def _sum(row: Row, terms: Iterable[Term]) -> Term | None:
    bracket = Bracket(row, tuple(terms))
    has_data = any(x.columns or x.core for x in bracket.terms)
    return Term(core=bracket) if has_data and bracket.count <= _MOST_TERMS else None


def _product(left: Term, right: Term) -> Term | None:
    if left.core is None or right.core is None:
        return left * right
    square = _square(Term(core=left.core)) if left.core is right.core else None
    return square and replace(left, core=None) * replace(right, core=None) * square


def _square(base: Term) -> Term | None:
    parts = _collected(_multiplied_out(Term(core=(core := base.core)), in_square=True))
    if any(x.gates or not isinstance(x.core, Product | None) for x in parts):
        return None
    splits = isinstance(core, Bracket) and core.splits_a_difference(len(parts) < core.count)
    return Term(core=Square(replace(base, core=None), tuple(parts), splits))


def _multiplied_out(term: Term, in_square: bool) -> Iterator[Term]:
    if not isinstance(bracket := term.core, Bracket):
        yield term
        return
    is_kept = bracket.may_cancel and not in_square
    for inner in [Term(bracket.row)] if is_kept else bracket.terms:
        yield from _multiplied_out(replace(term, core=None) * inner, in_square)


def _collected(terms: Iterable[Term]) -> list[Term]:
    """Those that differ only in their coefficients become one."""
    like: dict[Any, Term] = {}
    for term in terms:
        first = like.setdefault(kind := (term.columns, term.core, term.gates), term)
        if first is not term:
            like[kind] = replace(first, coefficient=plus(first.coefficient, term.coefficient))
    return list(like.values())


def _mapped(function: Callable[[Any], Any], column: Column) -> Column:
    def read(rows: Rows) -> Any:
        return function(column.read(rows))

    return Column(read)
