"""The cheapest way to compute a sum over rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from functools import reduce as fold
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from quincunx.dataflow import Value
from quincunx.density.reduction.algebra import Outcome, Square, Term, separate
from quincunx.density.reduction.cells import Cells, each_row, group
from quincunx.density.reduction.evaluation import AtCells, inner_products, product_of
from quincunx.density.reduction.outcomes import log_outcomes
from quincunx.density.reduction.positions import Index, every_element, only
from quincunx.density.reduction.reader import Reader
from quincunx.density.reduction.rows import (
    GATHER_COST,
    Operation,
    Product,
    Row,
    Rows,
    columns_of,
    cost_of,
)
from quincunx.density.reduction.squares import SumOfSquares

# The counts are rough, so a rewrite must win by this factor, and by this many operations.
_LEAST_GAIN = 1.5
_LEAST_SAVING = 256
_MOST_MASKS = 2  # Each can double the code.
_OUTCOME_COST = 60


@dataclass(frozen=True)
class Plan:
    """For some of a sum's rows: the terms that are evaluated once for each cell."""

    terms: Sequence[Term]
    cells: Cells

    @property
    def cost(self) -> int:
        size, lookup_cost = self.cells.size, 1 if self.cells.is_indexed else GATHER_COST
        total = cost_of((row for term in self.terms for row in term.keyed), size, lookup_cost)
        for term in self.terms:
            match term.core:
                case Square():
                    total += SumOfSquares(term, term.core).cost(self.cells)
                case Product(width=width):
                    total += size * width
                case Outcome():
                    total += size * _OUTCOME_COST
            total += size * (2 + len(term.gates))
        return total

    def total(self, tables: Callable[[Value], Any]) -> Array:
        """`tables` gives the arrays that are computed as before."""
        at = AtCells(self.cells, tables)
        return fold(lax.add, (_total(term, at) for term in self.terms))


def plans_for(factors: Sequence[Value]) -> list[Plan] | None:
    """Parts that add up to the sum of the product of these arrays, if they cost clearly less."""
    size, index = factors[0].size, every_element(factors[0].shape)
    row, reader = _read(factors, index, size)
    budget = (size * len(factors) + sum(reader.costs.values()) - _LEAST_SAVING) / _LEAST_GAIN
    if budget <= 0:
        return None
    plans = _plans(factors, index, row, reader, _MOST_MASKS)
    if sum(plan.cost for plan in plans) > budget:
        return None
    return plans if all(f.has_elementwise_rule(step) for step, f in reader.custom.items()) else None


def _read(factors: Sequence[Value], index: Index, count: int) -> tuple[Row, Reader]:
    reader = Reader(factors[0].size, count)
    rows = tuple(reader(factor, index) for factor in factors)
    return rows[0] if len(rows) == 1 else Operation("mul", lax.mul, rows), reader


def _plans(
    factors: Sequence[Value], index: Index, row: Row, reader: Reader, masks: int
) -> list[Plan]:
    """The rows on each side of a mask get plans of their own, which never see the other branch."""
    if not (reader.masks and masks):
        return [_cheapest(row, reader.count)]
    plans = []
    for kept in (reader.masks[0], ~reader.masks[0]):
        part = only(index, kept)
        own_row, own = _read(factors, part, int(kept.sum()))
        plans += _plans(factors, part, own_row, own, masks - 1)
        reader.custom |= own.custom
    return plans


def _cheapest(row: Row, count: int) -> Plan:
    unchanged = Plan([Term(row)], each_row(count))
    terms, key = separate(row, count)
    if (cells := group(key, count)) is None:
        return unchanged
    plans = [Plan(terms, cells), unchanged]
    # Where the terms are many and the distinct rows few, merging those may be cheaper still.
    if plans[0].cost > unchanged.cost / 10 and (distinct := group(row.columns, count)) is not None:
        plans.append(Plan([Term(row)], distinct))
    return min(plans, key=lambda plan: plan.cost)


def _total(term: Term, at: AtCells) -> Array:
    weights, total = partial(product_of, term.columns), at.cells.total

    def weighted(read: Callable[[Rows], Any], width: int = 1) -> Any:
        return total(lambda rows: (weights(rows) * read(rows).T).T, width)

    match term.core:
        case Square():
            sums = SumOfSquares(term, term.core)(at)
        case Product(matrix=matrix, vector=vector):
            sums = inner_products(weighted(matrix.read, matrix.width), at(vector))
        case Outcome(logits=logits, column=column):
            ones, zeros = weighted(column.read), weighted(lambda rows: 1.0 - column.read(rows))
            sums = log_outcomes(at(logits), ones, zeros)
        case _ if columns_of(term.factors):
            sums = total(weights)
        case _:  # Not a scalar, since some of those become part of the machine code.
            sums = total(weights).sum(keepdims=True)
    sums = lax.mul(at(term.coefficient), sums)
    for gate, side in term.gates:
        sums = jnp.where(at(gate), sums, 0.0) if side else jnp.where(at(gate), 0.0, sums)
    return jnp.sum(sums)
