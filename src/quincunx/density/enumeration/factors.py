"""Factors: rows of a table of log weights, each with the labels that its axes stand for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.density.enumeration.evaluation import stretched
from quincunx.density.enumeration.labels import NOBODY, Ids, Labels, merged, pieces_among
from quincunx.probability.arrays import Shape

Indices = NDArray[np.integer[Any]]
Column = tuple[Labels, Ids]  # For each row, one of a piece's labels, counted from its first.


@dataclass(frozen=True, eq=False)
class Factor:
    """No row has the same label in two columns.

    The table has axes of states, and then axes that broadcast to `shape` and hold its rows.
    """

    source: int  # The table's position among all tables.
    shape: Shape
    rows: Indices  # Which of those are this factor's, in increasing order.
    columns: tuple[Column, ...]
    axes: tuple[int | None, ...]  # The column for each axis of states. None if it is constant.

    def only(self, chosen: Any) -> "Factor":
        columns = tuple((labels, members[chosen]) for labels, members in self.columns)
        return replace(self, rows=self.rows[chosen], columns=columns)

    def without_others_than(self, labels: Labels) -> "Factor":
        """For planning only, since the table keeps its axes."""
        return replace(self, columns=tuple(x for x in self.columns if x[0] is labels))


def factors_of(
    source: int, shape: Shape, owners: Sequence[Ids], everyone: Sequence[Labels]
) -> Iterator[Factor]:
    """Sorts a table's rows by the pieces they involve. Each of the `owners` is for one axis."""
    flat = [np.broadcast_to(x, shape).reshape(-1) for x in owners]
    nearby = [pieces_among(everyone, x) for x in owners]
    ranks = [sum((ids >= x.first for x in pieces), 0) for ids, pieces in zip(flat, nearby)]
    repeats = [first == second for first, second in combinations(flat, 2)]
    rows = np.arange(math.prod(shape), dtype=np.int32)
    for chosen in alike(*ranks, *repeats):
        columns: dict[int, Column] = {}  # By the label in the first row.
        firsts = [int(ids[chosen][0]) for ids in flat]
        for first, ids, pieces in zip(firsts, flat, nearby):
            if first != NOBODY:
                labels = next(x for x in reversed(pieces) if x.first <= first)
                columns[first] = labels, ids[chosen] - np.int32(labels.first)
        axes = tuple(None if first == NOBODY else [*columns].index(first) for first in firsts)
        yield Factor(source, shape, rows[chosen], tuple(columns.values()), axes)


def alike(*keys: Any) -> Iterator[Any]:
    """An index for each group of rows that agree in all these arrays."""
    varied = [key for key in keys if np.min(key) != np.max(key)]
    if not varied:
        yield slice(None)
        return
    order = np.lexsort(varied)
    changes = np.any([key[order][1:] != key[order][:-1] for key in varied], axis=0)
    yield from np.split(order, np.flatnonzero(changes) + 1)


class Neighbours:
    """The other labels that each of `count` groups is tied to, in as few columns as will do."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.columns: list[Column] = []

    @property
    def states(self) -> Shape:
        return tuple(labels.states for labels, _ in self.columns)

    def add(self, column: Column, groups: Indices) -> int | None:
        """The position that a factor's column gets. None if it has several labels for a group."""
        labels, members = column
        by_group = np.full(self._count, NOBODY, np.int32)
        by_group[groups] = members
        if (by_group[groups] != members).any():
            return None
        for position, (known_labels, known) in enumerate(self.columns):
            if known_labels is labels and (both := merged(known, by_group)) is not None:
                self.columns[position] = labels, both
                return position
        self.columns.append((labels, by_group))
        return len(self.columns) - 1

    def owners(self) -> list[Ids]:
        return [np.where(x == NOBODY, x, x + labels.first) for labels, x in self.columns]

    def given(self, table: Array, axis: int, drawn: dict[Labels, Array]) -> Array:
        """A table with groups last, without the neighbours' axes from `axis`: at their states."""
        for labels, members in self.columns:
            states = taken(drawn[labels], np.maximum(members, 0))
            table = at_states(table, states, axis)
        return table


def at_states(table: Array, states: Array, axis: int) -> Array:
    """The table at a position on one axis, which may differ along its last axes."""
    if table.shape[axis] > 1:
        states = lax.expand_dims(states, range(table.ndim - states.ndim))
        table = jnp.take_along_axis(table, states, axis, mode="promise_in_bounds")
    return lax.squeeze(table, [axis])


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a factor goes in a larger table: its columns to `axes`, and its rows to `cells`."""

    factor: Factor
    axes: tuple[int, ...]
    cells: Indices


def combined(
    placements: Sequence[Placement], tables: Sequence[Array], rank: int, grid: Shape
) -> Array:
    """The sum of factors, with `rank` axes of states and then axes that broadcast to `grid`."""
    parts = [
        _on_grid(_on_axes(tables[x.factor.source], x, rank), x.factor, x.cells, grid)
        for x in placements
    ]
    # The smallest first, so that their sum stays small for longer.
    parts.sort(key=lambda part: part.size)
    return reduce(jnp.add, parts) if parts else jnp.zeros((1,) * (rank + len(grid)))


def _on_axes(table: Array, placement: Placement, rank: int) -> Array:
    columns = placement.factor.axes
    if None in columns:
        table = table[tuple(0 if column is None else slice(None) for column in columns)]
    targets = [placement.axes[column] for column in columns if column is not None]
    rest = list(range(rank, rank + len(placement.factor.shape)))
    if targets != (distinct := sorted(set(targets))):
        table = jnp.einsum(table, targets + rest, distinct + rest)
    return lax.expand_dims(table, [axis for axis in range(rank) if axis not in targets])


def _on_grid(table: Array, factor: Factor, cells: Indices, grid: Shape) -> Array:
    """Gathers and scatters only where nothing cheaper will do."""
    count, size = table.ndim - len(factor.shape), math.prod(grid)
    states, own = table.shape[:count], table.shape[count:]
    if math.prod(own) == 1:
        repeats = np.bincount(cells, minlength=size).astype(float).reshape(grid)
        table = table.reshape(states + (1,) * len(grid))
        if repeats.min() < repeats.max():
            return table * repeats
        return table if repeats.flat[0] == 1 else table * repeats.flat[0]
    is_whole = len(cells) == math.prod(factor.shape)
    if is_whole and _is_range(cells) and _long(factor.shape) == _long(grid):
        lengths = (length for length, full in zip(own, factor.shape) if full > 1)
        return table.reshape(states + tuple(next(lengths) if full > 1 else 1 for full in grid))
    rows = taken(stretched(table, states + factor.shape).reshape(*states, -1), factor.rows)
    if size == 1:
        rows = rows.sum(-1)
    elif _is_range(cells):
        rows = jnp.pad(rows, [(0, 0)] * count + [(cells[0], size - 1 - cells[-1])])
    else:
        rows = jnp.zeros((*states, size)).at[..., cells].add(rows, mode="promise_in_bounds")
    return rows.reshape(states + grid)


def taken(array: Array, positions: Indices) -> Array:
    """Along the last axis."""
    if _is_range(positions):
        return array[..., int(positions[0]) : int(positions[-1]) + 1]
    if positions.min() == positions.max():
        return jnp.repeat(array[..., int(positions[0]), None], len(positions), -1)
    return array.at[..., positions].get(mode="promise_in_bounds")


def _is_range(positions: Indices) -> bool:
    return bool((np.diff(positions) == 1).all())


def _long(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]
