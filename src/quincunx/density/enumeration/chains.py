"""Summing out pieces whose labels are linked in chains.

A breadth-first search cuts each connected group of labels into steps, so that a row involves at
most two consecutive steps. A step's labels make one joint state, which covers factorial and
higher-order chains. Chains run side by side, on a grid of steps by chains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import splitmix
from quincunx.density.enumeration.factors import (
    Factor,
    Indices,
    Neighbours,
    Placement,
    alike,
    combined,
    taken,
)
from quincunx.density.enumeration.labels import MOST_LABELS, Labels, is_affordable
from quincunx.density.enumeration.recursions import draw_paths, log_sum_of_paths
from quincunx.density.enumeration.weights import draw, log_sum

_MOST_PADDING = 2.0


@dataclass(frozen=True)
class _Layout:
    """For each piece, by label: its step, its chain, and its seat among those of a step."""

    steps: dict[Labels, Indices]
    chains: dict[Labels, Indices]
    seats: dict[Labels, Indices]
    states: tuple[int, ...]  # Of each seat.
    grid: tuple[int, int]

    @property
    def row(self) -> tuple[int, ...]:
        """The states of the labels in a step and the next one, if there is one."""
        return self.states * min(self.grid[0], 2)

    def cells(self, labels: Labels) -> Indices:
        return self.steps[labels] * self.grid[1] + self.chains[labels]


@dataclass(frozen=True)
class ChainSum:
    layout: _Layout
    neighbours: Neighbours
    within: list[Placement]  # Rows that involve one step,
    between: list[Placement]  # and two.

    @property
    def pieces(self) -> list[Labels]:
        return list(self.layout.steps)

    @property
    def count(self) -> int:
        return self.layout.grid[1]

    def summed(self, tables: Sequence[Array]) -> Array:
        """A table for the neighbours, with a row for each chain."""
        # An empty seat is summed over like any other, which multiplies the total by its states.
        excess = np.full(self.count, self.layout.grid[0] * math.log(math.prod(self.layout.states)))
        for labels, chains in self.layout.chains.items():
            excess -= np.bincount(chains, minlength=self.count) * math.log(labels.states)
        within = self._within(tables)
        if self.layout.grid[0] == 1:
            return log_sum(within[..., 0, :]) - excess
        return log_sum_of_paths(within, self._between(tables)) - excess

    def draw(
        self, tables: Sequence[Array], drawn: dict[Labels, Array], stream: Array
    ) -> dict[Labels, Array]:
        """The labels' states, given those `drawn` for the neighbours."""
        layout, (_, uniforms) = self.layout, splitmix.uniforms(stream, self.layout.grid)
        within = self.neighbours.given(self._within(tables), 1, drawn)
        if layout.grid[0] == 1:
            paths = draw(within, uniforms)
        else:
            between = self.neighbours.given(self._between(tables), 2, drawn)
            paths = draw_paths(within, between, uniforms)
        states = {}
        for labels, seats in layout.seats.items():
            states[labels] = taken(paths.reshape(-1), layout.cells(labels))
            if len(layout.states) > 1:
                strides = [math.prod(layout.states[at + 1 :]) for at in range(len(layout.states))]
                states[labels] = states[labels] // np.take(strides, seats) % labels.states
        return states

    def _within(self, tables: Sequence[Array]) -> Array:
        """Log weights by joint state, the neighbours' states, step and chain."""
        seats, others, grid = self.layout.states, self.neighbours.states, self.layout.grid
        table = combined(self.within, tables, len(seats) + len(others), grid)
        return jnp.broadcast_to(table, seats + others + grid).reshape(-1, *others, *grid)

    def _between(self, tables: Sequence[Array]) -> Array:
        """Likewise by two joint states. The other axes may have length 1."""
        seats, (steps, chains) = self.layout.states, self.layout.grid
        rank = 2 * len(seats)
        table = combined(
            self.between, tables, rank + len(self.neighbours.states), (steps - 1, chains)
        )
        size, rest = math.prod(seats), table.shape[rank:]
        return jnp.broadcast_to(table, seats + seats + rest).reshape(size, size, *rest)


