"""The order in which pieces are summed out."""

from collections.abc import Sequence
from dataclasses import dataclass

from quincunx.density.enumeration.chains import ChainSum, chain_sum
from quincunx.density.enumeration.factors import Factor, factors_of
from quincunx.density.enumeration.labels import Entangled, Labels
from quincunx.density.enumeration.plates import PlateSum, plate_sum

Sum = PlateSum | ChainSum


@dataclass(frozen=True)
class Elimination:
    """Each of the `sums` adds one table to the list. `totals` have no labels left."""

    sums: list[Sum]
    totals: list[Factor]


def eliminate(
    everyone: Sequence[Labels], factors: list[Factor], tables: int
) -> Elimination | Entangled:
    """Plans to sum out every piece, from factors that use the first so many tables."""
    sums: list[Sum] = []
    # Rows before the groups that hold them, and otherwise children before their parents.
    waiting = sorted(everyone, key=lambda labels: (labels.count, labels.first), reverse=True)
    while waiting:
        if (step := _next_sum(waiting, factors)) is None:
            return _to_blame(waiting, factors)
        waiting = [labels for labels in waiting if labels not in step.pieces]
        used = set(_involving(step.pieces, factors))
        new = factors_of(tables + len(sums), (step.count,), step.neighbours.owners(), everyone)
        factors = [*(factor for factor in factors if factor not in used), *new]
        sums.append(step)
    return Elimination(sums, factors)


def _next_sum(waiting: list[Labels], factors: list[Factor]) -> Sum | None:
    for labels in waiting:
        if plate := plate_sum(labels, _involving([labels], factors)):
            return plate
    chained = _chained(waiting, factors)
    for labels in chained:
        for pieces in dict.fromkeys([(labels,), _linked_to(labels, chained, factors)]):
            if chain := chain_sum(pieces, _involving(pieces, factors)):
                return chain
    return None


def _involving(pieces: Sequence[Labels], factors: list[Factor]) -> list[Factor]:
    return [factor for factor in factors if any(x in pieces for x, _ in factor.columns)]


def _chained(pieces: list[Labels], factors: list[Factor]) -> list[Labels]:
    """Those with two labels in one row."""
    return [
        labels
        for labels in pieces
        if any(sum(x is labels for x, _ in factor.columns) > 1 for factor in factors)
    ]


def _linked_to(labels: Labels, pieces: list[Labels], factors: list[Factor]) -> tuple[Labels, ...]:
    """The piece, and all of `pieces` that rows tie it to, however indirectly."""
    group: tuple[Labels, ...] = (labels,)
    while True:
        reached = {x for factor in _involving(group, factors) for x, _ in factor.columns}
        if (wider := tuple(x for x in pieces if x in reached)) == group:
            return group
        group = wider


def _to_blame(waiting: list[Labels], factors: list[Factor]) -> Entangled:
    """A piece that is entangled even by itself, or else any."""
    for labels in _chained(waiting, factors):
        own = [factor.without_others_than(labels) for factor in _involving([labels], factors)]
        if chain_sum([labels], own) is None:
            return Entangled(frozenset([labels]))
    return Entangled.one_of(waiting)