def chain_sum(pieces: Sequence[Labels], factors: Sequence[Factor]) -> ChainSum | None:
    """`factors` are all that involve the pieces. None if their labels form no narrow chains."""
    is_alone = all(labels in pieces for factor in factors for labels, _ in factor.columns)
    layout = _lay_out(pieces, factors, can_join=is_alone)
    width, (length, count) = len(layout.states), layout.grid
    if not is_affordable(layout.row, length * count):
        return None
    neighbours = Neighbours(count)
    placements: tuple[list[Placement], list[Placement]] = [], []
    for whole in factors:
        own = [(labels, members) for labels, members in whole.columns if labels in pieces]
        steps = [layout.steps[labels][members] for labels, members in own]
        chains, earliest = layout.chains[own[0][0]][own[0][1]], np.min(steps, axis=0)
        seats = [
            layout.seats[labels][members] + width * (step - earliest)
            for (labels, members), step in zip(own, steps)
        ]
        others = [neighbours.add(x, chains) for x in whole.columns if x[0] not in pieces]
        if None in others:
            return None
        for chosen in alike(*seats):
            inside = [int(seat[chosen][0]) for seat in seats]
            span = max(inside) // width
            outside = [(span + 1) * width + at for at in others if at is not None]
            axes = tuple((inside if x in pieces else outside).pop(0) for x, _ in whole.columns)
            cells = earliest[chosen] * count + chains[chosen]
            placements[span].append(Placement(whole.only(chosen), axes, cells))
    fits = is_affordable(layout.row + neighbours.states, length * count)
    return ChainSum(layout, neighbours, *placements) if fits else None


def _lay_out(pieces: Sequence[Labels], factors: Sequence[Factor], can_join: bool) -> _Layout:
    steps, chains = _search(pieces, factors)
    as_one_step = _seated(pieces, np.zeros_like(steps), chains)
    lengths = np.zeros(chains.max() + 1, int)
    np.maximum.at(lengths, chains, steps + 1)
    if can_join and lengths.max() * len(lengths) > _MOST_PADDING * lengths.sum():
        steps, chains = steps + (np.cumsum(lengths) - lengths)[chains], np.zeros_like(chains)
    layouts = as_one_step, _seated(pieces, steps, chains)
    return min(layouts, key=lambda x: (len(x.row) > MOST_LABELS, math.prod(x.row + x.grid)))


def _seated(pieces: Sequence[Labels], steps: Indices, chains: Indices) -> _Layout:
    grid = int(steps.max()) + 1, int(chains.max()) + 1
    edges = list(accumulate(labels.count for labels in pieces))[:-1]
    by_piece = [dict(zip(pieces, np.split(x, edges))) for x in (steps, chains)]
    seats: dict[Labels, Indices] = {}
    states: list[int] = []
    for labels in pieces:
        cells = by_piece[0][labels] * grid[1] + by_piece[1][labels]
        order, ranks = np.argsort(cells, kind="stable"), np.empty_like(cells)
        ranks[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
        seats[labels] = len(states) + ranks
        count = min(int(ranks.max()), MOST_LABELS) + 1  # One too many is enough to be refused.
        states += [labels.states] * count
    return _Layout(by_piece[0], by_piece[1], seats, tuple(states), grid)


def _search(pieces: Sequence[Labels], factors: Sequence[Factor]) -> tuple[Indices, Indices]:
    """The step and chain of each label of these pieces. A chain starts at each piece's first."""
    from scipy.sparse import coo_array, csgraph  # Late, as few models need them.

    *starts, size = accumulate((labels.count for labels in pieces), initial=0)
    offsets = dict(zip(pieces, starts))
    links = [
        pair
        for factor in factors
        for pair in combinations((x + offsets[at] for at, x in factor.columns if at in pieces), 2)
    ]
    first, second = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(size, size)).tocsr()
    graph.data[:] = 1.0
    _, chains = csgraph.connected_components(graph, directed=False)
    sources = [
        start + np.unique(chains[start : start + labels.count], return_index=True)[1]
        for labels, start in offsets.items()
    ]
    steps = csgraph.dijkstra(graph, directed=False, indices=np.concatenate(sources), min_only=True)
    return steps.astype(int), chains.astype(int)
